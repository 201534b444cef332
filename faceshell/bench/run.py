"""Running a suite over some inputs, and writing its CSV and its page."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from faceshell.avatar.recipe import Options
from faceshell.bench import avatar, speed
from faceshell.data import EXAMPLES
from faceshell.media import check_output, existing_file, write_file
from faceshell.report import Cell, Summary, Table, page_html

SUITES = {"avatar": avatar, "speed": speed}


def run_suite(name: str, inputs: Sequence[Path], folder: Path, options: Options) -> Summary:
    """Write NAME.csv and NAME.html into `folder`, again after each input."""
    files = [existing_file(path) for path in inputs or sorted(EXAMPLES.glob("*.ply"))]
    data, page = (check_output(folder / f"{name}{suffix}", suffix=suffix, inputs=files) for suffix in (".csv", ".html"))
    rows, galleries = [], []
    for file in files:
        figures, pictures = SUITES[name].measure(file, options)
        rows.append({"input": file.name} | figures)
        galleries.append({f"{file.name}: {caption}": picture for caption, picture in pictures.items()})
        texts = [[f"{value:.4g}" if isinstance(value, float) else str(value) for value in row.values()] for row in rows]
        table = Table(list(rows[0]), [[Cell(text) for text in row] for row in texts])
        summary = Summary(SUITES[name].headline(rows), [], [table])
        # A spreadsheet would run a file name that starts like a formula.
        safe = [[re.sub(r"^(?=[=+\-@\t\r])", "'", first), *rest] for first, *rest in texts]
        csv.writer(text := io.StringIO()).writerows([table.header, *safe])
        write_file(data, text.getvalue().encode(errors="replace"))
        write_file(page, page_html(f"FaceShell {name} benchmark", summary, galleries))
    return summary
