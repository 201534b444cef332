"""What an encoder is shown of a view: a random crop, perhaps mirrored, in random light, without its empty patches."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from faceshell.avatar.encoders import Encoder, resize
from faceshell.avatar.recipe import Recipe
from faceshell.devices import accelerated


def augment(
    image: Tensor,  # [3, H, W]
    coverage: Tensor,  # [H, W] where the person is
    encoder: Encoder,
    recipe: Recipe,
    rng: np.random.Generator,
) -> tuple[Tensor, Tensor | None]:
    """The encoder's input, and which of its patches to use."""
    if rng.random() < recipe.mirror:  # encoders can read, and would otherwise be sent lettering
        image, coverage = image.flip(-1), coverage.flip(-1)
    share, stretch = rng.uniform(*recipe.crop), math.exp(rng.uniform(-1, 1) * recipe.stretch)
    rows, columns = (_window(image.shape[1], share / stretch, rng), _window(image.shape[2], share * stretch, rng))
    contrast, brightness = 1 + rng.uniform(-1, 1) * recipe.jitter, rng.uniform(-0.5, 0.5) * recipe.jitter
    noise = (
        2 * torch.from_numpy(rng.random((3, encoder.size, encoder.size), np.float32)).to(image.device) - 1
    ) * recipe.noise
    shown = contrast * resize(image[:, rows, columns], encoder.size) + (noise + brightness + (1 - contrast) / 2)
    if not encoder.grid or accelerated():
        return shown, None
    # Only empty patches go: an encoder that sees a face with gaps gives gradients that transfer far worse.
    filled = F.adaptive_avg_pool2d(coverage[None, rows, columns], encoder.grid).flatten() > 0.05
    return shown, (filled | torch.from_numpy(rng.random(len(filled)) < recipe.background_patches)).nonzero()[:, 0]


def _window(length: int, share: float, rng: np.random.Generator) -> slice:
    span = min(round(length * share), length)
    start = round((length - span) * rng.uniform(0.15, 0.85))
    return slice(start, start + span)
