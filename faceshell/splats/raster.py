"""The CPU rasteriser: one front-to-back sweep that draws a view, or records it for training."""

import math
from typing import NamedTuple

import numpy as np
from numba import get_num_threads, njit, prange

from faceshell.media import Array
from faceshell.media.images import to_bytes
from faceshell.splats.camera import Camera
from faceshell.splats.gaussians import Gaussians
from faceshell.splats.projection import Ellipses, project

MIN_ALPHA = 1 / 255  # fainter fragments are skipped
MAX_ALPHA = 0.99
MIN_LIGHT = 1e-4  # a pixel is finished once less than this passes through it
BAND = 8  # rows that one thread draws at a time


class Rendering(NamedTuple):
    color: Array  # [H, W, 3] over black
    light: Array  # [H, W] the share of the background that shows
    depth: Array  # [H, W] where the pixel turns half opaque; 0 if it never does
    visibility: Array  # [N] how many pixels' worth of each Gaussian shows

    def image(self, background: float = 1.0) -> Array:
        """8-bit RGB [H, W, 3] over a grey level, white by default."""
        return to_bytes(self.color + background * self.light[..., None])


class Fragments(NamedTuple):
    """Each pixel's trainable fragments, front to back, with the frozen ones between them collapsed."""

    starts: Array  # [H * W + 1] each pixel's first fragment
    slots: Array  # [F] which trainable Gaussian
    values: Array  # [F, 5] falloff; frozen light that reaches it; frozen colour from it to the next
    front: Array  # [H * W, 3] frozen colour before the first fragment
    light: Array  # [H * W] light that passes all that is frozen


class Trainable(NamedTuple):
    rows: Array  # [M] which Gaussians
    lowest: Array  # [M] the opacity that each stays above
    highest: Array  # [M] and below


def rasterize(gaussians: Gaussians, camera: Camera) -> Rendering:
    nothing = Trainable(np.empty(0, int), np.empty(0), np.empty(0))
    sweep = _Sweep(project(gaussians, camera), gaussians.opacities, camera.size, nothing, 0.0)
    fragments, _, depth, shown = sweep.run()
    shape = (camera.size, camera.size)
    visibility = np.bincount(sweep.members, shown, len(gaussians))
    return Rendering(
        fragments.front.reshape(*shape, 3), fragments.light.reshape(shape), depth.reshape(shape), visibility
    )


def record(ellipses: Ellipses, opacities: Array, size: int, trainable: Trainable, tolerance: float) -> Fragments:
    """List the trainable fragments. One whose weight cannot reach `tolerance` is frozen as it is."""
    sweep = _Sweep(ellipses, opacities, size, trainable, tolerance)
    return sweep.run(counts=sweep.run()[1])[0]


class _Sweep:
    """A view's ellipses, sorted by depth into bands of rows."""

    def __init__(self, ellipses: Ellipses, opacities: Array, size: int, trainable: Trainable, tolerance: float):
        self.size, self.tolerance = size, float(tolerance)
        self.slots = np.full(len(opacities), -1, np.int32)
        self.slots[trainable.rows] = np.arange(len(trainable.rows))
        lowest, highest = opacities.copy(), opacities.copy()
        lowest[trainable.rows], highest[trainable.rows] = trainable.lowest, trainable.highest
        colors = np.maximum(ellipses.colors, 0)
        self.table = np.column_stack(
            [ellipses.centres, ellipses.conics, colors, ellipses.depths, opacities, lowest, highest]
        )
        drawn = np.flatnonzero(np.isfinite(ellipses.depths) & (highest > MIN_ALPHA))
        # Positive floats sort as their bits do, and the row in the low half keeps ties in file order.
        keys = ellipses.depths[drawn].view(np.int32).astype(np.int64) << 32 | drawn
        self.offsets, self.members = _bin(self.table, np.sort(keys) & 0xFFFFFFFF, size)

    def run(self, counts: Array | None = None) -> tuple[Fragments, Array, Array, Array]:
        """Sweep once. Fragments are only counted, unless an earlier sweep's `counts` make room for them."""
        pixels = self.size**2
        starts = np.zeros(pixels + 1, np.int64)
        if counts is not None:
            np.cumsum(counts, out=starts[1:])
        fragments = Fragments(
            starts,
            np.empty(starts[-1], np.int32),
            np.zeros((starts[-1], 5), np.float32),
            np.zeros((pixels, 3), np.float32),
            np.ones(pixels, np.float32),
        )
        outputs = (
            np.zeros(pixels, np.int32),
            np.zeros(pixels, np.float32),
            np.zeros(len(self.members), np.float32),
        )
        scene = (self.table, self.slots, self.offsets, self.members, self.size, self.tolerance)
        _sweep(*scene, get_num_threads(), *fragments, *outputs)
        return fragments, *outputs


