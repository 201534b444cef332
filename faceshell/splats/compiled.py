"""Compiled views: with geometry and camera frozen, a render is one pass over a list of fragments."""

from typing import Any

import numpy as np
import torch
from numba import get_num_threads, njit, prange
from torch import Tensor

from faceshell.media import Array
from faceshell.splats.camera import Camera
from faceshell.splats.gaussians import Gaussians
from faceshell.splats.projection import project
from faceshell.splats.raster import MAX_ALPHA, MIN_ALPHA, Trainable, record

ONE, FAINTEST, DENSEST = np.float32(1), np.float32(MIN_ALPHA), np.float32(MAX_ALPHA)


class CompiledView:
    """One camera's image as a differentiable function of some Gaussians' colour and opacity."""

    def __init__(self, gaussians: Gaussians, camera: Camera, trainable: Trainable, *, tolerance: float = 0.0):
        ellipses = project(gaussians, camera)
        self.size = camera.size
        self.colors = torch.from_numpy(ellipses.colors[trainable.rows])  # [M, 3] as seen from this camera
        self.fragments = record(ellipses, gaussians.opacities, camera.size, trainable, tolerance)

    def __call__(
        self,
        tint: Tensor,  # [M, 3] added to the colours
        opacities: Tensor,  # [M] within the bounds that the view was compiled for
        background: float = 1.0,
    ) -> Tensor:  # [3, H, W]
        return _Composite.apply(self, tint, opacities, background)


class _Composite(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, view: CompiledView, tint: Tensor, opacities: Tensor, background: float) -> Tensor:
        table = torch.cat([(view.colors + tint).clamp_(min=0), opacities[:, None]], dim=1)
        image = torch.empty(3, view.size, view.size)
        _forward(*view.fragments, table.numpy(), np.float32(background), image.numpy(), get_num_threads())
        ctx.fragments = view.fragments
        ctx.save_for_backward(table, image)
        return image

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[None, Tensor, Tensor, None]:
        table, image = (saved.detach() for saved in ctx.saved_tensors)
        by_thread = torch.zeros(get_num_threads(), *table.shape)
        _backward(
            *ctx.fragments[:4],
            table.numpy(),
            image.numpy(),
            upstream[0].contiguous().numpy(),
            by_thread.numpy(),
        )
        grad = by_thread.sum(0)
        return None, grad[:, :3] * (table[:, :3] > 0), grad[:, 3], None


@njit(cache=True, parallel=True, fastmath=True, error_model="numpy")
def _forward(
    starts: Array,  # this and the next four are Fragments
    slots: Array,
    values: Array,
    front: Array,
    light: Array,
    table: Array,  # [M, 4] colour and opacity
    background: np.float32,
    image: Array,  # [3, H, W] out
    threads: int,
) -> None:
    _, height, width = image.shape
    for thread in prange(threads):
        for y in range(np.int64(thread), height, threads):
            for x in range(width):
                pixel = y * width + x
                red, green, blue, passed = front[pixel, 0], front[pixel, 1], front[pixel, 2], ONE
                # Unsigned indices spare numba its test for negative ones.
                for k in range(np.uint64(starts[pixel]), np.uint64(starts[pixel + 1])):
                    slot = np.uint32(slots[k])
                    alpha = min(table[slot, 3] * values[k, 0], DENSEST)
                    alpha *= alpha >= FAINTEST
                    weight = passed * alpha * values[k, 1]
                    passed *= ONE - alpha
                    red += weight * table[slot, 0] + passed * values[k, 2]
                    green += weight * table[slot, 1] + passed * values[k, 3]
                    blue += weight * table[slot, 2] + passed * values[k, 4]
                behind = passed * light[pixel] * background
                image[0, y, x], image[1, y, x], image[2, y, x] = red + behind, green + behind, blue + behind


@njit(cache=True, parallel=True, fastmath=True, error_model="numpy")
def _backward(
    starts: Array,  # this and the next three are Fragments
    slots: Array,
    values: Array,
    front: Array,
    table: Array,  # [M, 4] colour and opacity
    image: Array,  # [3, H, W] what _forward gave
    upstream: Array,  # [3, H, W]
    by_thread: Array,  # [threads, M, 4] out
) -> None:
    """A fragment's alpha adds its own colour, and dims by 1 - alpha all that lies behind it.

    What lies behind is the finished pixel less what has been met so far, so one pass is enough.
    """
    _, height, width = image.shape
    threads = len(by_thread)
    for thread in prange(threads):
        grad = by_thread[thread]
        for y in range(np.int64(thread), height, threads):
            for x in range(width):
                pixel = y * width + x
                red, green, blue, passed = upstream[0, y, x], upstream[1, y, x], upstream[2, y, x], ONE
                behind = red * (image[0, y, x] - front[pixel, 0]) + green * (image[1, y, x] - front[pixel, 1])
                behind += blue * (image[2, y, x] - front[pixel, 2])
                for k in range(np.uint64(starts[pixel]), np.uint64(starts[pixel + 1])):
                    slot = np.uint32(slots[k])
                    raw = table[slot, 3] * values[k, 0]
                    alpha = min(raw, DENSEST) * (raw >= FAINTEST)
                    arriving = passed * values[k, 1]
                    own = arriving * (red * table[slot, 0] + green * table[slot, 1] + blue * table[slot, 2])
                    behind -= alpha * own
                    weight = arriving * alpha
                    grad[slot, 0] += weight * red
                    grad[slot, 1] += weight * green
                    grad[slot, 2] += weight * blue
                    grad[slot, 3] += (own - behind / (ONE - alpha)) * values[k, 0] * (alpha == raw)
                    passed *= ONE - alpha
                    behind -= passed * (red * values[k, 2] + green * values[k, 3] + blue * values[k, 4])
