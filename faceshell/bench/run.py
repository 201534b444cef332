"""Running a suite over some inputs, and writing its CSV and its page."""

import hashlib
import importlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from faceshell.bench.sheets import Row, table_of, write_sheets
from faceshell.data import EXAMPLES, SPEECH
from faceshell.errors import FaceShellError
from faceshell.media import Array
from faceshell.media.files import check_output, existing_file, write_file
from faceshell.media.images import encode_image, read_image
from faceshell.report import Summary

COMPARING = ("avatar", "audio")  # the suites that put several methods side by side
TIMING = ("speed", "app")  # those that make their own inputs from the given ones
SUITES = (*COMPARING, *TIMING, "files", "steps", "talking")
FOLDER = "folder"  # before a colon and a path, it names another method's pictures
Measured = tuple[list[Row], dict[str, Array]]  # and captioned pictures


@dataclass(frozen=True, eq=False)
class Plan:
    folder: Path
    choices: dict[str, Any]  # fields of Options
    methods: Sequence[str] = ("default",)
    encoders: tuple[str, ...] | None = None  # for every method alike
    distort: Sequence[str] | None = None  # the methods whose pictures are also distorted; None is the first
    shard: tuple[int, int] = (1, 1)  # which, of how many

    def distorts(self, method: str) -> bool:
        return method in (self.methods[:1] if self.distort is None else self.distort)


def run_suite(name: str, inputs: Sequence[Path], plan: Plan) -> Summary:
    """Write NAME.csv and NAME.html into the plan's folder, again after each input."""
    suite = importlib.import_module(f"faceshell.bench.{name}")
    examples = [SPEECH] if name == "audio" else sorted(EXAMPLES.glob("*.ply"))
    files = [path if path.is_dir() else existing_file(path) for path in inputs or examples]
    for suffix in (".csv", ".html"):
        check_output(plan.folder / f"{name}{suffix}", suffix=suffix, inputs=files)
    if name in COMPARING:
        return _compare(name, suite, files, suite.checked(plan))
    if len(plan.methods) > 1 or plan.shard != (1, 1) or plan.encoders or plan.distort:
        raise FaceShellError(
            f"The {name} suite takes one recipe, and no shard, encoder or distortion; leave those out."
        )
    rows, galleries, timing = [], [], name in TIMING
    if timing:
        measured = ((row, dict[str, Array]()) for row in suite.rows(files if inputs else [], plan.choices))
    else:
        measured = (_measure(suite, file, plan) for file in files)
    for row, pictures in measured:
        rows.append(row)
        galleries.append(pictures)
        summary = Summary(suite.headline(rows), suite.NOTES if timing else [], [table_of(rows)])
        write_sheets(name, plan.folder, summary, galleries, {name: rows})
    return summary


def _measure(suite: Any, file: Path, plan: Plan) -> tuple[Row, dict[str, Array]]:
    figures, pictures = suite.measure(file, plan.choices | {"recipe": plan.methods[0]})
    return {"input": file.name} | figures, {f"{file.name}: {caption}": each for caption, each in pictures.items()}


def _compare(name: str, suite: Any, files: list[Path], plan: Plan) -> Summary:
    """Each run is stored as it ends, and never repeated. The page shows all that any shard has stored."""
    places = {file: {method: _place(name, file, method, plan) for method in plan.methods} for file in files}
    part, parts = plan.shard
    if part > len(places):
        raise FaceShellError(f"There are {len(places)} inputs, so shard {part} has none; use fewer shards.")
    for file in list(places)[part - 1 :: parts]:
        missing = {method: place for method, place in places[file].items() if not place.exists()}
        for method, place in missing.items():
            _store(place, suite.measure(file, method, plan))
        if missing:
            _publish(name, suite, places, plan.folder)
    return _publish(name, suite, places, plan.folder)


def _publish(name: str, suite: Any, places: dict[Path, dict[str, Path]], folder: Path) -> Summary:
    rows, galleries = list[Row](), []
    for file, runs in places.items():
        stored = [_load(place) for place in runs.values() if place.exists()]
        rows += [{"input": file.name} | row for found, _ in stored for row in found]
        galleries.append({f"{file.name}: {title}": image for _, found in stored for title, image in found.items()})
    summary, tables = suite.summarise(rows)
    write_sheets(name, folder, summary, galleries, tables)
    return summary


def _place(name: str, file: Path, method: str, plan: Plan) -> Path:
    """A run's file, named for all that decides its result."""
    digest = hashlib.sha256(repr([name, method, plan.choices, plan.encoders, plan.distorts(method)]).encode())
    pictures = [Path(method.removeprefix(f"{FOLDER}:"))] if method.startswith(f"{FOLDER}:") else []
    sources = [file, *pictures, *plan.choices.get("decoy_images", ())]
    for each in (each for path in sources for each in (sorted(path.iterdir()) if path.is_dir() else [path])):
        if each.is_file():
            with each.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
    return plan.folder / "runs" / f"{digest.hexdigest()[:20]}.json"


def _store(place: Path, measured: Measured) -> None:
    rows, pictures = measured
    for number, picture in enumerate(pictures.values()):
        write_file(place.with_suffix(f".{number}.png"), encode_image(picture))
    write_file(place, json.dumps({"rows": rows, "pictures": list(pictures)}).encode())


def _load(place: Path) -> Measured:
    stored = json.loads(place.read_text())
    return stored["rows"], {
        title: read_image(place.with_suffix(f".{at}.png")) for at, title in enumerate(stored["pictures"])
    }
