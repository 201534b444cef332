"""A plain-torch renderer on gsplat's projection and harmonics: slow, dense, and independent of ours."""

import numpy as np
import torch
from gsplat.cuda._torch_impl import _fully_fused_projection, _quat_scale_to_covar_preci, _spherical_harmonics

from faceshell.splats.camera import Camera
from faceshell.splats.gaussians import Gaussians


def random_scene(seed, count=60, degree=0, size=37):
    rng = np.random.default_rng(seed)
    gaussians = Gaussians(
        rng.normal(0, 0.6, (count, 3)),
        rng.normal(0, 2, (count, 4)),
        rng.uniform(-5, -0.8, (count, 3)),
        rng.normal(0, 3, count),
        rng.normal(0, 0.8, (count, (degree + 1) ** 2, 3)),
    )
    camera = Camera.orbit(np.zeros(3), np.eye(3), 3.5, rng.uniform(-180, 180), rng.uniform(-70, 70), size, 50)
    return gaussians, camera


def project(gaussians, camera):
    """Centres, conics, depths and colours."""
    means, quats, log_scales, sh = (
        torch.tensor(each).double() for each in (gaussians.means, gaussians.quats, gaussians.log_scales, gaussians.sh)
    )
    view = np.eye(4)
    view[:3, :3], view[:3, 3] = camera.rotation, -camera.rotation @ camera.position
    focal = camera.size / 2 / np.tan(np.radians(camera.fov / 2))
    lens = torch.tensor([[focal, 0, camera.size / 2], [0, focal, camera.size / 2], [0, 0, 1]])
    covariances, _ = _quat_scale_to_covar_preci(quats, log_scales.exp(), compute_preci=False)
    _, centres, depths, conics, _ = _fully_fused_projection(
        means, covariances, torch.tensor(view)[None], lens[None], camera.size, camera.size
    )
    colors = _spherical_harmonics(round(sh.shape[1] ** 0.5) - 1, means - torch.tensor(camera.position), sh) + 0.5
    return centres[0], conics[0], depths[0], colors


def render(gaussians, camera, tint=0.0, opacities=None, background=1.0):
    """[3, H, W]"""
    centres, conics, depths, colors = project(gaussians, camera)
    opacities = torch.tensor(gaussians.logits).double().sigmoid() if opacities is None else opacities
    steps = torch.arange(camera.size) + 0.5
    dx, dy = steps[None, :, None] - centres[:, 0], steps[:, None, None] - centres[:, 1]
    falloff = torch.exp(-0.5 * (conics[:, 0] * dx**2 + conics[:, 2] * dy**2) - conics[:, 1] * dx * dy)
    alpha = (opacities * falloff).clamp(max=0.99)
    order = depths.argsort(stable=True)
    alpha = (alpha * (alpha >= 1 / 255) * (depths > camera.near))[..., order]
    light = torch.cumprod(torch.cat([torch.ones_like(alpha[..., :1]), 1 - alpha], -1), -1)
    image = (alpha * light[..., :-1]) @ (colors + tint).clamp(min=0)[order] + background * light[..., -1:]
    return image.permute(2, 0, 1)
