"""Reading and encoding pictures."""

import contextlib
import io
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps
from pillow_heif import register_heif_opener

from faceshell.errors import FaceShellError
from faceshell.media import Array, PathLike
from faceshell.media.files import existing_file

IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF")  # not EPS: it runs a program
MAX_PIXELS = 50_000_000

register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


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
