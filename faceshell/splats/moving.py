"""A rasteriser for round Gaussians that move: it has gradients for where they are, too.

A round Gaussian is the product of one bell along x and one along y, so a fragment costs no exponential.
"""

import math
from typing import Any

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from faceshell.devices import accelerated, device
from faceshell.media import Array
from faceshell.splats.accelerated import draw_round_in_torch
from faceshell.splats.projection import DILATION
from faceshell.splats.raster import MAX_ALPHA, MIN_ALPHA, MIN_LIGHT, pixel_span


def draw_round(
    centres: Tensor,  # [B, N, 2] pixels, the nearest Gaussian first
    sigmas: Tensor,  # [B, N] pixels; no gradient
    colors: Tensor,  # [B, N, 3]
    opacities: Tensor,  # [N]
    background: Tensor,  # [B, H, W, 3]; no gradient
) -> Tensor:  # [B, H, W, 3]
    scene = (centres, sigmas, colors, opacities, background)
    if accelerated():
        return draw_round_in_torch(*(each.to(device(), torch.float32) for each in scene)).to(centres.device)
    return _Draw.apply(*scene)


class _Draw(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        *ctx.scene, background = (each.detach().float().contiguous().numpy() for each in inputs)
        image = torch.zeros(background.shape)
        _forward(*ctx.scene, background, image.numpy())
        ctx.save_for_backward(image)
        return image

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        slopes = torch.zeros(*ctx.scene[1].shape, 6)
        _backward(*ctx.scene, ctx.saved_tensors[0].detach().numpy(), upstream[0].contiguous().numpy(), slopes.numpy())
        return slopes[..., :2], None, slopes[..., 2:5], slopes[..., 5].sum(0), None


@njit(cache=True, inline="always", fastmath=True)
def _bell(centre: float, variance: float, opacity: float, values: Array) -> tuple[int, int]:
    """Fill `values` along one axis, as far as the Gaussian shows. Returns that range."""
    reach = math.sqrt(2 * variance * math.log(max(opacity / MIN_ALPHA, 1.0)))
    low, high = pixel_span(centre, reach, 0, len(values))
    for k in range(low, high):
        values[k] = math.exp(np.float32(-0.5 * (k + 0.5 - centre) ** 2 / variance))
    return low, high


@njit(cache=True, parallel=True, fastmath=True, error_model="numpy")
def _forward(centres: Array, sigmas: Array, colors: Array, opacities: Array, background: Array, images: Array) -> None:
    frames, height, width, _ = images.shape
    for b in prange(frames):
        image, light = images[b], np.ones((height, width), np.float32)
        across, down = np.empty(width, np.float32), np.empty(height, np.float32)
        for i, opacity in enumerate(opacities):
            variance, (red, green, blue) = sigmas[b, i] ** 2 + DILATION, colors[b, i]
            left, right = _bell(centres[b, i, 0], variance, opacity, across)
            top, bottom = _bell(centres[b, i, 1], variance, opacity, down)
            for y in range(np.uint32(top), np.uint32(bottom)):  # unsigned, to skip the checks for negative indices
                for x in range(np.uint32(left), np.uint32(right)):
                    alpha = min(opacity * down[y] * across[x], np.float32(MAX_ALPHA))
                    if alpha >= MIN_ALPHA and light[y, x] >= MIN_LIGHT:
                        weight = alpha * light[y, x]
                        image[y, x, 0] += weight * red
                        image[y, x, 1] += weight * green
                        image[y, x, 2] += weight * blue
                        light[y, x] -= weight
        for y in range(height):
            for x in range(width):
                for channel in range(3):
                    image[y, x, channel] += light[y, x] * background[b, y, x, channel]


@njit(cache=True, parallel=True, fastmath=True, error_model="numpy")
def _backward(
    centres: Array,
    sigmas: Array,
    colors: Array,
    opacities: Array,
    images: Array,  # [B, H, W, 3] as drawn
    upstream: Array,  # [B, H, W, 3]
    slopes: Array,  # [B, N, 6] out: for centre, colour and opacity
) -> None:
    frames, height, width, _ = images.shape
    for b in prange(frames):
        pull, light = upstream[b], np.ones((height, width), np.float32)
        across, down = np.empty(width, np.float32), np.empty(height, np.float32)
        behind = np.zeros((height, width), np.float32)  # what is still to be drawn, dotted with the pull
        for y in range(height):
            for x in range(width):
                for channel in range(3):
                    behind[y, x] += images[b, y, x, channel] * pull[y, x, channel]
        for i, opacity in enumerate(opacities):
            variance, (red, green, blue), (u, v) = sigmas[b, i] ** 2 + DILATION, colors[b, i], centres[b, i]
            left, right = _bell(u, variance, opacity, across)
            top, bottom = _bell(v, variance, opacity, down)
            by_u = by_v = by_red = by_green = by_blue = by_log = np.float32(0)
            for y in range(np.uint32(top), np.uint32(bottom)):
                for x in range(np.uint32(left), np.uint32(right)):
                    alpha = min(opacity * down[y] * across[x], np.float32(MAX_ALPHA))
                    if alpha >= MIN_ALPHA and light[y, x] >= MIN_LIGHT:
                        weight = alpha * light[y, x]
                        own = weight * (pull[y, x, 0] * red + pull[y, x, 1] * green + pull[y, x, 2] * blue)
                        by_red += weight * pull[y, x, 0]
                        by_green += weight * pull[y, x, 1]
                        by_blue += weight * pull[y, x, 2]
                        behind[y, x] -= own
                        light[y, x] -= weight
                        if alpha < np.float32(MAX_ALPHA):
                            change = own - behind[y, x] * alpha / (np.float32(1) - alpha)  # by the log of alpha
                            by_log += change
                            by_u += change * (np.float32(x + 0.5) - u)
                            by_v += change * (np.float32(y + 0.5) - v)
            out = slopes[b, i]
            out[0], out[1], out[2], out[3], out[4] = by_u / variance, by_v / variance, by_red, by_green, by_blue
            out[5] = by_log / max(opacity, MIN_ALPHA)
