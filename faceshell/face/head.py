"""An avatar: Gaussians, and the frame of the head among them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from faceshell.errors import FaceShellError
from faceshell.face.frame import VIEW_SIZE, HeadFrame
from faceshell.face.landmarks import find_largest_face
from faceshell.face.placement import Placement
from faceshell.face.search import find_head
from faceshell.media import Array, PathLike
from faceshell.media.files import check_output, existing_file, write_file
from faceshell.media.images import is_image, read_image
from faceshell.splats import formats
from faceshell.splats.gaussians import Gaussians
from faceshell.splats.lam import Rig
from faceshell.splats.raster import rasterize

HELD_OUT = (15.0, 15.0)  # azimuth and elevation, in degrees, of the view that is never trained on
MAX_RENDER_SIZE = 4096  # pixels
FRAME_COMMENT = "view"


@dataclass(frozen=True, eq=False)
class Avatar:
    gaussians: Gaussians
    frame: HeadFrame
    source: Path | None = None  # the file that it came from, which `save` will not replace
    rig: Rig | None = None  # of a LAM zip

    def posed(self, expression: Mapping[str, float]) -> Self:
        """Pulling a face, given as weights from 0 to 1 of its rig's ARKit blendshapes."""
        if not expression:
            return self
        if self.rig is None:
            raise FaceShellError("This avatar has no rig, so its expression cannot change; give a LAM zip.")
        return replace(self, gaussians=self.rig.pose(self.gaussians, expression), rig=None)

    def stored_as(self, kind: str) -> Self:
        """As a file with that extension would give it back."""
        if kind in formats.EXACT:
            return self
        return replace(self, gaussians=formats.round_trip(self.gaussians, kind), rig=None)

    def render(self, *, azimuth: float = 0, elevation: float = 0, size: int = VIEW_SIZE) -> Array:
        """8-bit RGB [size, size, 3] on white, from so many degrees off the face's front."""
        if not np.isfinite([azimuth, elevation]).all() or not 16 <= size <= MAX_RENDER_SIZE:
            raise FaceShellError(
                f"That view cannot be drawn; give finite angles and a size of 16 to {MAX_RENDER_SIZE}."
            )
        return rasterize(self.gaussians, self.frame.camera(azimuth, elevation, size)).image()

    def save(self, path: PathLike) -> Path:
        """Write the format that the extension names.

        The frame goes into a comment, if there is room. Found afresh, it would move by a fraction of a pixel with any
        change of colour, and renders of a head before and after protection would not line up.
        """
        kind = check_avatar_output(path, [self.source] if self.source else [])
        comment = " ".join([FRAME_COMMENT, *map(repr, self.frame.to_numbers())])
        return write_file(path, formats.encode(formats.Splat(self.gaussians, [comment], self.rig), kind))


def check_avatar_output(path: PathLike, inputs: Sequence[PathLike]) -> str:
    """Refuse an output that cannot be written, and return the kind of file that it asks for."""
    check_output(path, suffix=Path(path).suffix.lower() or ".ply", inputs=inputs)
    return formats.kind_of(path)


def load_avatar(path: PathLike, **placement: Any) -> Avatar:
    """Read a splat or a LAM zip and find its face, or lift a portrait photo.

    `placement` takes the fields of `Placement`, for a splat whose face is not found unaided.
    """
    file, told = existing_file(path), Placement(**placement)
    if is_image(file):
        if told != Placement():
            raise FaceShellError(f"{file.name} is a photo, which needs no placement; leave that out.")
        return lift_photo(file)
    gaussians, comments, rig = formats.read_file(file)
    frame = find_head(gaussians, _stored_frame(comments), told)
    if frame is None:
        raise FaceShellError(
            f"No face was found in {file.name}; if the splat holds one, crop it to the head, or place the head by hand."
        )
    return Avatar(gaussians, frame, file.absolute(), rig)


def lift_photo(path: PathLike) -> Avatar:
    """Make a bust of the largest face in a photo: metres, +Y up, the face towards +Z."""
    from faceshell.face.lift import lift

    return Avatar(*lift(*read_portrait(path)), Path(path).absolute())


def read_portrait(path: PathLike) -> tuple[Array, Array]:
    """A photo, and the mesh of its largest face."""
    photo = read_image(path)
    mesh = find_largest_face(photo)
    if mesh is None:
        name = Path(path).name
        raise FaceShellError(f"No face was found in {name}; use a clear photo of a face seen from the front.")
    return photo, mesh


def _stored_frame(comments: Sequence[str]) -> HeadFrame | None:
    for name, *words in (comment.split(" ") for comment in comments):
        if name == FRAME_COMMENT and len(words) == 13:
            try:
                numbers = np.array(words, float)
            except ValueError:
                continue
            frame = HeadFrame.from_numbers(numbers)
            if np.isfinite(numbers).all() and frame.height > 0 and np.allclose(frame.axes @ frame.axes.T, np.eye(3)):
                return frame
    return None
