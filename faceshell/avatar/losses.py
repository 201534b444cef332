"""Regularisers: what a change costs, by how much a person would notice it.

A change comes in units of the face's RMS limit, so one set of weights serves every strength. Each loss is a sum
over pixels, with a gradient of about its weight for a change of 1.
"""

from typing import Any

import cv2
import torch
from torch import Tensor

from faceshell.avatar.recipe import Recipe
from faceshell.avatar.views import View

HUE_PRICE, COLOR_CAST = 2.0, 5.0  # a change of hue against one of brightness: anywhere, and within a blotch
SKIN_DETAIL = 0.25  # RMS of the fine change on smooth skin at which its price has doubled
RGB_TO_YUV = torch.tensor([[0.299, 0.587, 0.114], [-0.147, -0.289, 0.436], [0.615, -0.515, -0.1]])


class _Blur(torch.autograd.Function):
    """OpenCV's Gaussian blur, many times faster than a convolution. With a border of zeros it is its own adjoint."""

    @staticmethod
    def forward(ctx: Any, image: Tensor, sigma: float) -> Tensor:
        ctx.sigma, side = sigma, 2 * round(2.5 * sigma + 0.5) + 1
        planes = image.detach().contiguous().view(-1, *image.shape[-2:])
        result = torch.empty_like(planes)
        for plane, out in zip(planes.numpy(), result.numpy(), strict=True):
            cv2.GaussianBlur(plane, (side, side), sigma, out, borderType=cv2.BORDER_CONSTANT)
        return result.view(image.shape)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, None]:
        return blur(upstream[0], ctx.sigma), None


def blur(image: Tensor, sigma: float) -> Tensor:  # [..., H, W]
    return _Blur.apply(image, sigma)


def pixel_loss(change: Tensor, view: View, prices: Tensor, recipe: Recipe) -> Tensor:
    """The cost of a change [3, H, W], given the `prices` [2] that hold the face and the rest to the promise.

    The blotch and skin terms grow dearer where change is already dense, which spreads it too thin to make a shape.
    """
    fine = change - blur(change, 3)
    grey = change.mean(0)
    brightness, hue = grey.square(), (change - grey).square().mean(0)
    weights = torch.lerp(prices[1], prices[0], view.face) + recipe.landmark_weight * view.features

    # Broad shading passes for lighting, so it counts for little; a cast of colour stands out, most in the dark.
    blotch = torch.lerp(grey, fine.mean(0), 0.8).square() + COLOR_CAST * view.gloom * hue
    density = (blur(blotch.detach(), 2) / view.tolerance.square()).clamp_(max=8) / view.tolerance

    detail = fine.square().mean(0) * view.smoothness.square()
    crowding = (1 + blur(detail.detach(), 2) / SKIN_DETAIL**2).clamp_(max=10)
    cost = weights * (brightness + HUE_PRICE * hue) + recipe.blotch_weight * density * blotch
    return 1.5 * (cost + recipe.skin_weight * crowding * detail).sum()


def chroma_loss(tint: Tensor, visibility: Tensor, luma_weight: float) -> Tensor:  # [M, 3], [M]
    """The paper's texture term. It also stops overlapping Gaussians from taking large tints that only cancel."""
    return visibility @ (tint @ RGB_TO_YUV.T).square() @ torch.tensor([luma_weight, 1.0, 1.0]) / 2


def opacity_loss(drift: Tensor, visibility: Tensor) -> Tensor:  # [M], [M]
    return visibility @ drift.square() / 2
