"""Following every face through a video."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import cv2
import numpy as np

from faceshell.face import landmarks as lm
from faceshell.media import Array
from faceshell.talking.mouth import SHAPES, measure_shapes, resting, to_face_space

WINDOW = 320  # pixels of the square, twice a face's size, in which it is followed
SEARCH_EVERY = 12  # frames between searches for faces that are not being followed
MAX_FACES = 6  # followed at once
JUMP = 0.02  # face sizes: after a larger move between frames, the mesh is given a second look


@dataclass
class Track:
    meshes: dict[int, Array] = field(default_factory=dict)  # [468, 3] in pixels, by frame

    @property
    def size(self) -> float:  # pixels
        return float(np.median([extent(mesh)[1] for mesh in self.meshes.values()]))

    @property
    def stacked(self) -> Array:  # [seen, 468, 3]
        return np.stack(list(self.meshes.values()))

    @functools.cached_property
    def shapes(self) -> Array:
        """Once tracking has ended: mouth shapes [frames, 4], counted from rest; NaN where the face was not seen."""
        seen, shapes = measure_shapes(to_face_space(self.stacked)), np.full((max(self.meshes) + 1, len(SHAPES)), np.nan)
        shapes[list(self.meshes)] = seen - resting(seen)
        return shapes

    @property
    def last(self) -> Array:
        return next(reversed(self.meshes.values()))


def extent(mesh: Array) -> tuple[Array, float]:
    """The centre [2] and side of the square around a mesh."""
    low, high = mesh[:, :2].min(0), mesh[:, :2].max(0)
    return (low + high) / 2, float((high - low).max())


def cut_square(image: Array, centre: Array, side: float, size: int) -> tuple[Array, Array, float]:
    """A square of an image scaled to `size`, then the corner [3] and zoom with which `(point - corner) * zoom` fits."""
    whole = max(round(side), 1)
    left, top = np.round(centre - whole / 2)
    shift = np.array([[1, 0, -left], [0, 1, -top]], float)
    square = cv2.warpAffine(image, shift, (whole, whole), flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    resized = cv2.resize(square, (size, size), interpolation=cv2.INTER_AREA if whole > size else cv2.INTER_CUBIC)
    return resized, np.array([left, top, 0]), size / whole


def track_faces(frames: Iterable[Array]) -> list[Track]:
    """A track for each place where a face stays. One that is lost and comes back nearby goes on in its track."""
    tracks: list[Track] = []
    followed: list[Track] = []
    lost = -SEARCH_EVERY  # the frame in which a face was last lost
    with contextlib.ExitStack() as stack:
        finders: list[Callable[[Array], Array | None]] = []
        for index, frame in enumerate(frames):
            before, followed = followed, []
            for slot, track in enumerate(before):
                if slot == len(finders):
                    finders.append(stack.enter_context(lm.follow_landmarks()))
                mesh = _follow(finders[slot], frame, track.last)
                if mesh is not None and _nearest(followed, mesh) is None:
                    track.meshes[index] = mesh
                    followed.append(track)
            if any(index not in track.meshes and len(track.meshes) > SEARCH_EVERY for track in before):
                lost = index
            if index % SEARCH_EVERY == 0 or index - lost < SEARCH_EVERY:
                # Small faces take many looks at parts of the frame, so they are sought less often.
                zooms = [zoom for zoom in (1, 2, 4) if zoom == 1 or (not followed and index % (6 * zoom**2) == 0)]
                for mesh in lm.find_faces(frame, zooms):
                    if len(followed) < MAX_FACES and _nearest(followed, mesh) is None:
                        idle = [each for each in tracks if index not in each.meshes]
                        if (found := _nearest(idle, mesh)) is None:
                            tracks.append(found := Track())
                        found.meshes[index] = mesh[: lm.MESH_POINTS].astype(np.float32)
                        followed.append(found)
    return tracks


def follow_face(frames: Iterable[Array]) -> Array:
    """MediaPipe's own meshes [T, 468, 3] for a video that one face fills; NaN where it sees none."""
    with lm.follow_landmarks() as find:
        found = [find(frame) for frame in frames]
    return np.array(
        [np.full((lm.MESH_POINTS, 3), np.nan) if each is None else each[: lm.MESH_POINTS] for each in found]
    )


def _follow(find: Callable[[Array], Array | None], frame: Array, last: Array) -> Array | None:
    centre, side = extent(last)
    window, corner, zoom = cut_square(frame, centre, 2 * side, WINDOW)
    mesh = find(window)
    if mesh is None or np.abs(extent(mesh / zoom + corner)[0] - centre).max() > JUMP * side:
        mesh = find(window)
    return None if mesh is None else (mesh[: lm.MESH_POINTS] / zoom + corner).astype(np.float32)


def _nearest(tracks: list[Track], mesh: Array) -> Track | None:
    """The track whose face was last seen about where this one is, and about as large."""
    centre, side = extent(mesh)
    for track in tracks:
        other, other_side = extent(track.last)
        if np.linalg.norm(other - centre) < 0.6 * side and 0.6 < other_side / side < 1.6:
            return track
    return None
