"""Regions of a picture of a face, from its mesh and its colours."""

import cv2
import numpy as np

from faceshell.media import Array

# Indices into the face mesh. Left and right are as the picture shows them.
LEFT_EYE = [33, 246, 160, 159, 158, 133, 153, 145, 144]
RIGHT_EYE = [263, 466, 387, 386, 385, 362, 380, 374, 373]
NOSE = [168, 129, 98, 2, 327, 358]
LIPS = [61, 40, 37, 0, 267, 270, 291, 321, 314, 17, 84, 91]
UPPER_LIP_SKIN = [57, 206, 98, 2, 327, 426, 287, 0]
JAW = [2, 205, 172, 150, 152, 379, 397, 425]
FOREHEAD = [151, 69, 54, 103, 67, 10, 297, 332, 284, 299]
BARE_SKIN = [50, 280, 101, 330, 117, 346, 205, 425, 4, 6, 197, 9, 151, 108, 337]  # cheeks, nose and forehead


def blur(image: Array, sigma: float) -> Array:
    return cv2.GaussianBlur(image.astype(np.float32, copy=False), (0, 0), sigma)


def hull_mask(points: Array, size: int) -> Array:
    """The convex hull of points [N, 2+] in pixels, as a boolean [size, size]."""
    hull = cv2.convexHull(np.floor(points[:, :2]).astype(np.int32))
    return cv2.fillConvexPoly(np.zeros((size, size), np.uint8), hull, 1).astype(bool)


def feature_mask(mesh: Array, size: int) -> Array:
    """The eyes, nose and lips, and the skin where a moustache would grow."""
    return _any_hull(mesh, size, LEFT_EYE, RIGHT_EYE, NOSE, LIPS, UPPER_LIP_SKIN)


def eye_mask(mesh: Array, size: int) -> Array:
    return _any_hull(mesh, size, LEFT_EYE, RIGHT_EYE)


def lip_mask(mesh: Array, size: int) -> Array:
    return _any_hull(mesh, size, LIPS)


def beard_mask(mesh: Array, size: int) -> Array:
    """Where a beard would grow, with a strip under the jaw."""
    return _swept(mesh[JAW, :2], 0.15 * np.ptp(mesh[JAW, 1]), size)


def forehead_mask(mesh: Array, size: int) -> Array:
    """From above the brows up to where a high hairline would be; the mesh ends well below that."""
    return _swept(mesh[FOREHEAD, :2], -0.22 * np.ptp(mesh[:, 1]), size)


def skin_mask(lab: Array, mesh: Array) -> Array:
    """How like this person's skin [H, W] each pixel of a square CIELAB image is, lips, scalp and neck included."""
    size, soft = len(lab), blur(lab, 2)
    columns, rows = mesh[BARE_SKIN, :2].astype(int).clip(0, size - 1).T
    lightness, *hue = np.median(soft[rows, columns], axis=0)
    shade = ((soft[..., :1] + 10) / (lightness + 10)).clip(max=1)  # skin in shadow is greyer too
    distance = ((soft[..., 0] - lightness) / (0.3 * lightness + 6)) ** 2
    distance += ((soft[..., 1:] - shade * hue) ** 2).sum(-1) / (4 + 0.25 * np.hypot(*hue)) ** 2
    alike = 1 / (1 + (distance / 3.5) ** 3)
    return blur(np.maximum(alike, lip_mask(mesh, size)) * ~eye_mask(mesh, size), 1.5)


def texture(grey: Array) -> Array:
    """The typical size [H, W] of fine detail. Being a median, it does not count a lone edge."""
    detail = blur(np.abs(grey - blur(grey, 2)), 1)
    return cv2.medianBlur((detail * 2550).clip(max=255).astype(np.uint8), 11) / np.float32(2550)


def _swept(points: Array, down: float, size: int) -> Array:
    return hull_mask(np.vstack([points, points + np.array([0, down])]), size)


def _any_hull(mesh: Array, size: int, *parts: list[int]) -> Array:
    return np.any([hull_mask(mesh[part], size) for part in parts], axis=0)
