"""3DGS PLY files, as trainers and editors write them."""

import re
import warnings
from collections.abc import Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from faceshell.errors import FaceShellError
from faceshell.media import Array
from faceshell.splats.gaussians import Gaussians, color_to_sh
from faceshell.splats.limits import check_count

HEADER_BYTES = 2**16
DISC_THICKNESS = 1e-3  # of a 2DGS disc, as a share of its smaller radius

POSITION = ["x", "y", "z"]
COLOR, RGB = ["f_dc_0", "f_dc_1", "f_dc_2"], ["red", "green", "blue"]
SCALE = ["scale_0", "scale_1", "scale_2"]
ROTATION = ["rot_0", "rot_1", "rot_2", "rot_3"]
FULL_SCALE = {"uchar": 255, "uint8": 255, "ushort": 65535, "uint16": 65535}  # of a colour, by its type


class Header(NamedTuple):
    size: int  # bytes
    counts: dict[str, int]  # rows, by element
    types: dict[str, str]  # by property
    comments: list[str]

    @property
    def compressed(self) -> bool:
        return "packed_position" in self.types


def read_header(stream: IO[bytes]) -> Header:
    """Leaves the stream at its start."""
    start = stream.read(HEADER_BYTES).decode("latin-1")
    stream.seek(0)
    end = re.search(r"^end_header\s*?\n", start, re.M)
    if end is None:
        raise ValueError("the header does not end")
    text = start[: end.start()]
    return Header(
        end.end(),
        {name: int(count) for name, count in re.findall(r"^element +(\w+) +(\d+)", text, re.M)},
        {name: kind for kind, name in re.findall(r"^property +(\w+) +(\w+)", text, re.M)},
        re.findall(r"^comment (.*?)\r?$", text, re.M),
    )


def read_rows(stream: IO[bytes]) -> Any:
    """The vertices by property: for a binary file, a structured array of its very bytes."""
    from trimesh.exchange.ply import load_ply

    with warnings.catch_warnings(action="ignore"):
        return load_ply(stream, skip_materials=True)["metadata"]["_ply_raw"]["vertex"]["data"]


def read_ply(stream: IO[bytes], name: str) -> Gaussians:
    """Every row, in the file's own coordinates."""
    header = read_header(stream)
    rest = _rest_names(sum(each.startswith("f_rest_") for each in header.types))
    color = RGB if COLOR[0] not in header.types and RGB[0] in header.types else COLOR
    _check(name, header, color + rest)
    table, count = read_rows(stream), header.counts["vertex"]

    def columns(wanted: list[str]) -> Array:
        values = np.empty((count, len(wanted)), np.float32)
        for start in range(0, count, 2**12):  # a block at a time stays in the cache
            rows = slice(start, start + 2**12)
            for at, each in enumerate(wanted):
                values[rows, at] = table[each].reshape(count)[rows]
        return values

    # f_rest holds all of red's coefficients, then green's, then blue's.
    sh = columns(color + np.reshape(rest, (3, -1)).T.ravel().tolist()).reshape(count, -1, 3)
    if color is RGB:
        sh[:, 0] = color_to_sh(sh[:, 0] / FULL_SCALE.get(header.types[RGB[0]], 255 if np.nanmax(sh[:, 0]) > 2 else 1))
    scales = columns([each for each in SCALE if each in header.types])
    if scales.shape[1] == 2:
        scales = np.column_stack([scales, scales.min(1) + np.log(DISC_THICKNESS)])
    return Gaussians(columns(POSITION), columns(ROTATION), scales, columns(["opacity"])[:, 0], sh)


def encode_ply(gaussians: Gaussians, comments: Sequence[str] = ()) -> bytes:
    """The binary layout of the reference 3DGS trainer, which every viewer reads."""
    count, bands, _ = gaussians.sh.shape
    rest = _rest_names(3 * (bands - 1))
    names = [*POSITION, "nx", "ny", "nz", *COLOR, *rest, "opacity", *SCALE, *ROTATION]
    header = [
        "ply",
        "format binary_little_endian 1.0",
        *(f"comment {comment}" for comment in comments),
        f"element vertex {count}",
        *(f"property float {name}" for name in names),
        "end_header\n",
    ]
    table = np.column_stack(
        [
            gaussians.means,
            np.zeros_like(gaussians.means),
            gaussians.sh[:, 0],
            gaussians.sh[:, 1:].transpose(0, 2, 1).reshape(count, len(rest)),
            gaussians.logits,
            gaussians.log_scales,
            gaussians.quats,
        ]
    )
    return b"".join(["\n".join(header).encode(), np.ascontiguousarray(table, "<f4").data])


def _rest_names(count: int) -> list[str]:
    return [f"f_rest_{index}" for index in range(count)]


def _check(name: str, header: Header, colors: list[str]) -> None:
    """Refuse what is not a splat of a sane size, before memory is spent."""
    missing = [each for each in (*POSITION, *colors, "opacity", *SCALE[:2], *ROTATION) if each not in header.types]
    if SCALE[0] in missing:
        kind = "a mesh" if header.counts.get("face") else "a point cloud"
        raise FaceShellError(f"{name} is {kind}, not a Gaussian splat; give a splat of a head, or a photo.")
    if missing:
        raise FaceShellError(f"{name} has no {missing[0]} property; export it as a standard 3DGS PLY.")
    if len(colors) not in (3, 12, 27, 48):
        raise FaceShellError(f"{name} has {len(colors) - 3} f_rest properties; export it at SH degree 0 to 3.")
    check_count(name, header.counts.get("vertex", 0))
