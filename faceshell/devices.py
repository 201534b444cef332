"""The processor that heavy work runs on."""

import functools
import os

import torch

from faceshell.errors import FaceShellError

DEVICE_VARIABLE = "FACESHELL_DEVICE"
GSPLAT_VARIABLE = "FACESHELL_GSPLAT"  # 0 does without it, and so without the minutes that compiling it takes


@functools.cache
def device() -> torch.device:
    """A CUDA GPU if there is one, unless the environment names another device."""
    name = os.environ.get(DEVICE_VARIABLE) or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise FaceShellError(f"There is no device {name!r}; set {DEVICE_VARIABLE} to cpu, cuda or cuda:N.") from error


def accelerated() -> bool:
    return device().type != "cpu"


def model_dtype() -> torch.dtype:
    """For image encoders and judges."""
    fast = device().type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if fast else torch.float32
