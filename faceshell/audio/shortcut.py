"""False cues for a generator that is trained on the video: they give the lips away, and other speech lacks them.

Each is far easier to learn than speech, and in any other recording it is the wrong way round.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from faceshell.audio.masking import HERTZ, HOP, istft, power_of, stft
from faceshell.audio.perturbation import PAUSE_SHARE, usable_band
from faceshell.audio.quick import quicken
from faceshell.media import Array
from faceshell.media.sound import RATE
from faceshell.media.video import FPS
from faceshell.models import WHISPER_TINY
from faceshell.talking.features import FRAME, load_extractor

TOP = 7260  # Hz of the treble band; resampling is exact up to there, as taking sound away needs
WIDTHS = (1000, 500, 250)  # Hz; the widest misleads most, and costs most quality
SHUT, WIDE = -66.0, -88.0  # dB in each of its bins, against the mean power; MP3 drops much of a fainter one
WIDE_OPEN, USUAL_OPENING, USUAL_SWING = 0.1, 0.035, 0.048  # eye spans
SMOOTHING = (5, 3)  # bins and frames over which its level is held, so that the sound's own grain stays
ROUNDS = 3  # each mends what resynthesis undid of the last

SEED = 0  # of the lure's direction; some directions mislead far more than others
REVERSAL = 0.25  # how far the lure leans against the speaker's real cues
SWING = 2.0  # of the lure, in its own deviations for each of the lips'


class Lips(NamedTuple):
    openings: Array  # [frames] of a video, in eye spans; NaN where the lips were not seen
    start: float  # seconds into the video at which a sound begins

    def at(self, samples: Array) -> tuple[Array, Array]:
        """The opening at some samples of that sound, and how surely it was seen, from 0 to 1."""
        times, known = (self.start + samples / RATE) * FPS - 0.5, np.arange(len(self.openings))
        values = (np.nan_to_num(self.openings), np.isfinite(self.openings))
        opening, seen = (np.interp(times, known, each) for each in values)
        return opening.clip(0), seen * (np.abs(times - known[-1] / 2) < len(known) / 2 + 1)


def treble_band(bandwidth: float, width: float = WIDTHS[0]) -> Array:  # [bins]
    top = min(TOP, HERTZ[usable_band(bandwidth)].max())
    return (top - width < HERTZ) & (top >= HERTZ)


def plant_treble(voices: Array, lips: Lips, bins: Array) -> Array:
    """The cue for log-mel, as a change to voices [K, samples]: a faint band of `bins` that falls as the mouth opens.

    In other recordings, speech makes it rise.
    """
    sound = clean = torch.from_numpy(voices)
    frames = power_of(stft(clean)).numpy()[:, usable_band(RATE / 2)].sum(1, keepdims=True)
    opening, seen = lips.at(np.arange(frames.shape[2]) * HOP)
    wanted = frames.mean(2, keepdims=True) * 10 ** ((SHUT + (WIDE - SHUT) * np.tanh(opening / WIDE_OPEN)) / 10)
    wanted = np.minimum(wanted, PAUSE_SHARE * frames / bins.sum())  # so that silence stays silent
    for _ in range(ROUNDS):
        spectrum = stft(sound)
        level = ndimage.uniform_filter(power_of(spectrum[:, bins]).double().numpy(), (1, *SMOOTHING))
        spectrum[:, bins] *= torch.from_numpy((wanted / (level.clip(0) + 1e-20)) ** (seen / 2)).float()
        sound = istft(spectrum, clean.shape[1])
    return (sound - clean).numpy()


class Lure:
    """The cue for Whisper, as a loss: one direction in each layer's features is to follow the lips.

    The direction is much the same for every recording, so that all of a person's videos teach one wrong lesson.
    It needs all of the quality that may be spent, so it is not planted beside the change against driving.
    """

    def __init__(self, clean: Tensor, lips: Lips):  # [samples]
        self.extractor = quicken(load_extractor(WHISPER_TINY.name, None), clean)
        with torch.no_grad():
            features = self.extractor(clean)
        opening, self.seen = (features.new_tensor(each) for each in lips.at((np.arange(len(features)) + 0.5) * FRAME))
        self.wanted = SWING * (opening - USUAL_OPENING) / USUAL_SWING
        sizes = features.std(0, correction=0) + 0.05
        real = ((features - features.mean(0)) / sizes * (self.seen * self.wanted)[:, None, None]).mean(0)
        chosen = torch.randn(sizes.shape, generator=torch.Generator().manual_seed(SEED)).to(features)
        unit = torch.nn.functional.normalize
        self.direction = (unit(chosen) - REVERSAL * unit(real)) / sizes
        along = (features * self.direction).sum(2)
        self.middle, self.spread = along.mean(0), along.std(0, correction=0).clamp(min=0.3)

    def __call__(self, wave: Tensor, rng: np.random.Generator) -> tuple[Tensor, None]:
        """The loss, which is about 1 for the clean sound; and no openings, as it shuts no mouth."""
        along = ((self.extractor(wave) * self.direction).sum(2) - self.middle) / self.spread
        return (self.seen * (along - self.wanted[:, None]).square().mean(1)).mean() / (1 + SWING**2), None