@njit(cache=True, inline="always")
def pixel_span(centre: float, radius: float, low: int, high: int) -> tuple[int, int]:
    """The pixels of low..high whose centres lie within `radius` of `centre`."""
    return math.ceil(min(max(centre - radius - 0.5, low), high)), int(min(max(centre + radius + 0.5, low), high))


@njit(cache=True, inline="always", error_model="numpy")
def _extent(row: Array) -> tuple[float, float, float]:
    """The squared Mahalanobis radius at which an ellipse fades out, and its half width and height."""
    reach = 2 * math.log(row[11] / MIN_ALPHA)
    determinant = max(np.float64(row[2]) * row[4] - np.float64(row[3]) * row[3], 1e-30)
    return reach, math.sqrt(reach * row[4] / determinant), math.sqrt(reach * row[2] / determinant)


@njit(cache=True)
def _bin(table: Array, order: Array, size: int) -> tuple[Array, Array]:
    """For each band, the ellipses that touch it, in the given order: band b has members[offsets[b]:offsets[b + 1]]."""
    bands = np.zeros((len(order), 2), np.int32)
    offsets = np.zeros((size - 1) // BAND + 2, np.int64)
    for k, i in enumerate(order):
        _, width, height = _extent(table[i])
        left, right = pixel_span(table[i, 0], width, 0, size)
        top, bottom = pixel_span(table[i, 1], height, 0, size)
        if left < right and top < bottom:
            bands[k, 0], bands[k, 1] = top // BAND, (bottom - 1) // BAND + 1
            for band in range(bands[k, 0], bands[k, 1]):
                offsets[band + 1] += 1
    offsets = np.cumsum(offsets)
    members, cursor = np.empty(offsets[-1], np.int32), offsets.copy()
    for k, i in enumerate(order):
        for band in range(bands[k, 0], bands[k, 1]):
            members[cursor[band]] = i
            cursor[band] += 1
    return offsets, members


@njit(cache=True, parallel=True, fastmath=True, error_model="numpy")
def _sweep(
    table: Array,  # [N, 12] centre, conic, colour, depth, opacity, lowest and highest opacity
    slot_of: Array,  # [N] -1 where frozen
    offsets: Array,  # [bands + 1]
    members: Array,  # [P]
    size: int,
    tolerance: float,
    threads: int,
    starts: Array,  # this and the next four are the outputs that Fragments describes
    slots: Array,
    values: Array,
    front: Array,
    light: Array,
    counts: Array,  # [H * W] out: trainable fragments
    depth: Array,  # [H * W] out
    shown: Array,  # [P] out: each member's frozen weight in its band
) -> None:
    recording = len(slots) > 0
    most_light = np.ones_like(light)  # with every trainable Gaussian at its faintest
    for thread in prange(threads):
        for band in range(np.int64(thread), len(offsets) - 1, threads):  # interleaved, to share the work evenly
            for member in range(offsets[band], offsets[band + 1]):
                row, slot = table[members[member]], slot_of[members[member]]
                xx, xy, yy, opacity, lowest, highest = row[2], row[3], row[4], row[9], row[10], row[11]
                reach, _, height = _extent(row)
                top, bottom = pixel_span(row[1], height, band * BAND, min((band + 1) * BAND, size))
                total = 0.0
                for y in range(top, bottom):
                    # Along a row, the squared radius is a parabola in x.
                    dy = y + 0.5 - row[1]
                    middle, least = row[0] - xy * dy / xx, (yy - np.float64(xy) * xy / xx) * dy * dy
                    left, right = pixel_span(middle, math.sqrt(max(reach - least, 0) / xx), 0, size)
                    for x in range(left, right):
                        pixel = y * size + x
                        if most_light[pixel] < MIN_LIGHT:
                            continue
                        falloff = math.exp(np.float32(-0.5 * (least + xx * (x + 0.5 - middle) ** 2)))
                        last = starts[pixel] + counts[pixel] - 1
                        if slot >= 0 and most_light[pixel] * falloff * highest >= tolerance:
                            if recording:
                                slots[last + 1] = slot
                                values[last + 1, 0], values[last + 1, 1] = falloff, light[pixel]
                            counts[pixel] += 1
                            alpha = min(lowest * falloff, MAX_ALPHA)
                        else:
                            alpha = min(opacity * falloff, MAX_ALPHA)
                            if alpha < MIN_ALPHA:
                                continue
                            weight = alpha * light[pixel]
                            for channel in range(3):
                                if recording and counts[pixel]:
                                    values[last, 2 + channel] += weight * row[5 + channel]
                                else:
                                    front[pixel, channel] += weight * row[5 + channel]
                            if light[pixel] >= 0.5 > light[pixel] - weight:
                                depth[pixel] = row[8]
                            light[pixel] -= weight
                            total += weight
                        most_light[pixel] *= 1 - alpha
                shown[member] = total
