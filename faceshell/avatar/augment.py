"""What an encoder is shown of a view: a random crop, perhaps mirrored, in random light, without its empty patches."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from faceshell.avatar.encoders.base import Encoder
from faceshell.avatar.pixels import blur, resize, to_tensor
from faceshell.avatar.recipe import Recipe
from faceshell.devices import accelerated
from faceshell.media.images import as_jpeg, to_bytes

JPEG_QUALITY = (10, 40)


def augment(
    image: Tensor,  # [3, H, W]
    coverage: Tensor,  # [H, W] where the person is
    encoder: Encoder,
    recipe: Recipe,
    rng: np.random.Generator,
) -> tuple[Tensor, Tensor | None]:
    """The encoder's input, and which of its patches to use."""
    if rng.random() < recipe.compressed:
        image = _compressed(image, int(rng.integers(*JPEG_QUALITY)))
    if rng.random() < recipe.mirror:  # encoders can read, and would otherwise be sent lettering
        image, coverage = image.flip(-1), coverage.flip(-1)
    share, stretch = rng.uniform(*recipe.crop), math.exp(rng.uniform(-1, 1) * recipe.stretch)
    rows, columns = (_window(image.shape[1], each, recipe.wander, rng) for each in (share / stretch, share * stretch))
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


def _compressed(image: Tensor, quality: int) -> Tensor:  # [3, H, W]
    """Through a real JPEG. The gradient passes as through a blur, since fine detail is what the codec loses."""
    picture = to_bytes(image.detach().permute(1, 2, 0).cpu().numpy())
    image = image + (to_tensor(as_jpeg(picture, quality)) - image).detach()
    if image.requires_grad:
        image.register_hook(lambda grad: blur(grad, 1.3))
    return image


def _window(length: int, share: float, wander: float, rng: np.random.Generator) -> slice:
    span = min(round(length * share), length)
    start = round((length - span) * (0.5 + wander * rng.uniform(-1, 1)))
    return slice(start, start + span)
