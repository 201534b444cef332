"""Where a head is in its file, which way it faces, and the cameras that frame it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from faceshell.face import landmarks as lm
from faceshell.media import Array
from faceshell.splats.camera import Camera
from faceshell.splats.gaussians import Gaussians
from faceshell.splats.raster import rasterize

VIEW_SIZE = 384  # pixels
VIEW_FOV = 50.0  # degrees
# In face heights, forehead to chin. Together they make head and neck fill three quarters of a view.
VIEW_DISTANCE = 2.65
CENTRE_DEPTH = 0.3  # behind the middle of the face

SEARCH_SIZE = 256  # pixels
SEARCH_GAUSSIANS = 200_000  # the most that a view is drawn with while every side is tried
LEAST_FIT, SURE_FIT = 0.25, 0.65  # of a face to the depth: below one it is refused, above the other the search ends
SNAP_ANGLE = 30.0  # degrees: a face turned less than this from the file's own axes keeps them


@dataclass(frozen=True, eq=False)
class HeadFrame:
    centre: Array  # [3]
    axes: Array  # [3, 3] rows: right, up and front
    height: float  # forehead to chin, in the file's units

    def camera(self, azimuth: float = 0, elevation: float = 0, size: int = VIEW_SIZE) -> Camera:
        return Camera.orbit(self.centre, self.axes, VIEW_DISTANCE * self.height, azimuth, elevation, size, VIEW_FOV)

    @classmethod
    def around(cls, mesh: Array, axes: Array) -> Self:
        """The frame of a face mesh [468, 3] in world coordinates."""
        local = mesh @ axes.T
        height = float(np.linalg.norm(local[lm.FOREHEAD, :2] - local[lm.CHIN, :2]))
        middle = (local[:, :2].min(0) + local[:, :2].max(0)) / 2
        return cls(np.append(middle, np.median(local[:, 2]) - CENTRE_DEPTH * height) @ axes, axes, height)

    def to_numbers(self) -> list[float]:
        return [*self.centre.tolist(), *self.axes.ravel().tolist(), self.height]

    @classmethod
    def from_numbers(cls, numbers: Array) -> Self:
        return cls(numbers[:3], numbers[3:12].reshape(3, 3), float(numbers[12]))


class _Sighting(NamedTuple):
    frame: HeadFrame
    fit: float  # the correlation between the mesh's relief and the splat's depth


def find_head(gaussians: Gaussians, hint: HeadFrame | None = None) -> HeadFrame | None:
    """Find an upright face from any side. A `hint` that still frames the face is returned as it is.

    MediaPipe also finds faces that are not there: upright in a head that is upside down, or inside out in a
    hollow one seen from behind. Those do not follow the splat's depth.
    """
    if hint is not None and (seen := _look(gaussians, hint)) is not None and seen.fit > LEAST_FIT:
        offset = np.linalg.norm(seen.frame.centre - hint.centre) + abs(seen.frame.height - hint.height)
        if offset < 0.2 * hint.height and seen.frame.axes[2] @ hint.axes[2] > 0.5 and _upright(gaussians, seen) is seen:
            return hint
    stride = -(-len(gaussians) // SEARCH_GAUSSIANS)
    thinned = gaussians[::stride]
    if stride > 1:
        thinned.log_scales[:] += math.log(stride) / 2  # fewer and wider, they cover as much
    best = None
    for guess in _guesses(thinned):
        seen = _look(thinned, guess)
        seen = seen and _look(gaussians, seen.frame)  # each look is from a better place than the last
        seen = seen and _look(gaussians, _upright(gaussians, seen).frame)
        if seen and seen.fit > (best.fit if best else LEAST_FIT):
            best = seen
            if best.fit > SURE_FIT:
                break
    return best.frame if best else None


def _upright(gaussians: Gaussians, seen: _Sighting) -> _Sighting:
    """This sighting or the one with the camera upside down, whichever fits better."""
    flipped = _look(gaussians, replace(seen.frame, axes=seen.frame.axes * [[-1], [-1], [1]]))
    return flipped if flipped and flipped.fit > seen.fit else seen


def _guesses(gaussians: Gaussians) -> Iterator[HeadFrame]:
    """Views of the whole, then of its top, along each pair of axes, the commonest conventions first."""
    solid = gaussians.means[np.isfinite(gaussians.means).all(1) & (gaussians.opacities > 0.02)].astype(float)
    if len(solid) == 0:
        return
    low, high = np.percentile(solid, [1, 99], axis=0)
    middle, extent = (low + high) / 2, float((high - low).max())
    x, y, z = np.eye(3)
    for zoom in (1, 2.5) if extent > 0 else ():
        for up in (y, -y, z, -z, x, -x):
            top = middle + up * (np.abs(up) @ (high - low)) / 2 * (1 - 1 / zoom)
            for front in (z, -z, -y, y, x, -x):
                if up @ front == 0:
                    yield HeadFrame(top, np.stack([np.cross(up, front), up, front]), 0.6 * extent / zoom)


def _look(gaussians: Gaussians, frame: HeadFrame) -> _Sighting | None:
    """The face that `frame` has in view, if there is one."""
    camera = frame.camera(size=SEARCH_SIZE)
    view = rasterize(gaussians, camera)
    mesh = lm.find_landmarks(view.image())
    if mesh is None:
        return None
    mesh = mesh[: lm.MESH_POINTS]
    columns, rows = mesh[:, :2].astype(int).clip(0, SEARCH_SIZE - 1).T
    depths = view.depth[rows, columns]
    solid = depths > 0
    if solid.mean() < 0.7 or np.ptp(depths[solid]) == 0:
        return None
    # A slope would match whichever way up the mesh is, so it is taken out of both.
    plane, both = (
        np.column_stack([mesh[:, :2], np.ones(len(mesh))])[solid],
        np.column_stack([depths, mesh[:, 2]])[solid],
    )
    fit = float(np.corrcoef((both - plane @ np.linalg.lstsq(plane, both, rcond=None)[0]).T)[0, 1])
    distance = np.median(depths[solid])
    relief = (mesh[:, 2] - np.median(mesh[solid, 2])) * distance / camera.focal
    points = camera.unproject(mesh[:, :2], distance + relief)

    right = points[lm.RIGHT_CHEEK] - points[lm.LEFT_CHEEK]
    front = np.cross(right, points[lm.FOREHEAD] - points[lm.CHIN])
    axes = np.stack([right, np.cross(front, right), front])
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    if axes[1] @ frame.axes[1] < 0.5:  # lying or upside down, where the mesh is not to be trusted
        return None
    nearest = np.round(axes)
    snaps = (np.sum(axes * nearest, axis=1) > math.cos(math.radians(SNAP_ANGLE))).all()
    return _Sighting(HeadFrame.around(points, nearest + 0.0 if snaps and np.abs(nearest).sum() == 3 else axes), fit)
