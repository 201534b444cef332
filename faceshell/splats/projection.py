"""From 3D Gaussians to coloured 2D ellipses, by the conventions of the reference 3DGS renderer."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit, prange

from faceshell.media import Array
from faceshell.splats.camera import Camera
from faceshell.splats.gaussians import SH_C0, Gaussians

DILATION = 0.3  # px^2 added to each ellipse, so that none falls between pixels
FRUSTUM_MARGIN = 1.3  # the projection is linearised no further out than this many half-views


class Ellipses(NamedTuple):
    centres: Array  # [N, 2] pixels
    conics: Array  # [N, 3] xx, xy and yy of the inverse covariance
    depths: Array  # [N] infinite where the Gaussian is behind the camera or not a number
    colors: Array  # [N, 3] not yet clamped at zero


def project(gaussians: Gaussians, camera: Camera) -> Ellipses:
    ellipses = Ellipses(*(np.zeros((len(gaussians), *shape), np.float32) for shape in [(2,), (3,), (), (3,)]))
    lens = (camera.focal, camera.size / 2, float(camera.near))
    pose = (np.ascontiguousarray(camera.rotation, float), np.ascontiguousarray(camera.position, float))
    _project(gaussians.means, gaussians.quats, gaussians.log_scales, gaussians.sh, *pose, *lens, *ellipses)
    return ellipses


@njit(cache=True, inline="always")
def _dot(rows: Array, row: int, vector: tuple[float, float, float]) -> float:
    return rows[row, 0] * vector[0] + rows[row, 1] * vector[1] + rows[row, 2] * vector[2]


@njit(cache=True)
def _harmonics(x: float, y: float, z: float) -> tuple[float, ...]:
    """The real spherical harmonics up to degree 3 at a unit vector, with 3DGS's signs."""
    xx, yy, zz = x * x, y * y, z * z
    return (
        SH_C0,
        -0.4886025119029199 * y,
        0.4886025119029199 * z,
        -0.4886025119029199 * x,
        1.0925484305920792 * x * y,
        -1.0925484305920792 * y * z,
        0.31539156525252005 * (3 * zz - 1),
        -1.0925484305920792 * x * z,
        0.5462742152960396 * (xx - yy),
        -0.5900435899266435 * y * (3 * xx - yy),
        2.890611442640554 * x * y * z,
        -0.4570457994644658 * y * (5 * zz - 1),
        0.3731763325901154 * z * (5 * zz - 3),
        -0.4570457994644658 * x * (5 * zz - 1),
        1.445305721320277 * z * (xx - yy),
        -0.5900435899266435 * x * (xx - 3 * yy),
    )


@njit(cache=True, parallel=True, error_model="numpy")
def _project(
    means: Array,  # [N, 3]
    quats: Array,  # [N, 4]
    log_scales: Array,  # [N, 3]
    sh: Array,  # [N, K, 3]
    rotation: Array,  # [3, 3]
    position: Array,  # [3]
    focal: float,
    half: float,
    near: float,
    centres: Array,  # [N, 2] out
    conics: Array,  # [N, 3] out
    depths: Array,  # [N] out
    colors: Array,  # [N, 3] out
) -> None:
    limit = FRUSTUM_MARGIN * half / focal
    for i in prange(len(means)):
        ray = (means[i, 0] - position[0], means[i, 1] - position[1], means[i, 2] - position[2])
        depth = _dot(rotation, 2, ray)
        u, v = _dot(rotation, 0, ray) / depth, _dot(rotation, 1, ray) / depth
        slope_u, slope_v = min(max(u, -limit), limit), min(max(v, -limit), limit)

        w, x, y, z = quats[i, 0], quats[i, 1], quats[i, 2], quats[i, 3]
        two = 2 / max(w * w + x * x + y * y + z * z, 1e-30)
        axes = (
            (1 - two * (y * y + z * z), two * (x * y + w * z), two * (x * z - w * y)),
            (two * (x * y - w * z), 1 - two * (x * x + z * z), two * (y * z + w * x)),
            (two * (x * z + w * y), two * (y * z - w * x), 1 - two * (x * x + y * y)),
        )
        xx, xy, yy = DILATION, 0.0, DILATION
        for k in range(3):
            length = math.exp(log_scales[i, k]) * focal / depth
            forward = _dot(rotation, 2, axes[k])
            across = length * (_dot(rotation, 0, axes[k]) - slope_u * forward)
            down = length * (_dot(rotation, 1, axes[k]) - slope_v * forward)
            xx += across * across
            xy += across * down
            yy += down * down
        determinant = xx * yy - xy * xy

        distance = math.sqrt(ray[0] ** 2 + ray[1] ** 2 + ray[2] ** 2)
        basis = _harmonics(ray[0] / distance, ray[1] / distance, ray[2] / distance)
        red, green, blue = 0.5, 0.5, 0.5
        for k in range(sh.shape[1]):
            red += basis[k] * sh[i, k, 0]
            green += basis[k] * sh[i, k, 1]
            blue += basis[k] * sh[i, k, 2]

        if depth > near and determinant > 0 and math.isfinite(u + v + determinant + red + green + blue):
            centres[i, 0], centres[i, 1] = focal * u + half, focal * v + half
            conics[i, 0], conics[i, 1], conics[i, 2] = yy / determinant, -xy / determinant, xx / determinant
            colors[i, 0], colors[i, 1], colors[i, 2] = red, green, blue
            depths[i] = depth
        else:
            depths[i] = np.inf
