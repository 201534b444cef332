"""What may happen to a render before a model sees it. Whoever holds the file picks the camera too."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from faceshell.avatar.views import View
from faceshell.face.head import Avatar
from faceshell.face.masks import blur
from faceshell.media import Array
from faceshell.media.images import as_jpeg, to_bytes
from faceshell.splats.raster import rasterize

TIGHT = 1.2  # the side of a tight crop, in faces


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
    azimuth: float | None = None  # in place of the view's
    background: float = 1.0
    tight: bool = False  # cropped to the face

    def render(self, avatar: Avatar, view: View) -> Array:
        """What the 3D part of it gives."""
        camera = view.camera if self.azimuth is None else avatar.frame.camera(self.azimuth, view.angles[1])
        gaussians = replace(avatar.gaussians, log_scales=avatar.gaussians.log_scales + math.log(self.scale))
        return rasterize(gaussians, camera).image(self.background)

    def finish(self, image: Array, view: View) -> Array:
        """What the rest of it makes of that render."""
        if self.tight:
            low, high = view.mesh[:, :2].min(0), view.mesh[:, :2].max(0)
            middle, half = (low + high) / 2, TIGHT * (high - low).max() / 2
            left, top, right, bottom = np.clip([*(middle - half), *(middle + half)], 0, len(image)).tolist()
            image = np.array(Image.fromarray(image).resize((len(image), len(image)), box=(left, top, right, bottom)))
        return self.picture(image)


DISTORTIONS = {
    "35° left": Distortion(azimuth=-35),
    "35° right": Distortion(azimuth=35),
    "dark background": Distortion(background=0.1),
    "tight crop": Distortion(tight=True),
    "JPEG 15": Distortion(lambda image: as_jpeg(image, 15)),
    "196 px": Distortion(lambda image: np.array(Image.fromarray(image).resize((196, 196), Image.Resampling.BILINEAR))),
    "screen photo": Distortion(_screen_photo),
    "exposure": Distortion(_lit(2**0.5)),  # half a stop more
    "colour temperature": Distortion(_lit(1.15, 1, 0.8)),  # warmer
    "Gaussian scale": Distortion(scale=1.2),
}
