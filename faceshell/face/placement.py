"""What a user can say of where the head is, for a file in which it is not found unaided."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from faceshell.errors import FaceShellError
from faceshell.media import Array

AXES = {sign + name: float(sign + "1") * row for name, row in zip("xyz", np.eye(3), strict=True) for sign in "+-"}
Vector = str | Sequence[float]  # three numbers, "x,y,z", or for a direction an axis such as "-y"


@dataclass(frozen=True, kw_only=True)
class Placement:
    """In the file's own coordinates. Whatever is left out is searched for."""

    up: Vector | None = None
    front: Vector | None = None  # where the face looks
    centre: Vector | None = None  # the middle of the head
    face_height: float | None = None  # forehead to chin

    def __post_init__(self) -> None:
        if (self.up is None) != (self.front is None) or (self.centre is None) != (self.face_height is None):
            raise FaceShellError("That is half of a placement; give up with front, and centre with face height.")
        if self.face_height is not None and not 0 < self.face_height < np.inf:
            raise FaceShellError("That is no height for a face; give one above zero, in the file's units.")
        self.axes(), self.middle()

    def axes(self) -> Array | None:
        """Rows [3, 3]: right, up and front."""
        if self.up is None or self.front is None:
            return None
        up, front = _vector(self.up), _vector(self.front)
        right = np.cross(up, front)
        if not np.linalg.norm(right) > 0.1 * np.linalg.norm(up) * np.linalg.norm(front):
            raise FaceShellError("Up and front lie along one line; give two different directions.")
        axes = np.stack([right, up, np.cross(right, up)])
        return axes / np.linalg.norm(axes, axis=1, keepdims=True)

    def middle(self) -> Array | None:
        return None if self.centre is None else _vector(self.centre)


def _vector(given: Vector) -> Array:
    text = given.strip().lower() if isinstance(given, str) else ",".join(map(str, given))
    if (axis := AXES.get(text, AXES.get(f"+{text}"))) is not None:
        return axis
    try:
        return np.asarray_chkfinite(text.split(","), float).reshape(3)
    except ValueError:
        raise FaceShellError(
            f"{given!r} is not a vector; give three numbers as x,y,z, or an axis such as -y."
        ) from None
