"""Regularisers: what a change costs, by how much a person would notice it.

A change comes in units of the face's RMS limit, so one set of weights serves every strength. Each loss is a sum
over pixels, with a gradient of about its weight for a change of 1.
"""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from faceshell.avatar.recipe import Recipe
from faceshell.avatar.views import View
from faceshell.devices import device
from faceshell.media import Array
from faceshell.splats.gaussians import SH_C0

HUE_PRICE, COLOR_CAST = 2.0, 5.0  # a change of hue against one of brightness: anywhere, and within a blotch
SKIN_DETAIL = 0.25  # RMS of the fine change on smooth skin at which its price has doubled
RGB_TO_YUV = torch.tensor([[0.299, 0.587, 0.114], [-0.147, -0.289, 0.436], [0.615, -0.515, -0.1]])


class _Blur(torch.autograd.Function):
    """OpenCV's Gaussian blur, many times faster than a convolution. With a border of zeros it is its own adjoint."""

    @staticmethod
    def forward(ctx: Any, image: Tensor, sigma: float) -> Tensor:
        ctx.sigma, side = sigma, _side(sigma)
        planes = image.detach().contiguous().view(-1, *image.shape[-2:])
        result = torch.empty_like(planes)
        for plane, out in zip(planes.numpy(), result.numpy(), strict=True):
            cv2.GaussianBlur(plane, (side, side), sigma, out, borderType=cv2.BORDER_CONSTANT)
        return result.view(image.shape)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, None]:
        return blur(upstream[0], ctx.sigma), None


def blur(image: Tensor, sigma: float) -> Tensor:  # [..., H, W]
    return _Blur.apply(image, sigma) if image.is_cpu else convolved(image, sigma)


def convolved(image: Tensor, sigma: float) -> Tensor:
    """The same blur in torch, for a GPU."""
    kernel = image.new_tensor(cv2.getGaussianKernel(_side(sigma), sigma))[None, None]
    planes = F.conv2d(image.reshape(-1, 1, *image.shape[-2:]), kernel, padding="same")
    return F.conv2d(planes, kernel.mT, padding="same").view(image.shape)


def _side(sigma: float) -> int:
    return 2 * round(2.5 * sigma + 0.5) + 1


def pixel_loss(change: Tensor, view: View, prices: Tensor, recipe: Recipe) -> Tensor:
    """The cost of a change [3, H, W], given the `prices` [2] that hold the face and the rest to the promise.

    The blotch and skin terms grow dearer where change is already dense, which spreads it too thin to make a shape.
    """
    fine = change - blur(change, 3)
    grey = change.mean(0)
    brightness, hue = grey.square(), (change - grey).square().mean(0)
    weights = (
        torch.lerp(prices[1], prices[0], view.face) + recipe.landmark_weight * (not recipe.landmarks_3d) * view.features
    )

    # Broad shading passes for lighting, so it counts for little; a cast of colour stands out, most in the dark.
    blotch = torch.lerp(grey, fine.mean(0), 0.8).square() + COLOR_CAST * view.gloom * hue
    density = (blur(blotch.detach(), 2) / view.tolerance.square()).clamp_(max=8) / view.tolerance

    detail = fine.square().mean(0) * view.smoothness.square()
    crowding = (1 + blur(detail.detach(), 2) / SKIN_DETAIL**2).clamp_(max=10)
    cost = weights * (brightness + HUE_PRICE * hue) + recipe.blotch_weight * density * blotch
    return 1.5 * (cost + recipe.skin_weight * crowding * detail).sum()


def chroma_loss(tint: Tensor, visibility: Tensor, luma_weight: float) -> Tensor:  # [M, 3], [M]
    """The paper's texture term. It also stops overlapping Gaussians from taking large tints that only cancel."""
    return visibility @ (tint @ RGB_TO_YUV.T.to(tint)).square() @ tint.new_tensor([luma_weight, 1.0, 1.0]) / 2


def opacity_loss(drift: Tensor, visibility: Tensor) -> Tensor:  # [M], [M]
    return visibility @ drift.square() / 2


def on_features(means: Array, views: Sequence[View]) -> Tensor:  # [M, 3] -> [M]
    """1 for the Gaussians whose centres fall on the eyes, nose or lips in any view."""
    flagged = np.zeros(len(means), bool)
    for view in views:
        camera, mask = view.camera, view.features.cpu().numpy() > 0.5
        pixels = np.floor(camera.project(means)).astype(int)
        inside = ((pixels >= 0) & (pixels < camera.size)).all(1) & ((means - camera.position) @ camera.rotation[2] > 0)
        flagged[inside] |= mask[pixels[inside, 1], pixels[inside, 0]]
    return torch.tensor(flagged, dtype=torch.float32, device=device())


def published_loss(
    changes: Tensor,  # [B, 3, H, W] in 0..1
    views: Sequence[View],
    values: Tensor,  # [M, 4] tint and opacity
    flagged: Tensor | None,  # [M] for the appendix's 3D landmark loss
    recipe: Recipe,
    progress: float,
) -> Tensor:
    """The paper's regularisers, each as a mean, with colours in harmonics as it trains them."""
    if flagged is None:
        landmarks = (torch.stack([view.features > 0.5 for view in views])[:, None] * changes).square().mean()
    else:
        landmarks = (flagged[:, None] * values).square().mean()
    chroma = 2 * chroma_loss(values[:, :3] / SH_C0, torch.full_like(values[:, 3], 1 / len(values)), recipe.luma_weight)
    return recipe.landmark_weight * landmarks + recipe.chroma_weight * (1 - math.cos(math.pi * progress)) / 2 * chroma
