"""A head's clean views, and where in each a change would be noticed."""

import itertools
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
import torch
from torch import Tensor

from faceshell.avatar.encoders import to_tensor
from faceshell.avatar.recipe import Angles, Recipe
from faceshell.devices import device
from faceshell.errors import FaceShellError
from faceshell.face import landmarks as lm
from faceshell.face.expressions import TRAINED, Expression, playable
from faceshell.face.head import HELD_OUT, Avatar
from faceshell.face.masks import blur, feature_mask, hull_mask, skin_mask, texture
from faceshell.media import Array
from faceshell.splats.camera import Camera
from faceshell.splats.raster import rasterize

ROUGH = 0.015  # the texture, in lightness from 0 to 1, at which a surface begins to hide a change


@dataclass(frozen=True, eq=False)
class View:
    angles: Angles
    expression: Expression  # empty for the neutral face
    camera: Camera
    image: Array  # [H, W, 3] 8-bit, on white
    mesh: Array  # [478, 3]
    visibility: Array  # [N] pixels of each Gaussian
    color: Tensor  # [3, H, W] over black
    light: Tensor  # [H, W]
    face: Tensor  # [H, W] 1 inside the landmarks' hull
    areas: Tensor  # [2] pixels of face, and of the rest of the person
    features: Tensor  # [H, W] eyes, nose and mouth
    smoothness: Tensor  # [H, W] how plainly a fine line shows; about 1 on a cheek, and low in hair
    gloom: Tensor  # [H, W] 1 where it is light, up to 3 where it is black
    tolerance: Tensor  # [H, W] how much change a spot hides; about 1 on a cheek

    @classmethod
    def of(cls, avatar: Avatar, angles: Angles, expression: Expression | None = None) -> Self | None:
        """None if no face shows from there."""
        camera, expression = avatar.frame.camera(*angles), expression or {}
        clean = rasterize(avatar.posed(expression).gaussians, camera)
        image = clean.image()
        mesh = lm.find_landmarks(image)
        if mesh is None:
            return None
        lab = cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
        face, skin, rough = (hull_mask(mesh, camera.size), skin_mask(lab, mesh), texture(lab[..., 0] / 100) / ROUGH)
        # One step of grey shows more on dark skin than on light.
        dimness = (50 / np.median(lab[face, 0]).clip(1)).clip(1, 1.25)
        maps = {
            "color": clean.color.transpose(2, 0, 1),
            "light": clean.light,
            "face": face,
            "areas": np.array([face.sum(), max(((clean.light < 0.5) & ~face).sum(), 1)]),
            "features": blur(feature_mask(mesh, camera.size), 2),
            "smoothness": np.maximum(dimness * skin * np.maximum(1 / (1 + rough**2), 0.5), 0.08),
            "gloom": 1 + 2 * (1 - lab[..., 0] / 40).clip(min=0),
            "tolerance": 0.8 * (2.3 - 1.3 * skin) * (1 + rough.clip(max=1.5)) / dimness,
        }
        tensors = {
            name: torch.from_numpy(np.ascontiguousarray(each, np.float32)).to(device()) for name, each in maps.items()
        }
        return cls(angles, expression, camera, image, mesh, clean.visibility.astype(np.float32), **tensors)

    def draw(self, avatar: Avatar) -> Array:
        """Another version of the head, as `image` shows the clean one."""
        return rasterize(avatar.posed(self.expression).gaussians, self.camera).image()

    def clean(self, background: float = 1.0) -> Tensor:  # [3, H, W]
        return self.color + background * self.light

    def errors(self, change: Tensor) -> Tensor:  # [3, H, W] -> [2]
        """Mean squared change on the face, and on the rest, to which any beyond the outline is charged too."""
        squares = change.square().mean(0)
        on_face = (squares * self.face).sum()
        return torch.stack([on_face, (squares.sum() - on_face).clamp(min=0)]) / self.areas

    def errors_of(self, image: Array) -> Tensor:  # [2]
        return self.errors(to_tensor(image) - to_tensor(self.image))


def training_views(avatar: Avatar, recipe: Recipe) -> list[View]:
    """Those of the recipe's views that show the face, then a rig's expressions, and last the held-out one."""
    held_out = View.of(avatar, HELD_OUT)
    cameras = recipe.views + recipe.wide_views
    poses = [
        *zip(cameras, itertools.repeat({})),
        *zip(itertools.cycle(cameras), playable(TRAINED, avatar.rig).values()),
    ]
    views = [view for pose in poses if (view := View.of(avatar, *pose))]
    if held_out is None or not views:
        raise FaceShellError("The face cannot be found from 15° to the side and above; use a more complete head.")
    return [*views, held_out]


def view_title(angles: Angles) -> str:
    turn, rise = angles
    side = f"{abs(turn):g}° {'right' if turn > 0 else 'left'}" if turn else ""
    height = f"{abs(rise):g}° {'up' if rise > 0 else 'down'}" if rise else ""
    return ("Held out: " if angles == HELD_OUT else "") + (", ".join(filter(None, (side, height))) or "Front")
