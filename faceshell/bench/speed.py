"""Seconds for each verb through the library, the command and the app, on a small input and one ten times larger."""

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import faceshell
from faceshell.audio.recipe import AS_WRITTEN
from faceshell.bench.serving import COMMAND, call_api, served
from faceshell.bench.sheets import Row
from faceshell.bench.sizes import TIMES, Inputs
from faceshell.data import HEAD
from faceshell.errors import FaceShellError
from faceshell.media.files import write_file
from faceshell.media.images import encode_image
from faceshell.worker.client import Worker, working
from faceshell.worker.messages import Order, Visit

WAYS = ("library", "command", "app")
NOTES = [
    "The library and the app have run the verb before, on the small input. The command starts afresh each time.",
    "The app's avatar and audio go through its API. For the rest, it is the worker's time for the page's nearest "
    "step: taking in a splat or a photo, which also draws six views and guesses the attributes; fitting the video's "
    "speaker; and filming two faces, for at most 15 s of sound.",
]


class Verb(NamedTuple):
    kind: str  # of input
    suffix: str  # of output
    library: Callable[..., object]  # takes the input and the output
    trains: bool = False


def _protect_avatar(file: Path, out: Path, **choices: Any) -> object:
    """With the verdict's figures, which are worked out when they are first read."""
    return faceshell.protect_avatar(file, out, **choices).summary()


VERBS = {
    "render": Verb(
        "splat", ".png", lambda file, out: write_file(out, encode_image(faceshell.load_avatar(file).render()))
    ),
    "lift": Verb("photo", ".ply", lambda file, out: faceshell.lift_photo(file).save(out)),
    "talk": Verb("sound", ".mp4", partial(faceshell.talk, HEAD)),
    "fit": Verb("video", ".head", faceshell.fit_head),
    "audio": Verb("sound", ".wav", faceshell.protect_audio, trains=True),
    "avatar": Verb("splat", ".ply", _protect_avatar, trains=True),
}


def rows(files: Sequence[Path], choices: dict[str, Any]) -> Iterator[Row]:
    yield {"verb": "--help", "command": min(_timed(_command, "--help") for _ in range(3))}
    began = time.perf_counter()
    with served() as (address, _), tempfile.TemporaryDirectory() as scratch, working(warm_up=False) as worker:
        yield {"verb": "app", "size": "until the page is up", "command": time.perf_counter() - began}
        inputs = Inputs(files, folder := Path(scratch))
        call_api(address, "audio", inputs.sound(1)[0], folder, seconds=0.1)  # which ends its warm-up
        for name, verb in VERBS.items():
            asked = {"seconds": choices["seconds"]} if verb.trains and choices.get("seconds") else {}
            for times in (1, TIMES):
                (file, size), out = getattr(inputs, verb.kind)(times), folder / f"out{verb.suffix}"
                flags = [part for key, value in asked.items() for part in (f"--{key}", value)]
                command = partial(_command, name, *[HEAD] * (name == "talk"), file, "-o", out, *flags)
                library = partial(verb.library, file, out)
                app = partial(call_api, address, name, file, folder) if verb.trains else _page_step(worker, name, file)
                for warm in (library, app) if times == 1 else ():
                    warm(**{"seconds": 0.1} if verb.trains else {})
                seconds = (_timed(library, **asked), _timed(command), _timed(app, **asked))
                yield {"verb": name, "size": size} | dict(zip(WAYS, seconds, strict=True))


def headline(rows: list[Row]) -> str:
    gaps = [(row[way] - row["library"], way, row) for row in rows if "library" in row for way in WAYS[1:]]
    if not gaps:
        return "No verb has been timed yet."
    gap, way, row = max(gaps, key=lambda each: each[0])
    return f"The widest gap to the library is {gap:.1f} s: {row['verb']} on {row['size']}, through the {way}."


def _timed(work: Callable[..., object], *args: Any, **options: Any) -> float:
    began = time.perf_counter()
    work(*args, **options)
    return time.perf_counter() - began


def _command(*arguments: object) -> None:
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise FaceShellError(f"The command failed: {done.stderr.strip()}")


def _page_step(worker: Worker, verb: str, file: Path) -> Callable[[], object]:
    def visit() -> Visit:
        kind = "avatar" if verb in ("render", "lift") else "audio"
        return Visit(kind, verb, Path(tempfile.mkdtemp(dir=worker.settings.folder)), file)

    def order(visit: Visit, method: str, *args: Any) -> object:
        return list(worker.call(Order(visit, method, args)))

    if verb == "talk":
        order(judged := visit(), "protect", {"steps": 1}, ("example",), False)
        return partial(order, judged, "film", AS_WRITTEN, "seen")
    return lambda: order(visit(), *(("prepare_face", "speaker") if verb == "fit" else ("load",)))
