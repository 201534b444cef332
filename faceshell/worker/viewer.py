"""A copy of an avatar posed for Gradio's splat viewer, whose camera cannot be set."""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from faceshell.face.head import Avatar
from faceshell.splats.gaussians import Gaussians

# The viewer takes Y as down and orbits the origin from 5 units away, starting half a radian round and up.
START_ANGLE = 0.5
FACE_HEIGHT = 0.72  # in its units: about 170 px on screen
MOST_GAUSSIANS = 400_000


def posed_for_viewer(avatar: Avatar) -> Gaussians:
    """Centred, scaled and turned towards the first camera. Higher harmonics go, as the viewer draws none."""
    frame, head = avatar.frame, avatar.gaussians
    if len(head) > MOST_GAUSSIANS:
        head = head[np.argpartition(-head.logits, MOST_GAUSSIANS)[:MOST_GAUSSIANS]]
    turn = Rotation.from_euler("xy", [math.pi - 0.7 * START_ANGLE, -0.7 * START_ANGLE]) * Rotation.from_matrix(
        frame.axes
    )
    scale = FACE_HEIGHT / frame.height
    quats = (turn * Rotation.from_quat(head.quats, scalar_first=True)).as_quat(scalar_first=True)
    means = turn.apply(head.means - frame.centre) * scale
    return Gaussians(means, quats, head.log_scales + math.log(scale), head.logits, head.sh[:, :1])
