"""Standard 3DGS PLY files, in and out."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from faceshell.errors import FaceShellError
from faceshell.media import Array, PathLike, existing_file, write_file
from faceshell.splats.gaussians import Gaussians

MAX_GAUSSIANS = 3_000_000
MAX_BYTES = 2**30
HEADER_BYTES = 2**16

POSITION = ["x", "y", "z"]
COLOR = ["f_dc_0", "f_dc_1", "f_dc_2"]
SCALE = ["scale_0", "scale_1", "scale_2"]
ROTATION = ["rot_0", "rot_1", "rot_2", "rot_3"]


def read_ply(path: PathLike) -> tuple[Gaussians, list[str]]:
    """Read the Gaussians of a PLY file, in its own coordinates, and its header's comments."""
    from trimesh.exchange.ply import load_ply

    file = existing_file(path)
    header = _read_header(file)
    names = re.findall(r"^property \w+ (\w+)", header, re.M)
    rest = _rest_names(sum(name.startswith("f_rest_") for name in names))
    count = _check_header(file, header, names, rest)
    try:
        with file.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            table = load_ply(stream, skip_materials=True)["metadata"]["_ply_raw"]["vertex"]["data"]

        def columns(wanted: list[str]) -> Array:
            return np.array([np.ravel(table[name]) for name in wanted], np.float32).reshape(len(wanted), count).T

        # f_rest holds all of red's coefficients, then green's, then blue's.
        higher = columns(rest).reshape(count, 3, len(rest) // 3).transpose(0, 2, 1)
        sh = np.concatenate([columns(COLOR)[:, None], higher], axis=1)
        gaussians = Gaussians(columns(POSITION), columns(ROTATION), columns(SCALE), columns(["opacity"])[:, 0], sh)
    except (ValueError, LookupError, TypeError) as error:
        raise _damaged(file) from error
    return gaussians, re.findall(r"^comment (.*?)\r?$", header, re.M)


def write_ply(path: PathLike, gaussians: Gaussians, comments: Sequence[str] = ()) -> Path:
    """Write the binary layout of the reference 3DGS trainer, which every viewer reads."""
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
    return write_file(path, "\n".join(header).encode(), table.astype("<f4", copy=False).tobytes())


def _rest_names(count: int) -> list[str]:
    return [f"f_rest_{index}" for index in range(count)]


def _damaged(file: Path) -> FaceShellError:
    return FaceShellError(f"{file.name} is cut off or damaged; export or download it again.")


def _read_header(file: Path) -> str:
    with file.open("rb") as stream:
        start = stream.read(HEADER_BYTES).decode("latin-1")
    if not start.startswith("ply"):
        raise FaceShellError(
            f"{file.name} is not a Gaussian splat PLY; give a 3DGS .ply file, or a JPEG or PNG portrait."
        )
    header, ended, _ = start.partition("end_header")
    if not ended:
        raise _damaged(file)
    return header


def _check_header(file: Path, header: str, names: list[str], rest: list[str]) -> int:
    """Refuse what is not a splat of a sane size before memory is spent, and return the row count."""
    counts = {name: int(count) for name, count in re.findall(r"^element (\w+) (\d{1,18})", header, re.M)}
    if "packed_position" in names:
        raise FaceShellError(f"{file.name} is a compressed PLY; export it as a standard, uncompressed 3DGS PLY.")
    missing = [name for name in (*POSITION, *COLOR, "opacity", *SCALE, *ROTATION, *rest) if name not in names]
    if "scale_0" in missing:
        kind = "a mesh" if counts.get("face") else "a point cloud"
        raise FaceShellError(f"{file.name} is {kind}, not a Gaussian splat; give a 3DGS .ply file or a photo.")
    if missing:
        raise FaceShellError(f"{file.name} has no {missing[0]} property; export it as a standard 3DGS PLY.")
    if len(rest) not in (0, 9, 24, 45):
        raise FaceShellError(f"{file.name} has {len(rest)} f_rest properties; export it at SH degree 0 to 3.")
    count = counts.get("vertex", 0)
    if count == 0:
        raise FaceShellError(f"{file.name} holds no Gaussians; export the avatar again.")
    if count > MAX_GAUSSIANS or file.stat().st_size > MAX_BYTES:
        raise FaceShellError(
            f"{file.name} is over the limit of {MAX_GAUSSIANS:,} Gaussians or 1 GB; crop it to the head first."
        )
    return count
