"""A model of what people notice: how much change each spot of a picture hides, and a change cut down to that."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
import torch
from torch import Tensor

from faceshell.avatar.pixels import blur
from faceshell.avatar.recipe import Recipe
from faceshell.devices import device
from faceshell.face import masks
from faceshell.media import Array

# RMS levels of 255, at the balanced strength and on a mid-grey.
ON_SKIN, OFF_SKIN = 1.4, 3.3  # of brightness, where the picture is smooth
AROUND_MOUTH, ON_FOREHEAD = 2.4, 1.5  # the most there, whatever the picture
PER_TEXTURE, PER_EDGE = 0.7, 0.9  # more for each level of the picture's own detail
HUE_ON_SKIN, HUE_OFF_SKIN, HUE_IN_EYES = 1.2, 2.2, 5.0
SHADING = 0.45  # what broad change in brightness counts for, since it passes for lighting
WARMTH = 0.25  # what a warmer tint in hair counts for, since it passes for a highlight
REACH = 2.5  # pixels over which a change is pooled


@dataclass(frozen=True, eq=False)
class Tolerance:
    face_share: float  # of the promise's RMS that may be used: the same levels change a dark face more
    brightness: Tensor  # [H, W] RMS, in 0..1
    forgone: Tensor  # [H, W] what the guards on the lips, chin and forehead take from that
    hue: Tensor  # [H, W]
    hair: Tensor  # [H, W] 1 where it is neither face nor skin

    @classmethod
    def of(cls, image: Array, light: Array, mesh: Array) -> Self:
        """For an 8-bit render on white, of which `light` [H, W] is the background's share."""
        size, grey = len(image), image.mean(-1, dtype=np.float32)
        skin = masks.skin_mask(cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_RGB2Lab), mesh)
        face_grey = float(np.median(grey[face := masks.hull_mask(mesh, size)]))
        inside = masks.blur(light < 0.5, 2) > 0.95  # the outline is no detail: another background would lack it
        edges = masks.blur(np.abs(grey - masks.blur(grey, 2)) * inside, 1.5).clip(max=10)
        rough = (255 * masks.texture(grey / 255)).clip(max=5)
        lightness = (masks.blur(grey, 4) / 140).clip(0.25, 1.2) ** 0.4  # one level shows more in the dark
        brightness = lightness * (OFF_SKIN + skin * (ON_SKIN - OFF_SKIN)) + PER_TEXTURE * rough + PER_EDGE * edges
        # Edges would hide lines, but on lips they read as teeth, on a chin as a beard, and on a forehead as writing.
        smooth = (2 - rough / 2).clip(0, 1)
        forehead = masks.blur(masks.forehead_mask(mesh, size), 3) * np.maximum(skin, smooth * (grey > 0.6 * face_grey))
        mouth = masks.blur(np.maximum(masks.beard_mask(mesh, size) * smooth, masks.lip_mask(mesh, size)), 1.5)
        guarded = brightness + mouth * (lightness * AROUND_MOUTH - brightness).clip(max=0)
        guarded += forehead * (lightness * ON_FOREHEAD - guarded).clip(max=0)
        skin = np.maximum(skin, forehead)
        hue = lightness * (HUE_OFF_SKIN + skin * (HUE_ON_SKIN - HUE_OFF_SKIN))
        hue += HUE_IN_EYES * masks.blur(masks.eye_mask(mesh, size), 1.5)
        maps = (guarded / 255, (brightness - guarded) / 255, hue / 255, (1 - skin) * ~face)
        share = float(np.clip(face_grey / 110, 0.5, 1) ** 0.4)
        return cls(share, *(torch.tensor(each, dtype=torch.float32, device=device()) for each in maps))

    def weighed(self, change: Tensor) -> Tensor:  # [3, H, W]
        """Larger where more is hidden."""
        grey = change.mean(0)
        return grey * self.brightness + (change - grey) * self.hue

    def hidden(self, change: Tensor, scale: float, recipe: Recipe) -> Tensor:  # [3, H, W]
        """The change, scaled down in each spot where it is over `scale` times the tolerance."""
        grey = change.mean(0)
        tint, lines = change - grey, grey - (1 - SHADING) * blur(grey, 3)
        warm = (tint[0] - tint[2]).clamp(min=0) / 2 * (1 - WARMTH) * self.hair
        noticed = ((tint[0] - warm).square() + tint[1].square() + (tint[2] + warm).square()) / 3

        def kept(squares: Tensor, limit: Tensor) -> Tensor:
            return blur(squares / (scale * limit).square(), REACH).clamp(min=1).rsqrt()

        brightness = self.brightness + max(1 - recipe.landmark_weight, 0) * self.forgone
        grey = grey - lines * (1 - kept((recipe.skin_weight * lines).square(), brightness))
        return grey + tint * kept(recipe.chroma_weight**2 * noticed, self.hue)
