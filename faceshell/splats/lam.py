"""LAM's animated avatars: a zip in which each Gaussian rides on one vertex of a rigged mesh."""

import io
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import IO

import numpy as np

from faceshell.errors import FaceShellError
from faceshell.media import Array
from faceshell.splats.gaussians import Gaussians, color_to_sh
from faceshell.splats.gltf import read_blendshapes
from faceshell.splats.ply import COLOR, read_header, read_ply, read_rows

OFFSETS, SKIN = "offset.ply", "skin.glb"
LONGEST_OFFSET = 0.25  # metres


@dataclass(frozen=True, eq=False)
class Rig:
    archive: bytes
    member: str  # the path of offset.ply in it
    rest: Gaussians  # as they were read
    shapes: dict[str, Array]  # by ARKit name, how far [N, 3] each Gaussian moves

    def pose(self, gaussians: Gaussians, weights: Mapping[str, float]) -> Gaussians:
        """As in LAM's viewers, a blendshape moves the Gaussians without turning them."""
        if unknown := set(weights) - set(self.shapes):
            raise FaceShellError(f"The rig has no blendshape {min(unknown)!r}; choose from {', '.join(self.shapes)}.")
        if not all(0 <= each <= 1 for each in weights.values()):
            raise FaceShellError("A blendshape's weight is out of range; give 0 to 1.")
        return replace(
            gaussians, means=gaussians.means + sum(each * self.shapes[name] for name, each in weights.items())
        )

    def encode(self, gaussians: Gaussians, comments: Sequence[str]) -> bytes:
        """The same zip, with these Gaussians' colours. The comments become the archive's."""
        if not np.array_equal(gaussians.means, self.rest.means):
            raise FaceShellError("A LAM zip holds one Gaussian for each vertex; recolour the head, or write a .ply.")
        source, result = zipfile.ZipFile(io.BytesIO(self.archive)), io.BytesIO()
        content = source.read(self.member)
        header = read_header(io.BytesIO(content))
        rows, start = read_rows(io.BytesIO(content), header).copy(), header.size
        changed = gaussians.sh[:, 0] != self.rest.sh[:, 0]
        for name, colors, where in zip(COLOR, gaussians.colors.clip(0, 1).T, changed.T, strict=True):
            rows[name][where] = colors[where]
        recolored = content[:start] + rows.tobytes() + content[start + rows.nbytes :]
        with zipfile.ZipFile(result, "w") as archive:
            archive.comment = "\n".join(comments).encode()
            for each in source.infolist():
                archive.writestr(each, recolored if each.filename == self.member else source.read(each))
        return result.getvalue()


def read_lam(stream: IO[bytes], name: str) -> Rig:
    archive = zipfile.ZipFile(stream)
    members = [path for path in map(PurePosixPath, archive.namelist()) if path.name == OFFSETS]
    if len(members) > 1:
        raise FaceShellError(f"{name} holds {len(members)} LAM avatars; zip one of them alone.")
    if not members:
        raise FaceShellError(
            f"{name} is a zip, but neither a LAM avatar nor a SOG; unpack it and give the splat inside."
        )
    member, skin = str(members[0]), str(members[0].with_name(SKIN))
    if skin not in archive.namelist():
        raise FaceShellError(f"{name} holds a LAM {OFFSETS} without its rig, {SKIN}; give the zip as LAM exported it.")
    if archive.testzip():  # every member is copied at the end, when a fault would cost the whole run
        raise ValueError("a member is damaged")
    content = archive.read(member)
    header = read_header(io.BytesIO(content))
    if (
        header.format == "ascii"
        or next(iter(header.counts), None) != "vertex"
        or COLOR[0] not in header.properties["vertex"]
    ):
        raise ValueError("LAM writes binary vertices with f_dc")
    offsets = read_ply(io.BytesIO(content), name)
    vertices, shapes = read_blendshapes(archive.read(skin), name)
    if len(vertices) != len(offsets):
        raise FaceShellError(
            f"{name} has {len(offsets):,} Gaussians for a rig of {len(vertices):,} vertices; export it from LAM again."
        )
    placed = replace(offsets, means=vertices + offsets.means, sh=color_to_sh(offsets.sh[:, :1]))
    stream.seek(0)
    return Rig(stream.read(), member, placed.repaired(), shapes)


def are_offsets(gaussians: Gaussians) -> bool:
    """Whether these come from an offset.ply: huddled at the origin, with RGB where harmonics belong."""
    rgb = gaussians.sh.shape[1] == 1 and 0 <= gaussians.sh.min() < gaussians.sh.max() <= 1
    distances = np.abs(gaussians.means).max(1) if rgb else np.array([np.inf])
    return len(gaussians) > 1000 and 4 * np.median(distances) < distances.max() < LONGEST_OFFSET
