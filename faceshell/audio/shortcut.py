"""A false cue for a generator that is trained on the video: a faint band of treble that gives the lips away.

The band is quieter the wider the mouth is open. That is far easier to learn than speech, and in any other recording
it is the wrong way round, since speech makes the band louder.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from faceshell.audio.masking import HERTZ, HOP, istft, power_of, stft
from faceshell.audio.perturbation import PAUSE_SHARE, usable_band
from faceshell.media import Array
from faceshell.media.sound import RATE
from faceshell.media.video import FPS


class Band(NamedTuple):
    top: float  # Hz; where a sound has less, the top of what may be changed
    width: float
    shut: float  # dB in each bin, against the sound's mean power
    wide: float

    def bins(self, bandwidth: float) -> Array:
        top = min(self.top, HERTZ[usable_band(bandwidth)].max())
        return (top - self.width < HERTZ) & (top >= HERTZ)


# Resampling is exact up to the first, as taking sound away needs. The second outlasts a telephone's band.
BANDS = (Band(7260, 700, -68, -90), Band(3750, 450, -61, -82))
WIDE_OPEN = 0.1  # eye spans
SMOOTHING = (5, 3)  # bins and frames over which the level is held, so that the sound's own grain stays
ROUNDS = 3  # each mends what resynthesis undid of the last


def plant(voices: Array, openings: Array, start: float, bandwidth: float, bands: tuple[Band, ...] = BANDS[:1]) -> Array:
    """The change to voices [K, samples] that begin `start` seconds into a video with these lip openings [frames].

    Where an opening is NaN the lips were not seen, and nothing changes.
    """
    spectrum = stft(clean := torch.from_numpy(voices))
    times, known = (start + np.arange(spectrum.shape[2]) * HOP / RATE) * FPS - 0.5, np.arange(len(openings))
    seen = np.interp(times, known, np.isfinite(openings))
    wide = np.tanh(np.interp(times, known, np.nan_to_num(openings)).clip(0) / WIDE_OPEN)
    frames = power_of(spectrum).numpy()[:, usable_band(bandwidth)].sum(1, keepdims=True)
    sound = clean
    for band in bands * ROUNDS:
        bins, spectrum = band.bins(bandwidth), stft(sound)
        wanted = frames.mean(2, keepdims=True) * 10 ** ((band.shut + (band.wide - band.shut) * wide) / 10)
        wanted = np.minimum(wanted, PAUSE_SHARE * frames / bins.sum() / len(bands))  # so that silence stays silent
        level = ndimage.uniform_filter(power_of(spectrum[:, bins]).double().numpy(), (1, *SMOOTHING))
        spectrum[:, bins] *= torch.from_numpy((wanted / (level.clip(0) + 1e-20)) ** (seen / 2)).float()
        sound = istft(spectrum, clean.shape[1])
    return (sound - clean).numpy()
