"""What passes between the server and the worker. None of it needs torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from faceshell.avatar.recipe import Options
from faceshell.errors import FaceShellError
from faceshell.worker.limits import LOCAL, Limits

News = dict[str, Any]  # what a page should show, by name: plain values, and paths for files
DRIVERS = {"seen": "Optimised against", "unseen": "Took no part"}  # that a film of two faces may show
WARM_UP = 0  # the number of the job that the worker sets itself


class Status(NamedTuple):
    title: str
    detail: str = ""
    fraction: float | None = None  # None shows only that work is going on


@dataclass(frozen=True)
class Settings:
    folder: Path  # holds every visitor's files, and goes when the server does
    limits: Limits = LOCAL
    judging: Options = field(default_factory=Options)  # the judges are the host's choice, and never a visitor's
    warm_up: bool = True


@dataclass(frozen=True)
class Visit:
    """One file, in one tab of one page."""

    kind: str  # avatar or audio
    page: str
    folder: Path  # for its results
    source: Path
    placement: Mapping[str, Any] = field(default_factory=dict)


class Order(NamedTuple):
    visit: Visit
    method: str  # of the visit's desk
    args: tuple[Any, ...] = ()
    quick: bool = False  # it skips the line, and may run between another job's steps


class Stop(NamedTuple):
    keep: bool  # the best result so far, if there is one


class Forget(NamedTuple):
    page: str
    kind: str | None  # None is both

    def covers(self, visit: Visit) -> bool:
        return visit.page == self.page and self.kind in (None, visit.kind)


class Ended(NamedTuple):
    error: str | None = None
    stopped: bool = False


class Away(NamedTuple):
    """From the worker, a loop to run on the GPU; from the server, one of its laps. None ends either."""

    packed: bytes | None
    error: str | None = None


class NoGpuError(FaceShellError):
    """ZeroGPU gives this job no more time."""
