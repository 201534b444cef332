"""Cutting a track into overlapping pieces, and a piece into the voices that its channels carry."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from faceshell.media import Array
from faceshell.media.recording import Track
from faceshell.media.sound import RATE, SILENCE, resample

LONGEST = 15.0  # seconds of a piece; PESQ cannot take much more
CONTEXT, FADE = 0.4, 0.1  # seconds that a piece hears past its ends; and over which its change gives way to the next
ALIKE = 0.99  # correlation above which two channels carry one voice


@dataclass(frozen=True, eq=False)
class Piece:
    track: Track
    start: int  # samples of the track that the piece answers for
    stop: int

    @property
    def heard(self) -> tuple[int, int]:
        context = round(CONTEXT * self.track.rate)
        return max(self.start - context, 0), min(self.stop + context, len(self.track.samples))

    @property
    def seconds(self) -> float:
        return (self.stop - self.start) / self.track.rate

    def read(self, track: Track | None = None, rate: int = RATE) -> Array:
        """All that it hears [samples, channels] at some rate: from its own track, or from that time of another."""
        track = track or self.track
        late = track.start - self.track.start  # where a codec's lead-in has become part of the track
        start, stop = (round((each / self.track.rate - late) * track.rate) for each in self.heard)
        length = -(-(self.heard[1] - self.heard[0]) * rate // self.track.rate)
        sound = resample(track.samples.read(start, stop), track.rate, rate)[:length]
        return np.pad(sound, ((0, length - len(sound)), (0, 0)))

    def share(self) -> Array:
        """How much of its change is used at each sample that it hears. Neighbours' shares add up to 1."""
        at, fade = np.arange(*self.heard), FADE * self.track.rate
        rise = ((at - self.start) / fade + 0.5).clip(0, 1) if self.start else 1
        fall = ((self.stop - at) / fade + 0.5).clip(0, 1) if self.stop < len(self.track.samples) else np.ones(len(at))
        return np.sin(np.pi / 2 * rise * fall).astype(np.float32) ** 2


def cut(track: Track) -> list[Piece]:
    edges = np.linspace(0, len(track.samples), int(np.ceil(track.seconds / LONGEST)) + 1).round().astype(int).tolist()
    return [Piece(track, start, stop) for start, stop in itertools.pairwise(edges)]


@dataclass(frozen=True, eq=False)
class Voices:
    """What channels carry. Those that are copies of each other, at any level or sign, carry one voice."""

    sounds: Array  # [K, samples]; none if all is silent
    gains: Array  # [channels, K]

    @functools.cached_property
    def mixes(self) -> Array:
        """What a forger could listen to, as weights [mixes, K]: the downmix, and each voice alone."""
        alone, downmix = np.eye(len(self.sounds), dtype=np.float32), self.gains.mean(0, keepdims=True)
        return alone if len(alone) < 2 or np.abs(downmix @ self.sounds).max() < SILENCE else np.vstack([downmix, alone])


def voices_of(sound: Array) -> Voices:  # [samples, channels]
    products = sound.T.astype(float) @ sound
    sizes = np.sqrt(products.diagonal())
    left = [each for each in np.argsort(-sizes) if np.abs(sound[:, each]).max() >= SILENCE]
    weights, gains = np.zeros((2, len(sizes), len(left)))
    count = 0
    while left:
        group = [each for each in left if abs(products[left[0], each]) >= ALIKE * sizes[left[0]] * sizes[each]]
        gains[group, count] = products[left[0], group] / sizes[left[0]] ** 2
        weights[:, count] = gains[:, count] / np.sum(gains[:, count] ** 2)
        left = [each for each in left if each not in group]
        count += 1
    return Voices((weights[:, :count].T @ sound.T).astype(np.float32), gains[:, :count].astype(np.float32))
