"""How far a protected avatar is from the clean one, in figures and pictures."""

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

    metrics: dict[str, float]
    before: Array
    after: Array
    difference: Array
    lpips_map: Array

    @property
    def pictures(self) -> dict[str, Array]:
        return {
            "Before": self.before,
            "After": self.after,
            f"Difference, amplified {AMPLIFICATION} times": self.difference,
            f"LPIPS map, dark 0 to bright {LPIPS_MAP_TOP}": self.lpips_map,
        }


def compare(protection: Protection) -> Comparison:
    view, after = protection.held_out, protection.held_out_image()
    distance, spatial = Lpips(view.image, view.camera.size)(after)
    metrics = region_psnr(view, after) | {"lpips": distance}
    if isinstance(protection.identity, Identity):
        metrics["identity"] = protection.identity(after)
    difference = to_bytes(0.5 + AMPLIFICATION * (after.astype(np.float32) - view.image) / 255)
    heat = cv2.applyColorMap(to_bytes(spatial / LPIPS_MAP_TOP), cv2.COLORMAP_INFERNO)[..., ::-1].copy()
    return Comparison(metrics, view.image, after, difference, heat)
