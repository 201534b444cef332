"""A suite's rows, as CSV files and a page."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from faceshell.media import Array
from faceshell.media.files import write_file
from faceshell.report import Cell, Summary, Table, page_html

Row = dict[str, Any]


def table_of(rows: Sequence[Row], title: str = "") -> Table:
    header = list(dict.fromkeys(column for row in sorted(rows, key=len, reverse=True) for column in row))
    return Table(header, [[Cell(_text(row.get(column))) for column in header] for row in rows], title)


def write_sheets(
    name: str, folder: Path, summary: Summary, galleries: list[dict[str, Array]], tables: dict[str, list[Row]]
) -> None:
    for stem, rows in tables.items():
        table, text = table_of(rows), io.StringIO()
        # A spreadsheet would run text that starts like a formula.
        safe = [
            [re.sub(r"^(?=[=+\-@\t\r])(?!-[\d.]+(e-?\d+)?$)", "'", cell.text) for cell in row] for row in table.rows
        ]
        csv.writer(text).writerows([table.header, *safe])
        write_file(folder / f"{stem}.csv", text.getvalue().encode(errors="replace"))
    write_file(folder / f"{name}.html", page_html(f"FaceShell {name} benchmark", summary, galleries))


def _text(value: object) -> str:
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
