"""What the worker keeps for one visit. Each public method is an order, and takes its job first."""

import base64
import collections
import secrets
import shutil
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from faceshell.errors import FaceShellError
from faceshell.events import Event, Preview, Progress, Stage
from faceshell.media import Array
from faceshell.media.files import write_file
from faceshell.media.images import encode_image
from faceshell.report import summary_html
from faceshell.worker.job import Job
from faceshell.worker.messages import News, NoGpuError, Settings, Status, Visit

Result = TypeVar("Result")
EXPIRED = "The result has been cleared from the server; press Start to make it again."


class BaseDesk:
    def __init__(self, visit: Visit, settings: Settings, desk_of: Callable[[Visit], Any]):
        self.visit, self.settings, self.desk_of = visit, settings, desk_of
        self.used = time.time()  # when it last took a file or made a result
        self._places: dict[str, Path] = {}

    @property
    def source(self) -> Path:
        if not self.visit.source.exists():
            raise FaceShellError("The file has been cleared from the server; choose it again.")
        return self.visit.source

    def _place(self, role: str) -> Path:
        """An empty folder, in place of the last one for that role. A new name keeps browsers from showing the old."""
        if role in self._places:
            shutil.rmtree(self._places[role], ignore_errors=True)
        self._places[role] = self.visit.folder / secrets.token_hex(4)
        self._places[role].mkdir(parents=True)
        return self._places[role]

    def _picture(self, role: str, image: Array) -> Path:
        return write_file(self._place(role) / f"{role}.png", encode_image(image, compress_level=1))

    def _output(self, suffix: str) -> Path:
        stem = self.visit.source.stem.removesuffix(".compressed")[:60]
        return self._place("output") / f"{stem}-protected{suffix}"

    def _verdict(self, verdict: Any) -> News:
        report = verdict.save_report(self._place("report"))
        return {"html": summary_html(verdict.summary()), "report": report, "record": verdict.to_dict()}

    def _train(
        self, job: Job, events: Generator[Event[Any], None, None], describe: Callable[[Progress[Any]], News]
    ) -> tuple[Any, Status]:
        """Show a run's events. Returns its result, and how it ended."""
        best, curves, why = None, collections.defaultdict[str, list[tuple[int, float]]](list), ""
        try:
            with closing(events):
                for event in events:
                    if isinstance(event, Stage):
                        job.status(event.title)
                    elif isinstance(event, Preview):
                        job.tell(views=previews(event.images))
                    else:
                        best = event.best if event.step else None
                        job.keeps = best is not None
                        for name, value in event.metrics.items():
                            curves[name] = [*curves[name], (event.step, round(value, 4))]
                        job.tell(curves=dict(curves), **describe(event))
                        if job.stopping:
                            break
                    job.make_way()
        except NoGpuError as error:
            if best is None:
                raise
            why = f" {error}"
        if not job.ended:
            self.used = time.time()
        return best, Status("Stopped early" if job.stopping or why else "Done", f"The result is below.{why}", 1)


def previews(images: Mapping[str, Array]) -> dict[str, str]:
    """JPEGs in base 64, so that they change without flicker and leave no files behind."""
    return {
        caption: base64.b64encode(encode_image(image, "JPEG", quality=92, subsampling=0)).decode()
        for caption, image in images.items()
    }


def held(result: Result | None) -> Result:
    if result is None:
        raise FaceShellError(EXPIRED)
    return result
