"""The promise about looks: how far a protected render may be from the clean one."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from faceshell.avatar.recipe import REST_ALLOWANCE, STRENGTHS, Options, Recipe
from faceshell.avatar.views import View
from faceshell.devices import device
from faceshell.media import Array

MARGIN = 0.15  # dB kept in hand above the promise, for other renderers' rounding
ROUNDING_ERROR = 1 / 6 / 255**2  # the mean square that rounding two pictures to 8 bits adds


def limits(strength: str) -> Tensor:  # [2]
    """The most mean squared change on the face, and on the rest."""
    least = STRENGTHS[strength] + MARGIN
    return 10 ** (-torch.tensor([least, least - REST_ALLOWANCE], device=device()) / 10)


def allowed(options: Options) -> Tensor:  # [2]
    """The limits, or none for a recipe that makes no promise."""
    return limits(options.strength) * (1 if options.settings.promised else torch.inf)


def covered(views: Sequence[View], recipe: Recipe) -> list[int]:
    """Which of a run's views the promise is checked on: those that are shown, and the last, which is held out."""
    shown = [at for at, view in enumerate(views[:-1]) if view.angles in recipe.views and not view.expression]
    return [*shown, len(views) - 1]


def excess(views: Sequence[View], images: Sequence[Array], allowed: Tensor) -> float:
    """The worst region of some 8-bit renders, as a share of its limit."""
    return float(
        (torch.stack([view.errors_of(each) for view, each in zip(views, images, strict=True)]) / allowed).max()
    )


def fade(draw: Callable[[float], list[Array]], views: Sequence[View], allowed: Tensor) -> tuple[float, list[Array]]:
    """How much of a change, from 0 to 1, keeps the promise; and the views that `draw` gives with that much."""
    share = 1.0
    for _ in range(100):
        images = draw(share)
        if (over := excess(views, images, allowed)) <= 1:
            return share, images
        share *= 0.99 / over**0.55
    raise RuntimeError("Fading did not bring the change within the promise.")
