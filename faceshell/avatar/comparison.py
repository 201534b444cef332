"""How far a protected avatar is from the clean one, in figures and pictures."""

import functools
from dataclasses import dataclass

import cv2
import numpy as np

from faceshell.avatar.metrics import Identity, Lpips, region_psnr
from faceshell.avatar.result import Protection
from faceshell.media import Array
from faceshell.media.images import to_bytes

AMPLIFICATION = 8
LPIPS_MAP_TOP = 0.5  # the distance at the bright end of the map's colours, alike for every run


@dataclass(frozen=True, eq=False)
class Comparison:
    """The held-out view before and after, drawn from the very Gaussians that are exported."""

    protection: Protection

    @property
    def before(self) -> Array:
        return self.protection.held_out.image

    @functools.cached_property
    def after(self) -> Array:
        return self.protection.held_out_image()

    @property
    def difference(self) -> Array:
        return to_bytes(0.5 + AMPLIFICATION * (self.after.astype(np.float32) - self.before) / 255)

    @property
    def lpips_map(self) -> Array:
        return cv2.applyColorMap(to_bytes(self._lpips[1] / LPIPS_MAP_TOP), cv2.COLORMAP_INFERNO)[..., ::-1].copy()

    @functools.cached_property
    def metrics(self) -> dict[str, float]:
        metrics = region_psnr(self.protection.held_out, self.after) | {"lpips": self._lpips[0]}
        identity = self.protection.identity
        return metrics | ({"identity": identity(self.after)} if isinstance(identity, Identity) else {})

    @property
    def pictures(self) -> dict[str, Array]:
        return {
            "Before": self.before,
            "After": self.after,
            f"Difference, amplified {AMPLIFICATION} times": self.difference,
            f"LPIPS map, dark 0 to bright {LPIPS_MAP_TOP}": self.lpips_map,
        }

    @functools.cached_property
    def _lpips(self) -> tuple[float, Array]:
        return Lpips(self.before, len(self.before))(self.after)
