"""The finished runs that the app opens on: the news of a real run in each tab, with its files.

`make saved` makes them again.
"""

import itertools
import json
import shutil
from pathlib import Path
from typing import Any

from faceshell.audio.recipe import ROUTES
from faceshell.data import EXAMPLES, SAVED, SPEECH
from faceshell.media.files import write_file
from faceshell.worker.client import Worker, working
from faceshell.worker.messages import DRIVERS, News, Order, Visit

SOURCES = {"avatar": EXAMPLES / "a_smile.ply", "audio": SPEECH}
PROTECT: dict[str, Any] = {"avatar": ({}, ".spz"), "audio": ({},)}  # at the defaults; SPZ keeps the package small


def load_saved(kind: str) -> News:
    def with_paths(value: dict[str, Any]) -> Any:
        return SAVED / kind / value["saved_file"] if "saved_file" in value else value

    return json.loads((SAVED / kind / "news.json").read_text("utf-8"), object_hook=with_paths)


def save_run(worker: Worker, kind: str, folder: Path) -> None:
    visit, news = Visit(kind, "saved", worker.settings.folder / kind, SOURCES[kind]), News()

    def run(method: str, *args: Any) -> None:
        for each in worker.call(Order(visit, method, args)):
            news.update(each)

    def kept(file: Path) -> dict[str, str]:
        return {"saved_file": write_file(folder / file.name, file.read_bytes()).name}

    run("load")
    run("protect", *PROTECT[kind])
    shutil.rmtree(folder, ignore_errors=True)
    for choice in itertools.product(ROUTES, DRIVERS) if kind == "audio" else ():
        run("film", *choice)
        news.setdefault("films", {})["-".join(choice)] = kept(news.pop("film"))
    del news["status"], news["ready"]
    write_file(folder / "news.json", json.dumps(news, default=kept).encode())


if __name__ == "__main__":
    with working(warm_up=False) as worker:
        for name in SOURCES:
            save_run(worker, name, SAVED / name)
