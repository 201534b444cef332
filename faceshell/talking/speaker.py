"""Which face in a video speaks, and how its lips move beside the sound."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage

from faceshell.media import Array
from faceshell.media.recording import Track as SoundTrack
from faceshell.media.sound import RATE, downmix, resample
from faceshell.media.video import FPS, read_frames
from faceshell.talking.driver import load_driver
from faceshell.talking.mouth import SHAPES
from faceshell.talking.tracking import Track, track_faces

MOST_LAG = 10  # frames by which sound may be out of sync
SPEAKING, SURELY_BETTER = 0.35, 0.05  # correlations of lips with sound: of a speaker; gained by a shift worth making
STILL_LIPS = 0.008  # eye spans of deviation, which is the tracker's own noise
STRETCH = 8 * FPS  # frames that are tracked at a time


def rank_faces(tracks: Sequence[Track], heard: Array) -> list[tuple[Track, int, float]]:
    """Each with its lag and match to the openings `heard` in the sound: speakers first, and then the largest."""
    matched = [(track, *synchronise(heard, track.shapes[:, 0])) for track in tracks]
    return sorted(matched, key=lambda each: -each[2] if each[2] > SPEAKING else 1 / each[0].size)


def follow_lips(file: Path, sound: SoundTrack) -> Iterator[Array]:
    """The speaker's mouth shapes [frames, 4], a stretch at a time; NaN where no lips move."""
    frames, driver = read_frames(file), load_driver("mel")
    for first in itertools.count(0, STRETCH):
        taken = itertools.count()
        tracks = track_faces(frame for frame, _ in zip(itertools.islice(frames, STRETCH), taken, strict=False))
        if not (count := next(taken)):
            return
        tracks = [track for track in tracks if np.nanstd(track.shapes[:, 0]) > STILL_LIPS]
        if len(tracks) > 1:
            spoken = sound.between(first / FPS, (first + count) / FPS)
            heard = driver.predict(downmix(resample(spoken, sound.rate, RATE)))[:, 0]
            tracks = [track for track, *_ in rank_faces(tracks, heard)]
        shapes = np.full((count, len(SHAPES)), np.nan)
        for track in reversed(tracks):  # after a cut, another face takes over
            shapes[list(track.meshes)] = track.shapes[list(track.meshes)]
        yield shapes


def synchronise(heard: Array, seen: Array) -> tuple[int, float]:
    """The frames by which to delay sound, and how well the openings `heard` in it then follow those `seen`."""
    if not np.nanstd(seen) > STILL_LIPS:
        return 0, 0.0
    scores = {lag: correlation(delayed(heard, lag, np.nan), seen) for lag in range(-MOST_LAG, MOST_LAG + 1)}
    best = max(scores, key=lambda lag: scores[lag] - 0.01 * abs(lag))  # a large error is less likely
    lag = best if scores[best] > max(scores[0] + SURELY_BETTER, SPEAKING) else 0
    return lag, scores[lag]


def correlation(first: Array, second: Array) -> float:
    """Pearson's r where both are known; 0 if either is constant."""
    pairs = np.array([first[: len(second)], second[: len(first)]])
    pairs = pairs[:, np.isfinite(pairs).all(0)]
    return float(np.corrcoef(pairs)[0, 1]) if pairs.size and np.ptp(pairs, axis=1).all() else 0.0


def delayed(values: Array, by: int, fill: float = 0) -> Array:
    return ndimage.shift(values, by, order=0, cval=fill)
