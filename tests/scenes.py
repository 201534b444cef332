"""Heads as people bring them: moved, among floaters, on a body, or made of very many Gaussians."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from faceshell.splats.gaussians import Gaussians


def moved(gaussians, turn, scale=1, offset=0):
    quats = (turn * Rotation.from_quat(gaussians.quats, scalar_first=True)).as_quat(scalar_first=True)
    means = turn.apply(gaussians.means) * scale + offset
    return replace(gaussians, means=means, quats=quats, log_scales=gaussians.log_scales + np.log(scale))


def _blobs(means, sizes, sh, rng):
    count = len(means)
    return Gaussians(means, rng.normal(size=(count, 4)), np.log(sizes), rng.normal(1, 1, count), sh)


def floaters(frame, count, rng):
    """From two face heights away to two hundred, larger with distance."""
    ways, distances = rng.normal(size=(count, 3)), frame.height * 2 * 100 ** rng.random((count, 1))
    means = frame.centre + ways / np.linalg.norm(ways, axis=1, keepdims=True) * distances
    return _blobs(means, 0.002 * distances * rng.lognormal(0, 0.5, (count, 3)), rng.normal(size=(count, 1, 3)), rng)


def body(frame, length, rng, count=30_000):
    """A clothed trunk under the head, so many face heights long."""
    angles, down = rng.uniform(0, 2 * np.pi, count), rng.uniform(0, length, count)
    width = np.minimum(0.4 + 2 * down, 1.3)
    local = np.column_stack([width * np.cos(angles), -0.75 - down, 0.5 * np.sin(angles) - 0.2])
    sizes, sh = np.full((count, 3), 0.03 * frame.height), rng.normal([-1, -0.8, 0], 0.2, (count, 1, 3))
    return _blobs(frame.centre + frame.height * local @ frame.axes, sizes, sh, rng)


def subdivided(gaussians, count, rng):
    """Much the same picture, from `count` smaller Gaussians scattered within the given ones."""
    weights = gaussians.opacities * np.exp(np.sort(gaussians.log_scales, 1)[:, 1:].sum(1).astype(float))
    shares = 0.5 * weights / weights.sum() + 0.5 / len(weights)
    rows = rng.choice(len(gaussians), count, p=shares)
    parts, shrink = gaussians[rows], np.minimum(2 / np.sqrt(count * shares[rows]), 1)[:, None]
    within = rng.normal(size=(count, 3)) * np.exp(parts.log_scales) * np.sqrt(1 - shrink**2)
    means = parts.means + Rotation.from_quat(parts.quats, scalar_first=True).apply(within)
    logits = np.where(
        shrink[:, 0] < 1, np.minimum(parts.logits, 3) - np.log(4), parts.logits - np.log(count * shares[rows])
    )
    return replace(parts, means=means, log_scales=parts.log_scales + np.log(shrink), logits=logits)
