"""Training loops as objects that can be stored, and so go on in slices, in another process and on another device."""

import contextlib
import contextvars
import io
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar


class Lap(Protocol):
    """What a loop reports now and then. It holds no tensor."""

    @property
    def fraction(self) -> float: ...  # 1 on the last


Report = TypeVar("Report", bound=Lap, covariant=True)


class Loop(Protocol[Report]):
    def laps(self, should_stop: Callable[[], bool]) -> Iterator[Report]:
        """Go on from the last lap that this object, or the one that it is a copy of, gave."""


class Rest(NamedTuple):
    """What a slice left undone."""

    loop: bytes


# Given a packed loop, it gives the packed laps. Where none is set, loops run in this process.
elsewhere = contextvars.ContextVar[Callable[[bytes], Generator[bytes, None, None]] | None]("elsewhere", default=None)
_paused = 0.0  # seconds


def run(loop: Loop[Report], should_stop: Callable[[], bool] = lambda: False) -> Iterator[Report]:
    if (runner := elsewhere.get()) is None:
        yield from loop.laps(should_stop)
        return
    with contextlib.closing(runner(_pack(loop))) as laps:
        for lap in laps:
            yield _unpack(lap)
            if should_stop():
                return


def run_slice(packed: bytes, seconds: float) -> Iterator[bytes | Rest]:
    """The laps that begin within so many seconds, and at least one; then the rest, if there is any."""
    end, loop = time.monotonic() + seconds, _unpack(packed)
    for lap in loop.laps(lambda: False):
        yield _pack(lap)
        if lap.fraction < 1 and time.monotonic() > end:
            yield Rest(_pack(loop))
            return


def clock() -> float:
    """Seconds by which training is timed."""
    return time.monotonic() - _paused


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Other work, done between two laps, takes none of a loop's time."""
    global _paused
    began = clock()
    try:
        yield
    finally:
        _paused = time.monotonic() - began


def _pack(value: object) -> bytes:
    import torch

    torch.save(value, buffer := io.BytesIO(), pickle_protocol=4)
    return buffer.getvalue()


def _unpack(packed: bytes) -> Any:
    """Onto this process's device. It is a pickle, so it must only ever come from `_pack`, and never from a file."""
    import torch

    from faceshell.devices import device

    return torch.load(io.BytesIO(packed), device(), weights_only=False)
