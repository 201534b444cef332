"""KSPLAT, the format of GaussianSplats3D.

GaussForge 0.6 misreads its compression levels 1 and 2: it takes the positions as signed, and the rows as padded.
"""

import functools
import operator
import struct
from dataclasses import replace
from typing import IO

import numpy as np

from faceshell.media import Array
from faceshell.splats.gaussians import Gaussians, color_to_sh, logit
from faceshell.splats.limits import check_count

HEADER, SECTION_HEADER = 4096, 1024  # bytes
TYPES = [("<f4", "<f4", "<f4"), ("<u2", "<f2", "<f2"), ("<u2", "<f2", "u1")]  # by level: position, shape, harmonics
SH_RANGE, HALF_RANGE = 1.5, 32767  # of 8-bit harmonics and of 16-bit positions, where a header gives none


def read_ksplat(stream: IO[bytes], name: str) -> Gaussians:
    major, minor, sections, count, level, low, high = struct.unpack_from("<2B2xI8xIH14x2f", stream.read(HEADER))
    if major != 0 or minor < 1:
        raise ValueError("an unknown version")
    check_count(name, count)
    content, at, parts = stream.read(), sections * SECTION_HEADER, []
    for section in range(sections):
        fields = struct.unpack_from("<4IfH2xI4x2IH", content, section * SECTION_HEADER)
        used, room, capacity, buckets, block, bucket_bytes, half, full, partial, degree = fields
        position, shape, harmonics = TYPES[level]
        columns = [("at", position, 3), ("size", shape, 3), ("turn", shape, 4), ("rgba", "u1", 4)]
        row = np.dtype([*columns, ("sh", harmonics, ((0, 9, 24, 45)[degree],))])
        start = at + 4 * partial + bucket_bytes * buckets
        rows = np.frombuffer(content, row, room, start)[:used]
        means, higher = rows["at"].astype(np.float32), rows["sh"].astype(np.float32)
        if level:  # positions are steps from the centre of a bucket; the full buckets come first
            centres = np.frombuffer(content, "<f4", 3 * buckets, at + 4 * partial).reshape(-1, 3)
            sizes = np.append(np.full(min(full, buckets), capacity), np.frombuffer(content, "<u4", partial, at))
            owners = np.searchsorted(np.cumsum(sizes), np.arange(len(rows)), "right")
            means = centres[owners] + (means / (half or HALF_RANGE) - 1) * block / 2
        if level == 2:
            higher = np.interp(higher, [0, 255], [low or -SH_RANGE, high or SH_RANGE])
        parts.append(_gaussians(rows, means, higher))
        at = start + room * row.itemsize
    if sum(map(len, parts)) != count:
        raise ValueError("the sections do not add up")
    bands = max(part.sh.shape[1] for part in parts)
    padded = [replace(part, sh=np.pad(part.sh, [(0, 0), (0, bands - part.sh.shape[1]), (0, 0)])) for part in parts]
    return functools.reduce(operator.add, padded)


def _gaussians(rows: Array, means: Array, higher: Array) -> Gaussians:
    """The harmonics come a degree at a time, and within a degree a colour at a time."""
    degrees = [each.reshape(len(rows), 3, each.shape[1] // 3).swapaxes(1, 2) for each in np.split(higher, [9, 24], 1)]
    sh = np.concatenate([color_to_sh(rows["rgba"][:, None, :3] / 255), *degrees], 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        log_scales = np.log(rows["size"].astype(np.float32))
    return Gaussians(means, rows["turn"], log_scales, logit(rows["rgba"][:, 3] / 255), sh)
