"""Fitting a face's Gaussians to pictures of it."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from faceshell.data import DRIVERS
from faceshell.face.masks import BARE_SKIN
from faceshell.media import Array
from faceshell.talking.face import CUES, Face, Shots, cues
from faceshell.talking.head import BATCH, SIZE
from faceshell.talking.layout import anchor_motion, lay_out
from faceshell.talking.mouth import INNER_LIPS, SPREAD, fit_motion, measure_shapes, resting, to_face_space
from faceshell.talking.roster import RIG_FILE

GENERIC_LIMITS = ((0, -0.08, -0.05, -0.02), (0.22, 0.06, 0.05, 0.13))
JAW_PER_OPENING = 0.4
JITTER = 0.25  # pixels of a landmark's movement that smoothing may take away; more is real, or a cut
LEAST_STEPS, STEPS_PER_FRAME, MOST_STEPS = 50, 2, 600


class Geometry(NamedTuple):
    mesh: Array  # [468, 3] at rest, in face space
    motion: Array  # [4, 468, 3]
    shapes: Array  # [T, 4] counted from rest
    limits: Array  # [2, 4]


def filmed_geometry(meshes: Array) -> Geometry:
    """A person's own mouth motion, from their meshes [T, 468, 3]."""
    faces = to_face_space(meshes)
    shapes = measure_shapes(faces)
    shapes -= resting(shapes)
    motion = fit_motion(faces, shapes, prior=np.load(DRIVERS / RIG_FILE))
    limits = np.array([shapes.min(0), shapes.max(0)])
    limits[:, 0] = 0, max(limits[1, 0], 0.6 * GENERIC_LIMITS[1][0])  # even someone who never spoke can open up
    return Geometry(faces.mean(0) - np.tensordot(shapes.mean(0), motion, 1), motion, shapes, limits)


def still_geometry(mesh: Array) -> Geometry:
    """Generic mouth motion for one mesh, changed so that lips which are parted there can meet all along."""
    face, motion = to_face_space(mesh[None])[0], np.load(DRIVERS / RIG_FILE)
    opening = max(float(measure_shapes(face[None])[0, 0]), 0)
    shape = np.array([opening, 0, 0, JAW_PER_OPENING * opening], np.float32)
    upper, lower = INNER_LIPS[:11], [INNER_LIPS[0], *INNER_LIPS[:9:-1]]
    rest = face - np.tensordot(shape, motion, 1)
    x = np.sort(face[upper, 0])
    left = np.interp(face[:, 0], x, rest[lower, 1] - rest[upper, 1])
    below = face[:, 1] - np.interp(face[:, 0], x, (face[lower, 1] + face[upper, 1]) / 2)
    extra = left * np.where(below > 0, 0.7, -0.3) * np.exp(-((below / 0.3) ** 2))
    motion[0, :, 1] += extra * opening / (opening**2 + 0.02**2)
    limits = np.array(GENERIC_LIMITS)
    limits[1] = np.maximum(limits[1], shape)
    return Geometry(face - np.tensordot(shape, motion, 1), motion, shape[None], limits)


def place(geometry: Geometry, meshes: Array, pictures: Array) -> Shots:
    """The pose and exposure of the face in each picture, from its tracked meshes [T, 468, 3]."""
    moved = geometry.mesh + np.tensordot(geometry.shapes, geometry.motion, 1)
    points = np.dstack([moved, np.ones(moved.shape[:2])])
    fitted = points @ (np.linalg.pinv(points) @ meshes[..., :2])
    # Perspective bends a face slightly, so the pose is made most exact at the mouth.
    mouth = geometry.mesh[INNER_LIPS].mean(0)
    weights = np.exp(-np.linalg.norm(geometry.mesh - mouth, axis=1, keepdims=True) / 0.2)
    poses = np.linalg.pinv(points * weights) @ (meshes[..., :2] * weights)
    smooth = ndimage.gaussian_filter1d(poses, 1.0, axis=0, mode="nearest")
    moves = np.abs(points @ (smooth - poses)).mean((1, 2), keepdims=True)
    poses += (smooth - poses) * JITTER / np.maximum(moves, JITTER)

    spots = fitted[:, BARE_SKIN].clip(0, SIZE - 1).tolist()
    skin = np.array(
        [[cv2.getRectSubPix(each, (9, 9), at) for at in row] for each, row in zip(pictures, spots, strict=True)]
    ).mean((1, 2, 3))
    exposures = (skin + 5) / (skin.mean(0) + 5)
    return Shots(*(torch.tensor(each).float() for each in (poses.transpose(0, 2, 1), exposures, geometry.shapes)))


