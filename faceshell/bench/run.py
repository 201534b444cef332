"""Running a suite over some inputs, and writing its CSV and its page."""

import csv
import importlib
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from faceshell.data import EXAMPLES, SPEECH
from faceshell.media import check_output, existing_file, write_file
from faceshell.report import Cell, Summary, Table, page_html

SUITES = ("avatar", "audio", "files", "speed", "talking")


def run_suite(name: str, inputs: Sequence[Path], folder: Path, choices: dict[str, Any]) -> Summary:
    """Write NAME.csv and NAME.html into `folder`, again after each input."""
    suite = importlib.import_module(f"faceshell.bench.{name}")
    examples = [SPEECH] if name == "audio" else sorted(EXAMPLES.glob("*.ply"))
    files = [path if path.is_dir() else existing_file(path) for path in inputs or examples]
    data, page = (check_output(folder / f"{name}{suffix}", suffix=suffix, inputs=files) for suffix in (".csv", ".html"))
    rows, galleries = [], []
    for file in files:
        figures, pictures = suite.measure(file, choices)
        rows.append({"input": file.name} | figures)
        galleries.append({f"{file.name}: {caption}": picture for caption, picture in pictures.items()})
        header = list(dict.fromkeys(column for row in sorted(rows, key=len, reverse=True) for column in row))
        cells = [[row.get(column, "") for column in header] for row in rows]
        texts = [[f"{value:.4g}" if isinstance(value, float) else str(value) for value in row] for row in cells]
        table = Table(header, [[Cell(text) for text in row] for row in texts])
        summary = Summary(suite.headline(rows), [], [table])
        # A spreadsheet would run a file name that starts like a formula.
        safe = [[re.sub(r"^(?=[=+\-@\t\r])", "'", first), *rest] for first, *rest in texts]
        csv.writer(text := io.StringIO()).writerows([table.header, *safe])
        write_file(data, text.getvalue().encode(errors="replace"))
        write_file(page, page_html(f"FaceShell {name} benchmark", summary, galleries))
    return summary
