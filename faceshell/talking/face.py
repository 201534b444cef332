"""The part of a head that speaks: Gaussians over the lower face and inside the mouth, and how they deform."""

from dataclasses import dataclass, fields, replace
from typing import ClassVar, Self

import torch
from torch import Tensor

from faceshell.face.landmarks import MESH_POINTS
from faceshell.splats.moving import draw_round
from faceshell.talking.mouth import SHAPES, SPREAD

CUES = len(SHAPES) + 3  # what colours depend on: the shapes, how nearly the lips touch, and the head's turn and nod
TOUCHING = 0.03  # eye spans of opening over which the lips' shadow fades


@dataclass(frozen=True, eq=False)
class Shots:
    """How the face sits in some frames."""

    poses: Tensor  # [frames, 2, 4] affine maps from face space to pixels
    exposures: Tensor  # [frames, 3] gains on red, green and blue
    shapes: Tensor  # [frames, 4] of the mouth that was filmed

    SIZES: ClassVar = {"poses": ("frames", 2, 4), "exposures": ("frames", 3), "shapes": ("frames", len(SHAPES))}

    def __len__(self) -> int:
        return len(self.poses)

    def __getitem__(self, rows: Tensor | slice | list[int]) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def cropped(self, corners: Tensor) -> Self:
        """For pictures cut out with these top left corners [frames, 2]."""
        return replace(self, poses=self.poses - torch.nn.functional.pad(corners[..., None].float(), (3, 0)))

    @property
    def scales(self) -> Tensor:  # [frames] pixels in an eye span
        return self.poses[:, :, :3].square().sum((1, 2)).div(2).sqrt()

    def project(self, points: Tensor) -> Tensor:  # [frames, N, 3] -> [frames, N, 2]
        return points @ self.poses[:, :, :3].mT + self.poses[:, None, :, 3]


@dataclass(frozen=True, eq=False)
class Face:
    """In face space, with the mouth at rest. The Gaussians are round, and listed nearest first."""

    means: Tensor
    motion: Tensor  # for a unit of each shape
    sigmas: Tensor
    opacities: Tensor
    colors: Tensor
    tints: Tensor  # for a unit of each cue
    usual_cues: Tensor  # at which the tints vanish
    mesh: Tensor
    mesh_motion: Tensor
    limits: Tensor  # the least and the most of each shape that it can make

    SIZES: ClassVar = {
        "means": ("gaussians", 3),
        "motion": (len(SHAPES), "gaussians", 3),
        "sigmas": ("gaussians",),
        "opacities": ("gaussians",),
        "colors": ("gaussians", 3),
        "tints": (CUES, "gaussians", 3),
        "usual_cues": (CUES,),
        "mesh": (MESH_POINTS, 3),
        "mesh_motion": (len(SHAPES), MESH_POINTS, 3),
        "limits": (2, len(SHAPES)),
    }

    def draw(self, shapes: Tensor, shots: Shots, backgrounds: Tensor) -> Tensor:
        """Mouth shapes [frames, 4] over backgrounds [frames, H, W, 3] in 0..1, differentiably."""
        shapes = self._within_limits(shapes)
        centres = shots.project(self.means + torch.tensordot(shapes, self.motion, 1))
        colors = self.colors + torch.tensordot(cues(shapes, shots) - self.usual_cues, self.tints, 1)
        sigmas = shots.scales[:, None] * self.sigmas
        return draw_round(centres, sigmas, colors * shots.exposures[:, None], self.opacities, backgrounds)

    def landmarks(self, shapes: Tensor, shots: Shots, points: list[int] | slice = slice(None)) -> Tensor:
        """Where [frames, points, 2] `draw` puts the mesh, found without drawing."""
        moved = torch.tensordot(self._within_limits(shapes), self.mesh_motion[:, points], 1)
        return shots.project(self.mesh[points] + moved)

    def _within_limits(self, shapes: Tensor) -> Tensor:
        """Past an upper limit there is still a gradient, so that a mouth which is wide open can be shut."""
        return shapes.clamp(min=self.limits[0]) - (shapes - self.limits[1]).relu().detach()


def cues(shapes: Tensor, shots: Shots) -> Tensor:  # [frames, CUES], each spread by about 1
    turns = 6 * shots.poses[:, :, 2] / shots.scales[:, None]
    return torch.cat([shapes / shapes.new_tensor(SPREAD), 2 * torch.exp(-shapes[:, :1] / TOUCHING), turns], 1)
