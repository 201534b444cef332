"""Reading and writing images, and writing any file safely. Sound and video have modules of their own."""

import contextlib
import io
import os
import secrets
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps
from pillow_heif import register_heif_opener

from faceshell.errors import FaceShellError

Array = NDArray[Any]
PathLike = str | os.PathLike[str]

IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF")  # not EPS: it runs a program
MAX_PIXELS = 50_000_000

register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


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


def is_image(path: Path) -> bool:
    return Image.registered_extensions().get(path.suffix.lower()) in IMAGE_FORMATS


def read_image(path: PathLike) -> Array:
    """Decode a photo to upright 8-bit sRGB [H, W, 3], with any transparency over white."""
    file = existing_file(path)
    too_large = FaceShellError(f"{file.name} has over {MAX_PIXELS // 10**6} megapixels; scale it down first.")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file, formats=IMAGE_FORMATS) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise too_large
            image = ImageOps.exif_transpose(opened)
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, EOFError, RuntimeError, SyntaxError, ValueError) as error:
        raise FaceShellError(
            f"{file.name} is not a readable image, or is cut off; save it again as JPEG or PNG."
        ) from error
    profile = image.info.get("icc_profile")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey instead of scaling it
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    if image.mode not in ("RGB", "CMYK", "L"):
        image = image.convert("L" if image.mode == "LA" else "RGB")
    if profile:
        with contextlib.suppress(ImageCms.PyCMSError):  # viewers ignore a broken profile too
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    image = image.convert("RGB")
    return np.array(Image.composite(image, Image.new("RGB", image.size, "white"), alpha) if alpha else image)


def to_bytes(image: Array) -> Array:
    """Round an image in 0..1 to 8 bits."""
    return (image.clip(0, 1) * 255 + 0.5).astype(np.uint8)


def encode_image(image: Array, kind: str = "PNG", **options: int) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, kind, **options)
    return buffer.getvalue()


def as_jpeg(image: Array, quality: int) -> Array:
    return np.array(Image.open(io.BytesIO(encode_image(image, "JPEG", quality=quality))))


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
