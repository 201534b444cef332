"""Checking inputs and outputs, and writing a file whole or not at all."""

import contextlib
import os
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path

from faceshell.errors import FaceShellError
from faceshell.media import PathLike


def existing_file(path: PathLike) -> Path:
    """Return `path` if it is a readable file with something in it."""
    file = Path(path)
    if not file.is_file():
        raise FaceShellError(f"There is no file at {file}; check the path.")
    if not os.access(file, os.R_OK):
        raise FaceShellError(f"{file.name} cannot be read; check its permissions.")
    if file.stat().st_size == 0:
        raise FaceShellError(f"{file.name} is empty; export or download it again.")
    return file


def check_output(path: PathLike, *, suffix: str, inputs: Iterable[PathLike] = ()) -> Path:
    """Refuse, before any work is spent, an output that cannot be written or would replace an input."""
    file = Path(path)
    if file.is_dir():
        raise FaceShellError(f"{file} is a folder; name a {suffix} file to write.")
    if file.exists() and any(Path(source).exists() and file.samefile(source) for source in inputs):
        raise FaceShellError(f"{file.name} is also an input, which is never overwritten; choose another name.")
    if file.suffix.lower() != suffix:
        raise FaceShellError(f"{file.name} would be written as {suffix}; give it that extension.")
    folder = next(parent for parent in file.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise FaceShellError(f"{folder} is not a folder that can be written to; choose another place.")
    return file


@contextlib.contextmanager
def whole_or_nothing(path: PathLike) -> Iterator[Path]:
    """Give a file to write, which takes the place of `path` once the block has ended well."""
    file = Path(path)
    partial = file.with_name(f".{secrets.token_hex(8)}{file.suffix}")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.touch(exist_ok=False)
            yield partial
            with partial.open("rb+") as stream:
                os.fsync(stream.fileno())
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise FaceShellError(f"{file} could not be written ({error.strerror}); choose another place.") from error


def write_file(path: PathLike, *chunks: bytes) -> Path:
    with whole_or_nothing(path) as partial, partial.open("wb") as stream:
        stream.writelines(chunks)
    return Path(path)
