"""Filming an avatar as its own rig mouths some sounds, so that a head learns its motion as it does a speaker's."""

from dataclasses import replace

import numpy as np

from faceshell.face.expressions import Expression, playable
from faceshell.face.head import Avatar
from faceshell.media import Array
from faceshell.splats.raster import rasterize
from faceshell.talking.head import SIZE
from faceshell.talking.tracking import follow_face

CLOSE_UP_FOV = 36.0  # degrees
VISEMES: dict[str, Expression] = {
    "m": {"mouthPress": 0.6},
    "s": {"jawOpen": 0.08, "mouthStretch": 0.4, "mouthSmile": 0.2},
    "ee": {"jawOpen": 0.2, "mouthSmile": 0.4, "mouthLowerDown": 0.3},
    "eh": {"jawOpen": 0.4, "mouthStretch": 0.3, "mouthUpperUp": 0.3},
    "ah": {"jawOpen": 0.7, "mouthLowerDown": 0.3},
    "oh": {"jawOpen": 0.45, "mouthFunnel": 0.6},
    "oo": {"jawOpen": 0.12, "mouthPucker": 0.7},
}
SHARES = (0.5, 1.0)  # of each viseme


def close_up(avatar: Avatar) -> Array:
    return rasterize(avatar.gaussians, replace(avatar.frame.camera(size=SIZE), fov=CLOSE_UP_FOV)).image()


def rehearse(avatar: Avatar) -> tuple[Array, Array] | None:
    """Pictures and their meshes, the neutral face first. None if there is no rig, or it has no jaw."""
    if avatar.rig is None or "jawOpen" not in avatar.rig.shapes:
        return None
    visemes = playable(VISEMES, avatar.rig).values()
    poses = [{name: share * weight for name, weight in each.items()} for each in visemes for share in SHARES]
    pictures = np.stack([close_up(avatar.posed(pose)) for pose in [{}, *poses]])
    meshes = follow_face(list(pictures.repeat(3, 0)))[2::3]  # each look starts from the last, and fits the lips better
    return None if np.isnan(meshes).any() else (pictures, meshes)
