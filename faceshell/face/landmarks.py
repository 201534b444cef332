"""MediaPipe's face mesh and person segmentation."""

import contextlib
import functools
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from faceshell.media import Array

# Indices into the 478-point mesh. Left and right are as the picture shows them.
FOREHEAD, CHIN, NOSE_TIP, LEFT_CHEEK, RIGHT_CHEEK = 10, 152, 1, 234, 454
LEFT_IRIS, RIGHT_IRIS, LEFT_MOUTH, RIGHT_MOUTH = 468, 473, 61, 291
LEFT_EYE_CORNER, RIGHT_EYE_CORNER = 33, 263
MESH_POINTS = 468  # the rest are the irises

_lock = threading.Lock()  # a MediaPipe graph takes one picture at a time


def find_landmarks(image: Array) -> Array | None:
    """The mesh [478, 3] of a face that fills much of an 8-bit RGB image: pixels, with z growing away."""
    return _mesh_of(_graph("mesh"), image)


@contextlib.contextmanager
def follow_landmarks() -> Iterator[Callable[[Array], Array | None]]:
    """Like `find_landmarks`, for the frames of one face in order. Each starts from the last, which is steadier."""
    graph = _graph.__wrapped__("video")
    try:
        yield functools.partial(_mesh_of, graph)
    finally:
        graph.close()


def find_faces(photo: Array, zooms: Sequence[int] = (1, 2, 4)) -> Iterator[Array]:
    """Meshes of the faces in a photo, large ones first. One face may come several times."""
    for zoom in zooms:
        for x, y, side in sorted(face_boxes(photo, zoom), key=lambda box: -box[2]):
            left, top = max(round(x - side), 0), max(round(y - side), 0)
            mesh = find_landmarks(photo[top : round(y + side), left : round(x + side)])
            if mesh is not None:
                yield mesh + np.array([left, top, 0])
    if (mesh := find_landmarks(photo)) is not None:  # a close-up, too large for the detector of distant faces
        yield mesh


def find_largest_face(photo: Array) -> Array | None:
    """The mesh of the largest face in a photo, however little of the photo it fills."""
    return next(find_faces(photo), None)


def segment_person(image: Array) -> Array:
    """How surely [H, W] each pixel belongs to a person."""
    return _run(_graph("person"), image).segmentation_mask.copy()


def face_boxes(photo: Array, zoom: int = 1) -> Iterator[tuple[float, float, float]]:
    """The centre and side of each face, from half-overlapping tiles `zoom` times smaller than the photo."""
    height, width, _ = photo.shape
    tile = -(-max(height, width) // zoom)
    stride = -(-tile // 2)
    for top in range(0, max(height - stride, 1), stride):
        for left in range(0, max(width - stride, 1), stride):
            part = photo[top : top + tile, left : left + tile]
            rows, columns, _ = part.shape
            for found in _run(_graph("boxes"), part).detections or []:
                box = found.location_data.relative_bounding_box
                x, y = (box.xmin + box.width / 2) * columns, (box.ymin + box.height / 2) * rows
                yield left + x, top + y, box.width * columns


def _mesh_of(graph: Any, image: Array) -> Array | None:
    faces = _run(graph, image).multi_face_landmarks
    if not faces:
        return None
    height, width, _ = image.shape
    return np.array([(point.x, point.y, point.z) for point in faces[0].landmark]) * (width, height, width)


def _run(graph: Any, image: Array) -> Any:
    with _lock, warnings.catch_warnings(action="ignore"), _native_log_muted():
        return graph.process(np.ascontiguousarray(image))


@functools.cache
def _graph(name: str) -> Any:
    with _lock, warnings.catch_warnings(action="ignore"), _native_log_muted():
        from mediapipe import solutions

        if name == "boxes":
            graph = solutions.face_detection.FaceDetection(model_selection=1)
        elif name == "person":
            graph = solutions.selfie_segmentation.SelfieSegmentation(model_selection=0)
        else:
            graph = solutions.face_mesh.FaceMesh(static_image_mode=name == "mesh", refine_landmarks=True)
        graph.process(np.zeros((8, 8, 3), np.uint8))  # it starts on threads of its own, which log until this returns
    return graph


@contextlib.contextmanager
def _native_log_muted() -> Iterator[None]:
    """MediaPipe's C++ writes notices straight to standard error, and has no switch for them."""
    saved = os.dup(2)
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
