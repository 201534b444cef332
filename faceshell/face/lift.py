"""From a portrait to a Gaussian bust: the face mesh's relief, set into an inflated silhouette."""

import numpy as np
from scipy import ndimage, sparse
from scipy.interpolate import LinearNDInterpolator
from scipy.sparse.linalg import spsolve
from skimage.measure import marching_cubes

from faceshell.face import landmarks as lm
from faceshell.face.cutout import CANVAS, FACE, Cutout, cut_out, spread
from faceshell.face.frame import VIEW_DISTANCE, HeadFrame
from faceshell.face.masks import blur
from faceshell.media import Array
from faceshell.splats.gaussians import Gaussians, color_to_sh, logit

FACE_METRES = 0.17  # forehead to chin
LENS_DISTANCE = 1.4 * VIEW_DISTANCE * FACE  # canvas pixels from the photo's camera to the face: arm's length
OPACITY = 0.92
SPREAD = 0.62  # a Gaussian's width, as a share of the gap to its neighbours


def lift(photo: Array, mesh: Array) -> tuple[Gaussians, HeadFrame]:
    """Lift the face whose `mesh` is given: metres, +Y up, the face towards +Z."""
    cutout = cut_out(photo, mesh)
    middle, front, back = _thickness(cutout)
    points, normals, gaps = _surface(cutout, middle, front, back)
    colors = _paint(cutout, points, normals)

    level = -np.median(cutout.mesh[:, 2])
    means, metres = _to_world(points, level)
    # A normal is carried into the world by the two tangents that it is square to.
    tangent = np.cross(normals, [0.6, 0.8, 1e-3])
    along = [_to_world(points + 0.01 * step, level)[0] - means for step in (tangent, np.cross(normals, tangent))]
    x, y, z = np.cross(along[0], along[1]).T
    # The shortest turn from +Z to the normal; a disc's two sides are alike, so take the nearer.
    quats = np.column_stack([np.sqrt(x * x + y * y + z * z) + np.abs(z), -y * np.sign(z), x * np.sign(z), 0 * z])
    quats /= np.linalg.norm(quats, axis=1, keepdims=True)
    scales = (SPREAD * gaps * metres)[:, None] * [1, 1, 0.35]
    logits = logit(np.full(len(means), OPACITY))
    gaussians = Gaussians(means, quats, np.log(scales), logits, color_to_sh(colors)[:, None])
    return gaussians, HeadFrame.around(_to_world(cutout.mesh * [1, 1, -1], level)[0], np.eye(3))


def _to_world(points: Array, level: float) -> tuple[Array, Array]:
    """Canvas points [N, 3], z towards the viewer, along the lens's rays; and each one's metres per pixel."""
    unit = FACE_METRES / FACE
    x, y, z = (points - [CANVAS / 2, CANVAS / 2, level]).T
    metres = unit * (1 - z / LENS_DISTANCE)
    return np.column_stack([x * metres, -y * metres, z * unit]), metres


def _thickness(cutout: Cutout) -> tuple[Array, Array, Array]:
    """The depth of the outline's sheet, and how far the bust stands before and behind it, each squared."""
    mask, mesh = _uncut(cutout.mask)[0], cutout.mesh * [1, 1, -1]
    rows, columns = np.mgrid[:CANVAS, :CANVAS] + 0.5
    left, right, chin = mesh[lm.LEFT_CHEEK], mesh[lm.RIGHT_CHEEK], mesh[lm.CHIN]
    centre = (left + right) / 2
    # The sheet passes through the temples, so that ears stay thin, and follows most of the head's turn.
    turn = (right[2] - left[2]) / 2 * np.tanh((columns - centre[0]) / (0.5 * FACE))
    middle = centre[2] + 0.1 * FACE + 0.7 * turn

    relief = LinearNDInterpolator(mesh[:, :2], mesh[:, 2])(columns, rows) - middle
    face = np.isfinite(relief)
    relief = np.nan_to_num(relief).clip(0)
    inward = ndimage.distance_transform_edt(face & mask)
    nothing = np.zeros_like(mask)
    back = _inflate(mask, nothing, relief)
    front = np.sqrt(_inflate(mask, inward > 0.03 * FACE, relief**2))

    # Below the jaw the neck steps back, and the chest is flatter than a balloon.
    outward = ndimage.distance_transform_edt(~face)
    below = _ramp(rows, centre[1] + 0.1 * FACE, chin[1] - 0.12 * FACE)
    depth = 0.26 * FACE
    body = depth * np.tanh(np.sqrt(back) / depth)
    step = below * _ramp(outward - inward, -0.01 * FACE, 0.12 * FACE)
    front = blur((front + step * (np.minimum(body, front) - front)) ** 2, 2.0)
    return middle, front, back


