"""A head's clean views, and the regions of each."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from faceshell.avatar.pixels import to_tensor
from faceshell.avatar.recipe import Angles, Recipe
from faceshell.avatar.tolerance import Tolerance
from faceshell.devices import device
from faceshell.errors import FaceShellError
from faceshell.face import landmarks as lm
from faceshell.face.expressions import TRAINED, Expression, playable
from faceshell.face.head import HELD_OUT, Avatar
from faceshell.face.masks import blur, feature_mask, hull_mask
from faceshell.media import Array
from faceshell.splats.camera import Camera
from faceshell.splats.raster import rasterize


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

    @classmethod
    def of(cls, avatar: Avatar, angles: Angles, expression: Expression | None = None) -> Self | None:
        """None if no face shows from there."""
        camera, expression = avatar.frame.camera(*angles), expression or {}
        clean = rasterize(avatar.posed(expression).gaussians, camera)
        image = clean.image()
        mesh = lm.find_landmarks(image)
        if mesh is None:
            return None
        face = hull_mask(mesh, camera.size)
        maps = {
            "color": clean.color.transpose(2, 0, 1),
            "light": clean.light,
            "face": face,
            "areas": np.array([face.sum(), max(((clean.light < 0.5) & ~face).sum(), 1)]),
            "features": blur(feature_mask(mesh, camera.size), 2),
        }
        tensors = {
            name: torch.from_numpy(np.ascontiguousarray(each, np.float32)).to(device()) for name, each in maps.items()
        }
        return cls(angles, expression, camera, image, mesh, clean.visibility.astype(np.float32), **tensors)

    @functools.cached_property
    def tolerance(self) -> Tolerance:
        return Tolerance.of(self.image, self.light.cpu().numpy(), self.mesh)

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


def on_features(means: Array, views: Sequence[View]) -> Tensor:  # [M, 3] -> [M]
    """1 for the Gaussians whose centres fall on the eyes, nose or lips in any view."""
    flagged = np.zeros(len(means), bool)
    for view in views:
        camera, mask = view.camera, view.features.cpu().numpy() > 0.5
        pixels = np.floor(camera.project(means)).astype(int)
        inside = ((pixels >= 0) & (pixels < camera.size)).all(1) & ((means - camera.position) @ camera.rotation[2] > 0)
        flagged[inside] |= mask[pixels[inside, 1], pixels[inside, 0]]
    return torch.tensor(flagged, dtype=torch.float32, device=device())


def view_title(angles: Angles) -> str:
    turn, rise = angles
    side = f"{abs(turn):g}° {'right' if turn > 0 else 'left'}" if turn else ""
    height = f"{abs(rise):g}° {'up' if rise > 0 else 'down'}" if rise else ""
    return ("Held out: " if angles == HELD_OUT else "") + (", ".join(filter(None, (side, height))) or "Front")
