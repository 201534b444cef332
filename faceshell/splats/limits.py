"""How large a splat file may be, and the refusals that its readers share."""

import contextlib
import struct
import zipfile
import zlib
from collections.abc import Iterator

from faceshell.errors import FaceShellError

MAX_GAUSSIANS = 3_000_000
MAX_BYTES = 2**30  # unpacked


def check_count(name: str, count: int) -> None:
    if count <= 0:
        raise FaceShellError(f"{name} holds no Gaussians; export the avatar again.")
    if count > MAX_GAUSSIANS:
        raise FaceShellError(f"{name} is over the limit of {MAX_GAUSSIANS:,} Gaussians; crop it to the head first.")


def check_bytes(name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise FaceShellError(f"{name} is over the limit of 1 GB unpacked; crop it to the head first.")


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    """Whatever trips a parser inside the block is reported as damage to the file."""
    parsing = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, struct.error)
    unpacking = (EOFError, OSError, RuntimeError, zlib.error, zipfile.BadZipFile)
    try:
        yield
    except (*parsing, *unpacking) as error:
        raise FaceShellError(f"{name} is cut off or damaged; export or download it again.") from error
