"""What a listener cannot hear beside a sound: a psychoacoustic model in the manner of MPEG-1's first."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from faceshell.media import Array
from faceshell.media.sound import RATE

SIZE, HOP = 512, 128  # samples: 32 ms frames, 8 ms apart
HERTZ = np.fft.rfftfreq(SIZE, 1 / RATE)
BARKS = 13 * np.arctan(0.00076 * HERTZ) + 3.5 * np.arctan((HERTZ / 7500) ** 2)
BINS_PER_BARK = 1 / np.gradient(BARKS)
LISTENING_LEVEL = 70.0  # dB SPL at which the recording is taken to be played
TONAL = 7.0  # dB by which a tone stands above the bins around it
FORWARD_DECAY, BACKWARD_DECAY = 0.3, 2.0  # dB per ms by which masking fades after a sound, and before it
UNIT = 1.5 * (SIZE / 4) ** 2 * 2  # a frame's power, summed over its bins, for a sound whose mean square is 1


def stft(sound: Tensor, every: int = 1) -> Tensor:  # [..., samples] -> [..., bins, frames]
    window = torch.hann_window(SIZE, device=sound.device)
    return torch.stft(sound, SIZE, every * HOP, window=window, pad_mode="constant", return_complex=True)


def istft(spectrum: Tensor, samples: int) -> Tensor:
    return torch.istft(spectrum, SIZE, HOP, window=torch.hann_window(SIZE, device=spectrum.device), length=samples)


def power_of(spectrum: Tensor) -> Tensor:
    return spectrum.real.square() + spectrum.imag.square()


def hearing_threshold(hertz: Array) -> Array:
    """The faintest tone that can be heard, in dB SPL, by Terhardt's formula."""
    kilohertz = np.maximum(hertz, 20) / 1000
    return 3.64 * kilohertz**-0.8 - 6.5 * np.exp(-0.6 * (kilohertz - 3.3) ** 2) + 1e-3 * kilohertz**4


def faintest(mean_square: float) -> float:
    """The power, summed over bins, that is 0 dB SPL when a recording of this mean square is played."""
    return max(mean_square, 1e-12) * UNIT * 10 ** (-LISTENING_LEVEL / 10)


def split_maskers(power: Array) -> tuple[Array, Array]:
    """Power [bins, frames] as that of tones and that of noise. A tone takes its peak's bin and the two beside it."""
    around = ndimage.maximum_filter(power, footprint=np.array([1, 1, 0, 0, 0, 1, 1])[:, None])
    peaks = (power >= ndimage.maximum_filter1d(power, 3, axis=0)) & (power > around * 10 ** (TONAL / 10))
    tonal = ndimage.maximum_filter1d(peaks, 3, axis=0)
    return power * tonal, power * ~tonal


def masking_threshold(power: Array, zero_decibels: float) -> Array:
    """The power [bins, frames] of the most noise that a sound hides, with a critical band's shared among its bins."""
    apart = BARKS[:, None] - BARKS + 0.474
    spreading = 10 ** ((15.81 + 7.5 * apart - 17.5 * np.sqrt(1 + apart**2)) / 10)  # Schroeder's
    tones, noise = split_maskers(power)
    tones = tones * 10 ** (-(6.025 + 0.275 * BARKS[:, None]) / 10)
    noise = noise * 10 ** (-(2.025 + 0.175 * BARKS[:, None]) / 10)
    # Spread over more than a Bark, even noise would hide more than its offset allows.
    width = (spreading / BINS_PER_BARK).sum(1, keepdims=True)
    levels = 10 * np.log10(spreading @ (tones + noise) / width + 1e-30)

    times = 1000 * HOP / RATE * np.arange(power.shape[1])
    after = np.maximum.accumulate(levels + FORWARD_DECAY * times, axis=1) - FORWARD_DECAY * times
    before = np.maximum.accumulate((levels - BACKWARD_DECAY * times)[:, ::-1], axis=1)[:, ::-1] + BACKWARD_DECAY * times
    quiet = zero_decibels * 10 ** (hearing_threshold(HERTZ)[:, None] / 10)
    return (10 ** (np.maximum(after, before) / 10) + quiet) / BINS_PER_BARK[:, None]