def _uncut(mask: Array) -> tuple[Array, int]:
    """The outline carried on downwards from the row where the photo ends, since the person does; and that row."""
    last = int(np.flatnonzero(mask.any(1))[-1]) - 3
    whole = mask.copy()
    whole[last:-2] = mask[last]
    return whole, last


def _ramp(values: Array, low: float, high: float) -> Array:
    """A smooth step from 0 at `low` to 1 at `high`."""
    share = np.clip((values - low) / max(high - low, 1e-6), 0, 1)
    return share * share * (3 - 2 * share)


def _inflate(mask: Array, pinned: Array, heights: Array) -> Array:
    """Squared height over `mask`, equal to `heights` where `pinned`.

    Its Laplacian is -4, as a sphere's is, so a disc inflates to a ball and a strip to a cylinder.
    """
    line = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(CANVAS, CANVAS))
    free = (mask & ~pinned).ravel()
    laplacian = sparse.kronsum(line, line, format="csr")[free]
    result = np.where(pinned, heights, 0).ravel()
    result[free] = spsolve(laplacian[:, free].tocsc(), 4 - laplacian @ result, permc_spec="MMD_AT_PLUS_A")
    return result.reshape(mask.shape)


def _surface(cutout: Cutout, middle: Array, front: Array, back: Array) -> tuple[Array, Array, Array]:
    """Evenly spaced points [N, 3] on the bust, their normals [N, 3], and the gaps [N] between them."""
    # Carried on below zero outside the outline, the squared heights cross it smoothly.
    mask, last_row = _uncut(cutout.mask)
    outside = 0.5 * FACE * blur(ndimage.distance_transform_edt(~mask), 1.0)
    nearest = int((middle + np.sqrt(front)).max()) + 3
    furthest = int((middle - np.sqrt(back)).min()) - 3
    offset = np.arange(furthest, nearest, dtype=np.float32) - middle.astype(np.float32)[..., None]
    halves = [(half - outside).astype(np.float32)[..., None] for half in (front, blur(back, 2.0))]
    solid = (np.where(offset > 0, *halves) - offset**2)[: last_row + 2]
    solid[-1] = -(FACE**2)  # a flat underside
    vertices, _, normals, _ = marching_cubes(solid, 0.0)
    points, normals = vertices[:, [1, 0, 2]] + [0.5, 0.5, furthest], normals[:, [1, 0, 2]].astype(float)

    # The photo's own pixels need one Gaussian each; clothes, sides and back need fewer.
    clothes = points[:, 1] > cutout.mesh[lm.CHIN, 1] + 0.15 * FACE
    gaps = np.select([normals[:, 2] < -0.35, (normals[:, 2] < 0.2) | clothes], [3, 2], 1)
    # Where the surface crosses the grid lines of the axis that it most faces, the points form a lattice.
    axis = np.abs(normals).argmax(1)
    facing = np.abs(normals) >= 0.85 * np.abs(normals).max(1, keepdims=True)
    on_lattice = vertices[:, [1, 0, 2]] % gaps[:, None] == 0
    keep = (facing & np.roll(on_lattice, 1, axis=1) & np.roll(on_lattice, 2, axis=1)).any(1)
    keep &= np.linalg.norm(normals, axis=1) > 0.5
    slant = np.abs(np.take_along_axis(normals, axis[:, None], 1))[keep, 0]
    return points[keep], normals[keep], gaps[keep] / np.sqrt(slant)


def _paint(cutout: Cutout, points: Array, normals: Array) -> Array:
    """Colours [N, 3]: the photo where it saw the surface, and a blur of its edge where it would streak."""

    def sample(image: Array) -> Array:
        where = (points[:, 1] - 0.5, points[:, 0] - 0.5)
        return np.column_stack([ndimage.map_coordinates(plane, where, order=1) for plane in image.transpose(2, 0, 1)])

    colors, mask = cutout.colors, cutout.mask
    sharp = colors + 0.8 * (colors - blur(colors, 0.9))  # overlapping Gaussians blur by about as much
    inward = ndimage.distance_transform_edt(mask) / (0.08 * FACE)
    # Steep places inside the outline, such as the jaw, keep the photo: a blur there would show from the front.
    facing = normals[:, 2:] + 0.25 * (normals[:, 2:] > 0) * sample(inward.clip(max=1)[..., None])
    result = sample(spread(colors, mask & (inward < 1), 10))
    for image, low, high in [(spread(colors, mask, 3.5), -0.3, 0.1), (sharp, 0.15, 0.5)]:
        result += _ramp(facing, low, high) * (sample(image) - result)
    return result.clip(0, 1)
