"""Finding a head among Gaussians, whatever their axes, scale and surroundings."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from faceshell.face import landmarks as lm
from faceshell.face.frame import CENTRE_DEPTH, HeadFrame
from faceshell.face.placement import AXES, Placement
from faceshell.media import Array
from faceshell.splats.camera import Camera
from faceshell.splats.gaussians import Gaussians
from faceshell.splats.raster import rasterize

SIZE = 256  # pixels
MOST_GAUSSIANS = 60_000  # that a view is drawn with while every side is tried
MOST_LOOKS = 130  # at possible faces, which bounds the time
SURVEY_FOV = 20.0  # degrees
GRID = 32  # cells along the subject, when it is told from floaters
LEAST_FIT, SURE_FIT = 0.3, 0.65  # of a face to the depth: below one it is refused, above the other the search ends
# A face that is this close to the file's own axes keeps them. Landmarks tell a nod less well than a turn or a tilt.
SNAP_TURN, SNAP_NOD = 6.0, 15.0  # degrees
STALE_ANGLE = 25.0  # degrees between a stored frame and the face, beyond which the head has been moved


class _Sighting(NamedTuple):
    frame: HeadFrame
    fit: float  # the correlation between the mesh's relief and the splat's depth


def find_head(gaussians: Gaussians, hint: HeadFrame | None = None, told: Placement | None = None) -> HeadFrame | None:
    """Find an upright face from any side. A `hint` that still frames it is returned as it is, as is what was `told`.

    MediaPipe also finds faces that are not there: upright in a head that is upside down, or inside out in a
    hollow one seen from behind. Those do not follow the splat's depth.
    """
    axes, centre, height = (told.axes(), told.middle(), told.face_height) if told else (None, None, None)
    if centre is not None and height:
        if axes is not None:
            return HeadFrame(centre, axes, height)
        gaussians = gaussians[np.linalg.norm(gaussians.means - centre, axis=1) < 1.5 * height]
    subject = _subject(replace(gaussians, sh=gaussians.sh[:, :1]))
    if subject is None:
        return None
    if hint is not None and axes is None and centre is None and _still_frames(subject, hint):
        return hint
    thinned, best, looks = _thinned(subject), None, 0
    for guess in _guesses(thinned, axes):
        seen, looks = _look(thinned, guess), looks + 1
        if seen and seen.fit > 0:
            seen, looks = _settle(thinned, seen), looks + 4
        if seen and seen.fit > (best.fit if best else LEAST_FIT):
            best = seen
        if looks > MOST_LOOKS or (best and best.fit > SURE_FIT):
            break
    if best is None:
        return None
    # The last looks have every Gaussian, and the axes that the frame will keep.
    frame = (_look(subject, best.frame) or best).frame
    frame = replace(frame, axes=_snapped(frame.axes) if axes is None else axes)
    frame = (_look(subject, frame, keep_axes=True) or best._replace(frame=frame)).frame
    return frame if centre is None or not height else HeadFrame(centre, frame.axes, height)


def _subject(gaussians: Gaussians) -> Gaussians | None:
    """The heaviest connected mass, without the floaters around it, which would hide it and spoil its size."""
    inside = np.flatnonzero(gaussians.opacities > 0.02)
    sample = gaussians.means[inside[:: len(inside) // MOST_GAUSSIANS + 1]].astype(float)
    if len(sample) < 100:
        return None
    for _ in range(4):  # each round's cells are finer, until they fit the subject
        low, high = np.percentile(sample, [0.5, 99.5], axis=0)
        side = (high - low).max() / GRID
        if not side > 0:
            return None
        corner, shape = low - 4 * side, (GRID + 8,) * 3
        cells = _cells(sample, corner, side)
        counts = np.bincount(cells, minlength=math.prod(shape))
        dense = counts >= max(2, 0.02 * np.median(counts[cells]))
        parts = ndimage.label(dense.reshape(shape), np.ones((3, 3, 3)))[0].ravel()
        weights = np.bincount(parts, counts)[1:]
        if not len(weights):
            return None
        kept = ndimage.binary_dilation(np.isin(parts, 1 + np.flatnonzero(weights > 0.2 * weights.max())).reshape(shape))
        kept = ndimage.binary_fill_holes(kept).ravel()
        kept[0] = False
        sample = sample[kept[cells]]
        if len(sample) < 100 or np.ptp(sample, axis=0).max() > 0.7 * GRID * side:
            break
    rows = kept[_cells(gaussians.means, corner, side)] & (gaussians.log_scales.max(1) < math.log(0.2 * GRID * side))
    return gaussians[rows] if rows.sum() >= 100 else None


def _cells(points: Array, corner: Array, side: float) -> Array:
    """Each point's cell in the grid, or 0, a corner, for one outside it."""
    at = np.floor((points - corner) / side).clip(-1, GRID + 8).astype(np.int32)
    return np.where(((at >= 0) & (at < GRID + 8)).all(1), at @ np.array([(GRID + 8) ** 2, GRID + 8, 1]), 0)


