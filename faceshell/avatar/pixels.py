"""Pictures as tensors: converting, resizing and blurring them."""

import cv2
import torch
import torch.nn.functional as F
from torch import Tensor

from faceshell.devices import device
from faceshell.media import Array


def blur(image: Tensor, sigma: float) -> Tensor:  # [..., H, W]
    """It passes no gradient. On a CPU it is OpenCV's, which is many times faster than a convolution."""
    if not image.is_cpu:
        return convolved(image.detach(), sigma)
    planes, side = image.detach().contiguous().view(-1, *image.shape[-2:]), _side(sigma)
    result = torch.empty_like(planes)
    for plane, out in zip(planes.numpy(), result.numpy(), strict=True):
        cv2.GaussianBlur(plane, (side, side), sigma, out, borderType=cv2.BORDER_CONSTANT)
    return result.view(image.shape)


def convolved(image: Tensor, sigma: float) -> Tensor:
    kernel = image.new_tensor(cv2.getGaussianKernel(_side(sigma), sigma))[None, None]
    planes = F.conv2d(image.reshape(-1, 1, *image.shape[-2:]), kernel, padding="same")
    return F.conv2d(planes, kernel.mT, padding="same").view(image.shape)


def _side(sigma: float) -> int:
    return 2 * round(2.5 * sigma + 0.5) + 1


def to_tensor(image: Array) -> Tensor:
    """8-bit RGB [H, W, 3] to [3, H, W] in 0..1, on the device."""
    return torch.tensor(image, device=device()).permute(2, 0, 1).contiguous() / 255


def resize(image: Tensor, size: int) -> Tensor:  # [C, H, W] -> [C, size, size]
    return F.interpolate(image[None], (size, size), mode="bilinear", antialias=True)[0]
