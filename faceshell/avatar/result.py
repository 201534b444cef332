"""A run's result: its saved iterations, the one chosen, and the file that it will be."""

import functools
from dataclasses import dataclass, replace

from faceshell.avatar import promise
from faceshell.avatar.diffusion import Decoy
from faceshell.avatar.metrics import Identity
from faceshell.avatar.recipe import Options
from faceshell.avatar.shell import Layer
from faceshell.avatar.views import View
from faceshell.errors import FaceShellError
from faceshell.face.head import Avatar
from faceshell.media import Array
from faceshell.splats import formats

CLOSE_TO_BEST = 0.3  # as a share of what training has gained
ROUNDING_SHARE = 0.4  # of the promise, that a format's own rounding may use up
RUINOUS_ERROR = 10**-2.4  # mean squared, on the face: 24 dB


@dataclass(frozen=True, eq=False)
class Checkpoint:
    step: int
    values: Array  # [M, 4] tint and opacity, within the promise
    loss: float  # of the first training encoder, on the held-out view


@dataclass(frozen=True, eq=False)
class Protection:
    clean: Avatar
    options: Options
    guesses: dict[str, str]
    decoys: dict[str, str]
    layer: Layer
    views: tuple[View, ...]  # those that the promise covers, with the held-out one last
    identity: Identity | str  # or why there is no such model
    encoders: tuple[str, ...] = ()  # trained against
    decoy: Decoy | str | None = None  # the generated decoy image, or why there is none
    checkpoints: tuple[Checkpoint, ...] = ()
    chosen: int = 0
    chosen_by: str | None = None  # the judge that made that choice, if one did
    kind: str = ".ply"  # of the file that it is meant for
    rounded: bool = False  # whether `views` show the clean head after that file's rounding

    @property
    def step(self) -> int:
        return self.checkpoints[self.chosen].step

    @property
    def held_out(self) -> View:
        return self.views[-1]

    @functools.cached_property
    def avatar(self) -> Avatar:
        """The chosen iteration, faded if the file's rounding would otherwise break the promise."""
        if self.kind in formats.EXACT:
            return self._faded(1)

        def draw(share: float) -> list[Array]:
            stored = self._faded(share).stored_as(self.kind)
            return [view.draw(stored) for view in self.views]

        return self._faded(promise.fade(draw, self.views, promise.allowed(self.options))[0])

    @functools.cached_property
    def exported(self) -> Avatar:
        """What a recipient of the file gets."""
        return self.avatar.stored_as(self.kind)

    def held_out_image(self) -> Array:
        return self.held_out.draw(self.exported)

    def at(self, index: int) -> "Protection":
        """The same run, with another saved iteration chosen."""
        return replace(self, chosen=range(len(self.checkpoints))[index], chosen_by=None)

    def adding(self, checkpoint: Checkpoint) -> "Protection":
        """With one more iteration, and the best chosen: the training encoder decides, and no judge.

        One view's loss is noisy, so the latest iteration that comes close to the lowest is taken.
        """
        saved = (*self.checkpoints, checkpoint)
        lowest = min(each.loss for each in saved[1:] or saved)
        close = lowest + CLOSE_TO_BEST * abs(saved[0].loss - lowest)
        best = max(index for index, each in enumerate(saved) if each.loss <= close)
        return replace(self, checkpoints=saved, chosen=best)

    def meant_for(self, kind: str) -> "Protection":
        """The same run, for a file with that extension.

        Where the format alone changes the head much, as SPLAT does by dropping harmonics, the promise is held
        against the clean head in that format.
        """
        views = self.views if not self.rounded else _showing(self.views, self.clean)
        if kind in formats.EXACT:
            return replace(self, kind=kind, views=views, rounded=False)
        stored = check_storable(self.clean, kind, views[-1])
        as_stored = _showing(views, stored)
        images = [view.image for view in as_stored]
        rounded = promise.excess(views, images, promise.allowed(self.options)) > ROUNDING_SHARE
        return replace(self, kind=kind, views=as_stored if rounded else views, rounded=rounded)

    def _faded(self, share: float) -> Avatar:
        values = self.layer.faded(self.checkpoints[self.chosen].values, share)
        return replace(self.clean, gaussians=self.layer.apply(values))


def _showing(views: tuple[View, ...], avatar: Avatar) -> tuple[View, ...]:
    return tuple(replace(view, image=view.draw(avatar)) for view in views)


def check_storable(avatar: Avatar, kind: str, view: View) -> Avatar:
    """The head as that format would give it back, unless it would be ruined."""
    stored = avatar.stored_as(kind)
    if view.errors_of(view.draw(stored))[0] > RUINOUS_ERROR:
        raise FaceShellError(f"{formats.WRITTEN[kind]} cannot hold this head without changing its looks; write a .ply.")
    return stored