def _thinned(gaussians: Gaussians) -> Gaussians:
    """Fewer and wider, they cover as much."""
    solid = np.flatnonzero(gaussians.opacities > 0.004)
    if len(solid) <= 2 * MOST_GAUSSIANS:
        return gaussians
    few = gaussians[np.random.default_rng(0).choice(solid, MOST_GAUSSIANS, replace=False)]
    few.log_scales[:] += math.log(len(solid) / MOST_GAUSSIANS) / 2
    return few


def _sides() -> Iterator[Array]:
    """Axes [3, 3] of 26 views from all round, the commonest conventions first."""
    plain = [AXES[name] for name in ("+z", "-z", "-y", "+y", "+x", "-x")]
    slanted = [np.array(each, float) for each in itertools.product((1, 0, -1), repeat=3) if np.abs(each).sum() > 1]
    for front in plain + sorted(slanted, key=lambda each: np.abs(each).sum()):
        right = np.cross(AXES["+z" if abs(front[1]) > abs(front[0]) + abs(front[2]) else "+y"], front)
        axes = np.stack([right, np.cross(front, right), front])
        yield axes / np.linalg.norm(axes, axis=1, keepdims=True)


def _guesses(gaussians: Gaussians, known: Array | None) -> Iterator[HeadFrame]:
    """Frames around whatever a detector takes for a face, in views of the whole at each quarter turn."""
    low, high = np.percentile(gaussians.means[gaussians.opacities > 0.02].astype(float), [0.2, 99.8], axis=0)
    sides = list(_sides()) if known is None else [known]
    for zoom, tried in ((1, sides), (2, sides[:6])):
        for axes in tried:
            extent = np.abs(axes) @ (high - low)
            distance = 0.55 * extent[:2].max() / math.tan(math.radians(SURVEY_FOV / 2)) + extent[2] / 2
            camera = Camera.orbit((low + high) / 2, axes, distance, 0, 0, zoom * SIZE, SURVEY_FOV)
            view = rasterize(gaussians, camera)
            image, depth = view.image(), view.depth
            for _ in range(4 if known is None else 1):
                for x, y, side in lm.face_boxes(image, zoom):
                    left, top, right, bottom = (np.array([x, y, x, y]) + np.array([-1, -1, 1, 1]) * side / 3).clip(0)
                    depths = depth[int(top) : int(bottom), int(left) : int(right)]
                    if depths.any():
                        away = np.median(depths[depths > 0])
                        height = 1.1 * side * away / camera.focal
                        centre = camera.unproject(np.array([[x, y]]), np.array([away + CENTRE_DEPTH * height]))[0]
                        yield HeadFrame(centre, camera.rotation * [[1], [-1], [-1]], height)
                image, depth = np.rot90(image), np.rot90(depth)
                camera = replace(camera, rotation=camera.rotation[[1, 0, 2]] * [[1], [-1], [1]])


def _still_frames(gaussians: Gaussians, hint: HeadFrame) -> bool:
    seen = _look(gaussians, hint)
    if seen is None or seen.fit < LEAST_FIT:
        return False
    offset = np.linalg.norm(seen.frame.centre - hint.centre) + abs(seen.frame.height - hint.height)
    aligned = (np.sum(seen.frame.axes * hint.axes, axis=1) > math.cos(math.radians(STALE_ANGLE))).all()
    return bool(offset < 0.2 * hint.height and aligned and _upright(gaussians, seen) is seen)


def _settle(gaussians: Gaussians, seen: _Sighting) -> _Sighting | None:
    """Each look is from a better place than the last."""
    again = _look(gaussians, seen.frame)
    again = again and _look(gaussians, _upright(gaussians, again).frame)
    return again and _look(gaussians, again.frame)


def _upright(gaussians: Gaussians, seen: _Sighting) -> _Sighting:
    """This sighting or the one with the camera upside down, whichever fits better."""
    flipped = _look(gaussians, replace(seen.frame, axes=seen.frame.axes * [[-1], [-1], [1]]))
    return flipped if flipped and flipped.fit > seen.fit else seen


def _snapped(axes: Array) -> Array:
    """A face's axes, stood upright on one of the file's and turned along another, as far as they nearly are."""
    up = np.round(axes[1]) + 0.0
    tilt, nod = np.degrees(np.arcsin(np.abs(axes[[0, 2]] @ up).clip(max=1)))
    if np.abs(up).sum() != 1 or tilt > SNAP_TURN or nod > SNAP_NOD:
        return axes
    right = axes[0] - (axes[0] @ up) * up
    right /= np.linalg.norm(right)
    if np.abs(right).max() > math.cos(math.radians(SNAP_TURN)):
        right = np.round(right)
    return np.stack([right, up, np.cross(right, up)]) + 0.0


def _look(gaussians: Gaussians, frame: HeadFrame, *, keep_axes: bool = False) -> _Sighting | None:
    """The face that `frame` has in view, if there is one."""
    camera = frame.camera(size=SIZE)
    view = rasterize(gaussians, camera)
    mesh = lm.find_landmarks(view.image())
    if mesh is None:
        return None
    mesh = mesh[: lm.MESH_POINTS]
    columns, rows = mesh[:, :2].astype(int).clip(0, SIZE - 1).T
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
    return _Sighting(HeadFrame.around(points, frame.axes if keep_axes else axes), fit)
