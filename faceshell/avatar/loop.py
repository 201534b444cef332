"""The avatar's training loop: steps, and now and then a look at the promised views."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from faceshell import loops
from faceshell.avatar.encoders import load_encoder
from faceshell.avatar.projected import ProjectedTrainer
from faceshell.avatar.published import PublishedTrainer
from faceshell.avatar.recipe import Options
from faceshell.avatar.result import Checkpoint
from faceshell.avatar.shell import Layer
from faceshell.avatar.targets import Target, read_attributes
from faceshell.avatar.training import State, Trainer
from faceshell.avatar.views import View
from faceshell.media import Array

PREVIEW_SECONDS = 2.1  # from one lap until no further step is begun


class Lap(NamedTuple):
    fraction: float
    seconds: float
    checkpoint: Checkpoint
    saved: bool  # whether it is one of the evenly spaced iterations
    images: list[Array]  # of the promised views
    answers: dict[str, str]  # of the first encoder, on the held-out view


@dataclass(eq=False)
class AvatarLoop:
    layer: Layer
    views: Sequence[View]  # with the held-out one last
    encoders: Sequence[str]
    guesses: dict[str, str]
    decoys: dict[str, str]
    pictures: Sequence[Array]
    options: Options
    state: State | None = None

    def laps(self, should_stop: Callable[[], bool]) -> Iterator[Lap]:
        """Iterations are saved by progress and other laps end by the clock, so a run of fixed steps is repeatable."""
        targets = [Target(load_encoder(name), self.guesses, self.decoys, self.pictures) for name in self.encoders]
        trainer, options = make_trainer(self.layer, self.views, targets, self.options), self.options
        state, resumed = self.state or trainer.start(), self.state is not None
        self.state, stopping = state, not resumed and should_stop()
        began, fraction = loops.clock() - state.seconds, options.fraction(state.step, state.seconds)
        due = loops.clock() + PREVIEW_SECONDS
        if not resumed:
            yield _lap(trainer, state, fraction, saved=True)
        while fraction < 1 and not stopping:
            count = options.settings.iterations
            next_save = (int(fraction * count + 1e-9) + 1) / count
            trainer.step(state, fraction)
            state.seconds = loops.clock() - began
            fraction, stopping = options.fraction(state.step, state.seconds), should_stop()
            if stopping or fraction >= next_save or loops.clock() >= due:
                lap = _lap(trainer, state, fraction, saved=fraction >= next_save)
                due = loops.clock() + PREVIEW_SECONDS
                yield lap


def make_trainer(layer: Layer, views: Sequence[View], targets: Sequence[Target], options: Options) -> Trainer:
    return (PublishedTrainer if options.settings.published else ProjectedTrainer)(layer, views, targets, options)


def _lap(trainer: Trainer, state: State, fraction: float, *, saved: bool) -> Lap:
    (values, images), target = trainer.within_promise(state, fraction), trainer.targets[0]
    embedding = target.encoder.look(images[-1])
    checkpoint = Checkpoint(state.step, values, float(target(embedding)))
    return Lap(fraction, state.seconds, checkpoint, saved, images, read_attributes(target.encoder, embedding))
