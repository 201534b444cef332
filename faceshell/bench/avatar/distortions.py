"""What may happen to a render before a model sees it. The paper names these; most of the amounts are ours."""

import io
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

from faceshell.face.masks import blur
from faceshell.media import Array, encode_image, to_bytes


def _screen_photo(image: Array) -> Array:
    """Blurred, flatter and brighter, with the screen's grid and the sensor's noise."""
    rows, columns = np.indices(image.shape[:2])
    grid = 1 - 0.06 * ((rows % 3 == 0) | (columns % 3 == 0))[..., None]
    noise = np.random.default_rng(0).normal(0, 4 / 255, image.shape)
    return to_bytes((0.85 * blur(image / 255, 0.8) + 0.08) * grid + noise)


def _lit(*gains: float) -> Callable[[Array], Array]:
    """Gains on linear light."""
    return lambda image: to_bytes(image / 255 * np.array(gains) ** (1 / 2.2))


class Distortion(NamedTuple):
    picture: Callable[[Array], Array] = np.asarray
    scale: float = 1.0  # of every Gaussian


DISTORTIONS = {
    "JPEG 15": Distortion(lambda image: np.array(Image.open(io.BytesIO(encode_image(image, "JPEG", quality=15))))),
    "196 px": Distortion(lambda image: np.array(Image.fromarray(image).resize((196, 196), Image.Resampling.BILINEAR))),
    "screen photo": Distortion(_screen_photo),
    "exposure": Distortion(_lit(2**0.5)),  # half a stop more
    "colour temperature": Distortion(_lit(1.15, 1, 0.8)),  # warmer
    "Gaussian scale": Distortion(scale=1.2),
}