def fit_face(geometry: Geometry, shots: Shots, pictures: Array) -> Face:
    """Learn colours and the inside of the mouth. From several pictures, also tints and finer motion."""
    usual = geometry.mesh + np.tensordot(geometry.shapes.mean(0), geometry.motion, 1)
    layout = lay_out(geometry.mesh, usual, float(shots.scales.median()))
    anchors, inside = torch.tensor(layout.anchors), torch.tensor(np.isfinite(layout.colors[:, 0]))
    weights, means, sigmas, opacities, colors = (torch.tensor(each).float() for each in layout[1:])
    generic, spread = torch.tensor(anchor_motion(geometry.motion)), torch.tensor(SPREAD)[:, None, None]

    def moved_by(motion: Tensor) -> Tensor:  # [4, anchors, 3] -> [4, N, 3]
        flat = motion.transpose(0, 1).flatten(1)
        bound = torch.nn.functional.embedding_bag(anchors, flat, per_sample_weights=weights, mode="sum")
        return bound.unflatten(1, (-1, 3)).transpose(0, 1).contiguous()

    own = (torch.tensor(each).float() for each in (geometry.mesh, geometry.motion, geometry.limits))
    usual_cues = cues(shots.shapes.clamp(min=torch.tensor(geometry.limits[0]).float()), shots).mean(0)
    face = Face(means, moved_by(generic), sigmas, opacities, colors, torch.zeros(CUES, len(means), 3), usual_cues, *own)
    crops, shots = _crops(face, shots, pictures)
    seen = _mean_colors(face, shots, crops)
    light = 0.35 + 0.55 * float(np.quantile(pictures[0].max(2), 0.95)) / 255  # from the scene, as skin may be dark
    skin = seen[~inside].mean(0) + 0.05
    cast = (skin / skin.max()) ** 0.2  # of the light, as far as the skin tells
    face = replace(face, colors=torch.where(inside[:, None], colors * light * cast, seen))

    filmed = len(shots) > 1
    paint, tints, logits, bends = (
        each.clone().requires_grad_() for each in (face.colors, face.tints, opacities.logit(), 0 * generic)
    )
    rates = [(paint, 0.01), (logits, 0.1)] + ([(tints, 1.5e-3), (bends, 5e-4)] if filmed else [])
    # Against so large an epsilon, a Gaussian that hardly shows keeps its colour.
    optimizer = torch.optim.Adam([{"params": [each]} for each, _ in rates], betas=(0.8, 0.99), eps=0.02, fused=True)

    def current() -> Face:
        return replace(
            face,
            colors=paint,
            tints=tints,
            opacities=torch.where(inside, logits.sigmoid(), opacities),
            motion=moved_by(generic + bends / spread),
        )

    steps = min(max(STEPS_PER_FRAME * len(shots), LEAST_STEPS), MOST_STEPS)
    rng = np.random.default_rng(0)
    for step in range(steps):
        for group, (_, rate) in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * (0.51 + 0.5 * np.cos(np.pi * step / steps))
        rows = rng.choice(len(shots), min(BATCH, len(shots)), replace=False).tolist()
        real = crops[rows] / 255
        loss = torch.nn.functional.mse_loss(
            current().draw(shots.shapes[rows], shots[rows], real), real, reduction="sum"
        )
        optimizer.zero_grad()
        (loss / len(rows) + 0.1 * tints.square().sum() + 60 * bends.square().sum()).backward()
        optimizer.step()
    return Face(*(each.detach() for each in vars(current()).values()))


def _crops(face: Face, shots: Shots, pictures: Array) -> tuple[Tensor, Shots]:
    """The part of each picture that the Gaussians cover, all of one size."""
    outline = shots.project(face.means[::8] + torch.tensordot(shots.shapes, face.motion[:, ::8], 1))
    low = outline.amin(1).floor().long() - 4
    size = ((outline.amax(1).long() - low).amax(0) + 8).clamp(max=SIZE)
    corners, (width, height) = low.clamp(0 * size, SIZE - size), size.tolist()
    crops = [each[y : y + height, x : x + width] for each, (x, y) in zip(pictures, corners.tolist(), strict=True)]
    return torch.from_numpy(np.stack(crops)), shots.cropped(corners)


def _mean_colors(face: Face, shots: Shots, crops: Tensor) -> Tensor:
    """The colour [N, 3] under each Gaussian, over a spread of the pictures."""
    rows = slice(None, None, -(-len(shots) // 32))
    at = shots[rows].project(face.means + torch.tensordot(shots.shapes[rows], face.motion, 1))
    grid = 2 * at[:, None] / torch.tensor([crops.shape[2], crops.shape[1]]) - 1
    found = torch.nn.functional.grid_sample(crops[rows].movedim(3, 1) / 255, grid, "bilinear", "border", False)
    return found.mean(0)[:, 0].T
