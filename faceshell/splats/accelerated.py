"""Rasterisers for a GPU: gsplat's where its kernels can be built, and ours in plain torch, which need no compiler."""

import contextlib
import functools
import io
import os
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from faceshell.devices import GSPLAT_VARIABLE, accelerated, device
from faceshell.splats.camera import Camera
from faceshell.splats.compiled import CompiledView
from faceshell.splats.gaussians import Gaussians
from faceshell.splats.projection import DILATION, project
from faceshell.splats.raster import MAX_ALPHA, MIN_ALPHA, Trainable

AGREEMENT = 0.005  # the RMS difference from our rasteriser, above which gsplat is not used


class Drawing(Protocol):
    def __call__(self, tint: Tensor, opacities: Tensor, background: float = 1.0) -> Tensor: ...


def compile_view(gaussians: Gaussians, camera: Camera, trainable: Trainable, *, tolerance: float = 0.0) -> Drawing:
    """A differentiable view on this machine's device. With no tolerance, it matches `rasterize` to the pixel."""
    if tolerance and gsplat_runs():
        return GsplatView(gaussians, camera, trainable)
    view = CompiledView(gaussians, camera, trainable, tolerance=tolerance)
    return TorchView(view, device()) if accelerated() else view


def light_reaching(alphas: Tensor, firsts: Tensor) -> Tensor:
    """What reaches each fragment [F] of a list sorted by pixel, given the index [F] of its pixel's first one."""
    logs = torch.log1p(-alphas).double()  # one running sum over all pixels outgrows single precision
    before = logs.cumsum(0) - logs
    return (before - before[firsts]).float().exp()


def _alphas(raw: Tensor) -> Tensor:
    return raw.clamp(max=MAX_ALPHA) * (raw >= MIN_ALPHA)


class TorchView:
    """A compiled view's pass over its fragments, as tensor operations."""

    def __init__(self, view: CompiledView, place: torch.device):
        starts, slots, values, front, light = view.fragments
        pixels = np.repeat(np.arange(len(light)), np.diff(starts))
        arrays = (pixels, starts[pixels], slots.astype(np.int64), values, front, light)
        self.pixels, self.firsts, self.slots, self.values, self.front, self.light = (
            torch.from_numpy(each).to(place) for each in arrays
        )
        self.size, self.colors = view.size, view.colors.to(place)

    def __call__(self, tint: Tensor, opacities: Tensor, background: float = 1.0) -> Tensor:  # [3, H, W]
        alphas = _alphas(opacities[self.slots] * self.values[:, 0])
        arriving, colors = light_reaching(alphas, self.firsts), (self.colors + tint).clamp(min=0)[self.slots]
        own, frozen = (alphas * self.values[:, 1])[:, None] * colors, (1 - alphas)[:, None] * self.values[:, 2:]
        passed = torch.zeros_like(self.light).index_add(0, self.pixels, torch.log1p(-alphas)).exp()
        image = self.front.index_add(0, self.pixels, arriving[:, None] * (own + frozen))
        return (image + (background * passed * self.light)[:, None]).T.reshape(3, self.size, self.size)


class GsplatView:
    def __init__(self, gaussians: Gaussians, camera: Camera, trainable: Trainable):
        """It works in the camera's distance as the unit, so that a file's offset and scale cost no precision."""
        unit, pose = 20 * camera.near, np.eye(4)
        pose[:3, :3], half = camera.rotation, camera.size / 2
        lens = [[camera.focal, 0, half], [0, camera.focal, half], [0, 0, 1]]
        shapes = ((gaussians.means - camera.position) / unit, gaussians.quats, np.exp(gaussians.log_scales) / unit)
        *self.shapes, self.opacities, self.colors, self.pose, self.lens = (
            torch.tensor(np.asarray(each), dtype=torch.float32, device=device())
            for each in (*shapes, gaussians.opacities, project(gaussians, camera).colors, [pose], [lens])
        )
        self.rows, self.size, self.near = torch.tensor(trainable.rows, device=device()), camera.size, camera.near / unit

    def __call__(self, tint: Tensor, opacities: Tensor, background: float = 1.0) -> Tensor:  # [3, H, W]
        import gsplat

        colors = self.colors.index_add(0, self.rows, tint).clamp(min=0)
        scene = (*self.shapes, self.opacities.index_copy(0, self.rows, opacities), colors, self.pose, self.lens)
        color, cover, _ = gsplat.rasterization(*scene, self.size, self.size, self.near, eps2d=DILATION, packed=False)
        return (color + background * (1 - cover))[0].permute(2, 0, 1)


@functools.cache
def gsplat_runs() -> bool:
    """Whether gsplat has its kernels, or can compile them now, and draws a small scene as we do."""
    if device().type != "cuda" or os.environ.get(GSPLAT_VARIABLE) == "0":
        return False
    rng, rows = np.random.default_rng(0), np.arange(50)
    scene = Gaussians(*(rng.normal(mean, 0.4, (50, *shape)) for mean, shape in _TRIAL))
    arguments = (
        scene,
        Camera.orbit(np.zeros(3), np.eye(3), 4, 20, 10, 48, 50),
        Trainable(rows, 0 * rows, 0 * rows + 1),
    )
    tint, opacities = torch.zeros(50, 3), torch.from_numpy(scene.opacities)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            theirs = GsplatView(*arguments)(tint.to(device()), opacities.to(device()))
    except Exception:  # a missing toolkit, a failed build and an unknown GPU each fail in their own way
        return False
    return float((theirs.cpu() - CompiledView(*arguments)(tint, opacities)).square().mean().sqrt()) < AGREEMENT


_TRIAL = [(0, (3,)), (0, (4,)), (-2, (3,)), (0, ()), (0, (1, 3))]  # the mean and shape of each field


def draw_round_in_torch(
    centres: Tensor, sigmas: Tensor, colors: Tensor, opacities: Tensor, background: Tensor
) -> Tensor:
    """`moving.draw_round` as tensor operations: each Gaussian's square of fragments, sorted by pixel."""
    frames, height, width, _ = background.shape
    variances = (sigmas.detach().square() + DILATION)[..., None, None]
    reach = int(np.ceil(np.sqrt(-2 * np.log(MIN_ALPHA) * float(variances.max()))))
    places = centres.detach().floor().long()[..., None] + torch.arange(-reach, reach + 1, device=centres.device)
    bells = torch.exp(-0.5 * (places + 0.5 - centres[..., None]).square() / variances)  # [B, N, 2, side]
    across, down = (
        bells[:, :, k] * (places[:, :, k] >= 0) * (places[:, :, k] < end) for k, end in enumerate((width, height))
    )
    raw = (opacities[:, None] * down)[..., None] * across[:, :, None]
    frame, index, y, x = (raw >= MIN_ALPHA).nonzero(as_tuple=True)
    pixels = (frame * height + places[frame, index, 1, y]) * width + places[frame, index, 0, x]
    pixels, order = pixels.sort(stable=True)
    alphas = _alphas(raw[frame, index, y, x])[order]
    weights = alphas * light_reaching(alphas, torch.searchsorted(pixels, pixels))
    behind = background.detach().reshape(-1, 3)
    image = behind.index_add(0, pixels, weights[:, None] * (colors[frame, index][order] - behind[pixels]))
    return image.view(frames, height, width, 3)
