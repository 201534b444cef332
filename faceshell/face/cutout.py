"""Cutting a head and shoulders out of a photo, at a standard size."""

from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image
from scipy import ndimage

from faceshell.face import landmarks as lm
from faceshell.face.masks import blur, hull_mask
from faceshell.media import Array

CANVAS = 448  # pixels
FACE = 168  # pixels from forehead to chin, which is about what a standard view shows
FRINGE = 2.5  # pixels at the outline whose colour is mixed with the background's


class Cutout(NamedTuple):
    colors: Array  # [CANVAS, CANVAS, 3] in 0..1, with the person's colours carried on past the outline
    mask: Array  # [CANVAS, CANVAS] bool
    mesh: Array  # [468, 3] canvas pixels, z growing away


def cut_out(photo: Array, mesh: Array) -> Cutout:
    """Centre the face whose `mesh` is given on the canvas, and separate its owner from the background."""
    mesh = mesh[: lm.MESH_POINTS]
    scale = FACE / np.linalg.norm(mesh[lm.FOREHEAD, :2] - mesh[lm.CHIN, :2])
    corner = (mesh[:, :2].min(0) + mesh[:, :2].max(0)) / 2 - CANVAS / 2 / scale
    mesh = (mesh - np.append(corner, 0)) * scale

    # The part of the canvas that the photo covers.
    left, top = np.ceil(-corner * scale).clip(0).astype(int)
    right, bottom = np.floor((photo.shape[1::-1] - corner) * scale).clip(max=CANVAS).astype(int)
    box = (np.array([[left, top], [right, bottom]]) / scale + corner).clip(0, photo.shape[1::-1])
    part = np.array(Image.fromarray(photo).resize((right - left, bottom - top), Image.Resampling.LANCZOS, (*box.flat,)))
    face = hull_mask(mesh, CANVAS)
    margins = ((top, CANVAS - bottom), (left, CANVAS - right))
    mask = np.pad(_person(part, face[top:bottom, left:right]), margins)
    _round_off_crown(mask, top)
    mask = _tidy((mask & _bust()) | face, face)

    # Where the photo ends inside the person, its mirror image is a better guess than a smear.
    colors = np.pad(part, (*margins, (0, 0)), mode="reflect").astype(np.float32) / 255
    trusted = (ndimage.distance_transform_edt(mask) > FRINGE) | ndimage.binary_erosion(face, iterations=3)
    return Cutout(np.where(trusted[..., None], colors, spread(colors, trusted, 1.5)), mask, mesh)


def spread(colors: Array, known: Array, sigma: float) -> Array:
    """Blur the `known` pixels of an image over all of it, reaching further where none is near."""
    weighted = np.dstack([colors, np.ones(known.shape)]).astype(np.float32) * known[..., None]
    total, share = blur(weighted, sigma), 1.0
    while min(weighted.shape[:2]) > 2:
        weighted, share = cv2.pyrDown(weighted), share / 30
        total += share * cv2.resize(blur(weighted, sigma), known.shape[::-1])
    return total[..., :3] / np.maximum(total[..., 3:], 1e-30)


def _person(image: Array, face: Array) -> Array:
    """The segmenter's outline is coarse, so GrabCut moves it to the nearest edge in colour."""
    height, width, _ = image.shape
    # The segmenter expects some room around a person.
    room = np.pad(image, ((height // 4, 0), (width // 6, width // 6), (0, 0)), mode="edge")
    wide = lm.segment_person(room)[height // 4 :, width // 6 : width // 6 + width]
    likely = ((wide + lm.segment_person(image)) > 1) | face
    inside, outside = ndimage.distance_transform_edt(likely), ndimage.distance_transform_edt(~likely)
    if (outside > 6).sum() < 50:
        return likely
    labels = np.select(
        [(inside > 9) | face, likely, outside < 6], [cv2.GC_FGD, cv2.GC_PR_FGD, cv2.GC_PR_BGD], cv2.GC_BGD
    ).astype(np.uint8)
    cv2.setRNGSeed(0)
    cv2.grabCut(image, labels, None, None, None, 2, cv2.GC_INIT_WITH_MASK)
    return (labels == cv2.GC_FGD) | (labels == cv2.GC_PR_FGD)


def _round_off_crown(mask: Array, top: int) -> None:
    """Where the photo's top edge cuts the head, close it with a shallow arc."""
    cut = np.flatnonzero(mask[top])
    if len(cut) > 1:
        rows, columns = np.mgrid[:top, :CANVAS]
        half = (cut[-1] - cut[0]) / 2
        mask[:top] = top - rows < min(0.3 * half, 0.2 * FACE) * (1 - ((columns - cut[0] - half) / half) ** 2)


def _bust() -> Array:
    """The canvas with its corners rounded, so that shoulders end as a bust does."""
    rows, columns = (np.mgrid[:CANVAS, :CANVAS] - CANVAS / 2) / (CANVAS / 2 - 4)
    return np.abs(rows) ** 3.5 + np.abs(columns) ** 3.5 < 1


def _tidy(mask: Array, face: Array) -> Array:
    """One smooth piece with no holes: a ragged outline would become ridges around the head."""
    pieces, _ = ndimage.label(blur(mask, 2.5) > 0.55)
    mask = ndimage.binary_fill_holes(pieces == np.bincount(pieces[face]).argmax())
    return np.pad(mask[2:-2, 2:-2], 2)
