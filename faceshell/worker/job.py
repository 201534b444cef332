"""An order while the worker has it: how it reports, and how it is stopped."""

import contextlib
import queue
import sys
import time
from collections.abc import Callable, Generator, Iterator
from types import FrameType
from typing import Any

from faceshell.worker.messages import Away, Ended, NoGpuError, Order, Status

# Modules, by how their names begin, that an exception from outside could leave broken for later jobs.
DELICATE = ("importlib", "_frozen_", "numba", "mediapipe", "threading", "concurrent", "faceshell.worker.process")
UNWINDING = 1.0  # seconds that a job is given to clean up, before it is interrupted again
GRACE = 60  # seconds past the time limit, in which a job that has a result may write it


class Interrupted(BaseException):
    """Raised inside a job that has been ended, as Ctrl-C would be."""


class Job:
    def __init__(self, order: Order, send: Callable[[object], None], make_way: Callable[[], None]):
        """`make_way` runs other visitors' quick orders."""
        self.order, self.send, self.make_way = order, send, make_way
        self.keeps = False  # whether there is a result that Stop should keep
        self.delivered = False  # whether the visitor has its file
        self.stopping = self.ended = False
        self.laps = queue.SimpleQueue[Away]()
        self._interrupted = -UNWINDING

    def tell(self, **news: Any) -> None:
        self.send(news)

    def deliver(self, **news: Any) -> None:
        """News of the result's file. From here on, ending the job loses nothing."""
        self.tell(**news)
        self.delivered = True

    def status(self, title: str, detail: str = "", fraction: float | None = None) -> None:
        self.tell(status=Status(title, detail, fraction))

    def stop(self, *, keep: bool) -> None:
        if keep and self.keeps and not (self.stopping or self.delivered):
            self.stopping = True
        else:
            self.end(Ended(stopped=True))

    def hold_to(self, limit: float, seconds: float) -> None:
        """The time limit, for a job that has run for so many seconds."""
        if seconds > limit + GRACE * self.keeps:
            late = f"The job passed this server's limit of {limit:g} s; try a smaller file."
            self.end(Ended(stopped=True) if self.delivered else Ended(late))
        self.stopping |= self.keeps and seconds > limit

    def end(self, how: Ended) -> None:
        """The visitor is told at once, and `interrupt` then ends the work."""
        if not self.ended:
            self.ended = True
            self.send(how)

    def perform(self, work: Callable[[], object]) -> None:
        work()

    def interrupt(self, frame: FrameType | None) -> None:
        """From a signal handler: raise, if `frame` lies inside `perform` and is safe to leave."""
        if time.monotonic() < self._interrupted + UNWINDING or sys.exc_info()[0] is Interrupted:
            return
        while frame and not frame.f_globals.get("__name__", "").startswith(DELICATE):
            if frame.f_code is Job.perform.__code__:
                self._interrupted = time.monotonic()
                raise Interrupted
            frame = frame.f_back

    def on_gpu(self, loop: bytes) -> Generator[bytes, None, None]:
        """Have the server run a loop, and give its laps."""
        self.send(Away(loop))
        try:
            yield from self._laps()
        finally:
            if self.stopping:
                self.send(Away(None))

    def _laps(self) -> Iterator[bytes]:
        while not self.stopping:
            self.make_way()
            with contextlib.suppress(queue.Empty):
                lap = self.laps.get(timeout=0.1)
                if lap.error:
                    raise NoGpuError(lap.error)
                if lap.packed is None:
                    return
                yield lap.packed
