"""Differentiable distances between two sounds as they are heard, built on the ideas behind PESQ and STOI."""

import functools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from faceshell.audio.masking import BARKS, HERTZ, HOP, UNIT, hearing_threshold, power_of, stft

LEVEL = 94.0  # dB SPL at which speech is judged: loud, where faults show
SYLLABLE, PHRASE = 20, 24  # frames of 16 ms over which faults are pooled, and envelopes compared

THIRD_OCTAVES = torch.tensor(np.abs(3 * np.log2(HERTZ.clip(1) / 150) - np.arange(15)[:, None]) < 0.5).float()
SPEECH_BINS = torch.tensor((HERTZ > 350) & (HERTZ < 3250)).float()


class _Bands(NamedTuple):
    bank: Tensor  # [bands, bins]
    widths: Tensor  # [bands, 1] Barks
    quiet: Tensor  # [bands, 1] the threshold of hearing
    growth: Tensor  # [bands, 1] the power of intensity that loudness grows by

    def loudness(self, power: Tensor) -> Tensor:
        """Zwicker's law."""
        excess = torch.exp(self.growth * torch.log(0.5 + 0.5 * power / self.quiet)) - 1
        return 0.1866 * (2 * self.quiet) ** self.growth * excess.relu()


@functools.cache
def _bands(offset: float, place: torch.device) -> _Bands:
    """Bands that widen from 0.31 to 0.58 Barks, with their edges moved by a share of one."""
    numbers = np.floor(np.log1p(0.041 * BARKS) / 0.0127 + offset)
    members = np.unique(numbers)[:, None] == numbers
    widths, middles = members @ np.gradient(BARKS)[:, None], members / members.sum(1, keepdims=True)
    bank = members * HERTZ**4 / (HERTZ**4 + 100**4) * 0.31 / widths  # rumble counts for little
    quiet = (10 ** (hearing_threshold(middles @ HERTZ[:, None]) / 10)).clip(0.25)
    growth = 0.23 * (6 / (middles @ BARKS[:, None] + 2)).clip(1, 2) ** 0.15
    return _Bands(*(torch.tensor(each).float().to(place) for each in (bank, widths, quiet, growth)))


def distances(clean: Tensor, sound: Tensor, rng: np.random.Generator) -> Tensor:
    """[K, samples] twice -> [2, K]: about what PESQ's raw score falls short of 4.5 by, and STOI of 1.

    An ear has no fixed frames or bands. Both fall at random here, or a change would hide between their edges.
    """
    start = rng.integers(2 * HOP)
    powers = [power_of(stft(each[:, start:], 2)) for each in (clean, sound)]
    return torch.stack([_disturbance(_bands(rng.integers(16) / 16, sound.device), *powers), _envelope_loss(*powers)])


def _disturbance(bands: _Bands, *powers: Tensor) -> Tensor:
    """Differences in loudness on the Bark scale, beyond a quarter of the loudness itself. Added sound counts more."""
    levels = [(SPEECH_BINS.to(power) @ power).mean(1)[:, None, None] + 1e-12 * UNIT for power in powers]
    clean, sound = (
        bands.bank @ power * 10 ** (LEVEL / 10) / level for power, level in zip(powers, levels, strict=True)
    )
    emphasis = ((clean.sum(1) + 1e5) / 1e7) ** -0.04  # faults stand out in quiet frames
    # A listener adapts to a steady colouring, and to slow changes of level.
    clean = clean * ((sound.mean(2, True) + 1e3) / (clean.mean(2, True) + 1e3))
    gains = ((clean.sum(1, True) + 5e3) / (sound.sum(1, True) + 5e3)).clamp(max=5)
    sound = sound * (0.8 * gains + 0.2 * torch.cat([gains[..., :1], gains[..., :-1]], 2))

    before, after = bands.loudness(clean), bands.loudness(sound)
    faults = ((after - before).abs() - 0.25 * torch.minimum(before, after)).relu() * bands.widths
    ratio = ((sound + 50) / (clean + 50)) ** 1.2
    added = (faults * ratio.clamp(max=12) * torch.sigmoid(3 * (ratio - 2.8))).sum(1)
    either = ((faults.square().sum(1) + 1e-4) * bands.widths.sum()).sqrt()
    return 0.1 * _over_time(either * emphasis) + 0.0309 * _over_time(added * emphasis)


def _over_time(frames: Tensor) -> Tensor:
    """The worst moments of each syllable decide it."""
    worst = functional.avg_pool1d(frames**6, SYLLABLE, SYLLABLE // 2, SYLLABLE // 2)
    return ((worst + 1e-6) ** (1 / 3)).mean(1).sqrt()


def _envelope_loss(*powers: Tensor) -> Tensor:
    """One minus the correlation of third-octave envelopes, phrase by phrase."""
    span = min(PHRASE, powers[0].shape[2])
    phrases = [(THIRD_OCTAVES.to(power) @ power + 1e-12).sqrt().unfold(2, span, 4) for power in powers]
    clean, sound = (functional.normalize(each - each.mean(3, True), dim=3, eps=1e-6) for each in phrases)
    return 0.5 * (clean - sound).square().sum(3).mean((1, 2))
