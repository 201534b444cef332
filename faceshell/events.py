"""What a running protection reports. The app, the CLI and the benchmarks all read the same stream."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from faceshell.media import Array

Result = TypeVar("Result")


@dataclass(frozen=True)
class Stage:
    """Work other than training has begun."""

    title: str


@dataclass(frozen=True)
class Preview:
    images: dict[str, Array]  # 8-bit RGB, by caption


@dataclass(frozen=True)
class Progress(Generic[Result]):
    step: int
    fraction: float  # of the training, 0 to 1
    seconds_left: float | None  # of the training, once it can be told
    metrics: dict[str, float]  # of this step; a slow one is left out of some events
    best: Result  # what stopping now gives

    def describe(self) -> str:
        left = "" if self.seconds_left is None else f", about {self.seconds_left:.0f} s left"
        return f"step {self.step}{left}"


Event = Stage | Preview | Progress[Result]
