"""3DGS PLY files, as trainers and editors write them."""

import io
import itertools
import re
import warnings
from collections.abc import Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from faceshell.errors import FaceShellError
from faceshell.media import Array
from faceshell.splats.gaussians import Gaussians, color_to_sh
from faceshell.splats.limits import MAX_BYTES, check_count

HEADER_BYTES = 2**16
DISC_THICKNESS = 1e-3  # of a 2DGS disc, as a share of its smaller radius

POSITION = ["x", "y", "z"]
COLOR, RGB = ["f_dc_0", "f_dc_1", "f_dc_2"], ["red", "green", "blue"]
SCALE = ["scale_0", "scale_1", "scale_2"]
ROTATION = ["rot_0", "rot_1", "rot_2", "rot_3"]
FULL_SCALE = {"u1": 255, "u2": 65535}  # of a colour, by its type
FORMATS: dict[str, Any] = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
OLD_TYPES = dict(zip(["char", "uchar", "short", "ushort", "int", "uint", "float", "double"], "bBhHiIfd", strict=True))


class Header(NamedTuple):
    size: int  # bytes
    format: str
    counts: dict[str, int]  # rows, by element
    properties: dict[str, dict[str, str]]  # by element and name, each one's type
    comments: list[str]

    @property
    def compressed(self) -> bool:
        return "packed_position" in self.properties.get("vertex", {})

    def row(self, element: str) -> np.dtype[Any]:
        types = self.properties[element].items()
        return np.dtype([(name, OLD_TYPES.get(kind, kind)) for name, kind in types]).newbyteorder(FORMATS[self.format])


def read_header(stream: IO[bytes]) -> Header:
    """Leaves the stream at its start."""
    start = stream.read(HEADER_BYTES).decode("latin-1")
    stream.seek(0)
    end = re.search(r"^end_header\s*?\n", start, re.M)
    if end is None:
        raise ValueError("the header does not end")
    text, counts, properties = start[: end.start()], {}, {}
    for element in re.split(r"^element\s+", text, flags=re.M)[1:]:
        name, count = element.split()[:2]
        found = re.findall(r"^property\s+(\S+).*\s(\S+)\s*$", element, re.M)
        counts[name], properties[name] = int(count), {each: kind for kind, each in found}
    comments = re.findall(r"^comment (.*?)\r?$", text, re.M)
    return Header(end.end(), re.findall(r"^format\s+(\w+)", text, re.M)[0], counts, properties, comments)


def read_rows(stream: IO[bytes], header: Header) -> Array:
    """The vertices as a structured array: for a binary file, of its very bytes. Whatever follows them is ignored."""
    row, count = header.row("vertex"), header.counts["vertex"]
    before = list(itertools.takewhile(lambda name: name != "vertex", header.counts))
    stream.seek(header.size)
    if header.format == "ascii":
        with warnings.catch_warnings(action="ignore"):
            skipped = sum(header.counts[name] for name in before)
            return np.loadtxt(stream, row, skiprows=skipped, max_rows=count, ndmin=1).reshape(count)
    stream.seek(sum(header.counts[name] * header.row(name).itemsize for name in before), io.SEEK_CUR)
    return np.frombuffer(stream.read(min(count * row.itemsize, MAX_BYTES)), row, count)


def read_ply(stream: IO[bytes], name: str) -> Gaussians:
    """Every row, in the file's own coordinates."""
    header = read_header(stream)
    types = header.properties.get("vertex", {})
    rest = _rest_names(sum(each.startswith("f_rest_") for each in types))
    color = RGB if COLOR[0] not in types and RGB[0] in types else COLOR
    _check(name, header, color + rest)
    table, count = read_rows(stream, header), header.counts["vertex"]

    def columns(wanted: list[str]) -> Array:
        values = np.empty((count, len(wanted)), np.float32)
        for start in range(0, count, 2**12):  # a block at a time stays in the cache
            rows = slice(start, start + 2**12)
            for at, each in enumerate(wanted):
                values[rows, at] = table[each][rows]
        return values

    # f_rest holds all of red's coefficients, then green's, then blue's.
    sh = columns(color + np.reshape(rest, (3, -1)).T.ravel().tolist()).reshape(count, -1, 3)
    if color is RGB:
        sh[:, 0] = color_to_sh(
            sh[:, 0] / FULL_SCALE.get(table.dtype[RGB[0]].str[1:], 255 if np.nanmax(sh[:, 0]) > 2 else 1)
        )
    scales = columns([each for each in SCALE if each in types])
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
    types = header.properties.get("vertex", {})
    missing = [each for each in (*POSITION, *colors, "opacity", *SCALE[:2], *ROTATION) if each not in types]
    if SCALE[0] in missing:
        kind = "a mesh" if header.counts.get("face") else "a point cloud"
        raise FaceShellError(f"{name} is {kind}, not a Gaussian splat; give a splat of a head, or a photo.")
    if missing:
        raise FaceShellError(f"{name} has no {missing[0]} property; export it as a standard 3DGS PLY.")
    if len(colors) not in (3, 12, 27, 48):
        raise FaceShellError(f"{name} has {len(colors) - 3} f_rest properties; export it at SH degree 0 to 3.")
    check_count(name, header.counts.get("vertex", 0))
