"""The loop over one piece of sound: steps, and now and then the change so far."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from faceshell import loops
from faceshell.audio.pieces import Voices
from faceshell.audio.recipe import AudioOptions
from faceshell.audio.shortcut import Lips
from faceshell.audio.training import State, Trainer
from faceshell.media import Array
from faceshell.talking.driver import Driver
from faceshell.talking.head import Head

REPORT_EVERY = 4  # steps


class Lap(NamedTuple):
    fraction: float
    step: int
    sounds: Array  # [K, samples] the change
    planted: Array  # the part of it that is a false cue
    metrics: dict[str, float]


@dataclass(eq=False)
class PieceLoop:
    voices: Voices
    rate: int
    drivers: Sequence[Driver]
    head: Head
    options: AudioOptions
    lips: Lips | None
    rng: np.random.Generator
    seconds: float | None  # to train for, in place of a number of steps
    state: State | None = None
    spent: float = 0.0  # seconds

    def laps(self, should_stop: Callable[[], bool]) -> Iterator[Lap]:
        trainer = Trainer(self.voices, self.rate, self.drivers, self.head, self.options, self.lips)
        state = self.state = self.state or trainer.start(self.rng)
        began = loops.clock() - self.spent
        while state.step < state.steps and not should_stop():
            trainer.step(state)
            self.spent = loops.clock() - began
            if self.seconds:  # as many steps as will fit, at the pace so far
                state.steps = max(round(state.step * self.seconds / self.spent), state.step)
            ended = state.step == state.steps
            if ended or state.step % REPORT_EVERY == 1:
                sounds = (trainer.finish(state) if ended else trainer.change(state)).cpu().numpy()
                metrics = {"opening": float(np.mean(list(state.openings.values())))} if state.openings else {}
                metrics |= state.quality._asdict() if state.quality else {}
                yield Lap(state.step / state.steps, state.step, sounds, trainer.planted.cpu().numpy(), metrics)
