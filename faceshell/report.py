"""Tables and self-contained HTML pages. All text that goes in is escaped."""

import base64
import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from faceshell.media import Array, PathLike
from faceshell.media.files import check_output, write_file
from faceshell.media.images import encode_image

REPORT_PAGE, REPORT_DATA = "report.html", "report.json"  # in a report's folder
Tone = Literal["", "good", "partial", "bad", "muted"]


@dataclass(frozen=True)
class Cell:
    text: str
    note: str = ""  # says in words what the tone shows in colour
    tone: Tone = ""


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    title: str = ""


@dataclass(frozen=True)
class Summary:
    headline: str
    paragraphs: Sequence[str]
    tables: Sequence[Table]


def summary_html(summary: Summary) -> str:
    """A fragment for a page that includes `summary_css`."""
    return str(_template().module.summary_of(summary))


def summary_css() -> str:
    return str(_template().module.summary_style())


def page_html(title: str, summary: Summary, galleries: Sequence[Mapping[str, Array]]) -> bytes:
    """A whole page, with a row of captioned pictures for each gallery."""
    rows = [
        {caption: base64.b64encode(encode_image(each)).decode() for caption, each in row.items()} for row in galleries
    ]
    return _template().render(title=title, summary=summary, galleries=rows).encode(errors="replace")


def check_report(folder: PathLike | None, inputs: Sequence[PathLike]) -> None:
    """Refuse, before any work is spent, a folder that a report cannot be written into."""
    for name in (REPORT_PAGE, REPORT_DATA) if folder is not None else ():
        check_output(Path(folder or "", name), suffix=Path(name).suffix, inputs=inputs)


def save_report(
    folder: PathLike, source: Path | None, data: object, summary: Summary, galleries: Sequence[Mapping[str, Array]]
) -> Path:
    """Write a verdict's page and its JSON, and return the page's path."""
    title = f"FaceShell verdict: {source.name}" if source else "FaceShell verdict"
    write_file(Path(folder, REPORT_DATA), json.dumps(data, indent=2).encode())
    return write_file(Path(folder, REPORT_PAGE), page_html(title, summary, galleries))


@functools.cache
def _template() -> Any:
    import jinja2

    return jinja2.Environment(loader=jinja2.PackageLoader("faceshell", "."), autoescape=True).get_template(
        "report.html"
    )
