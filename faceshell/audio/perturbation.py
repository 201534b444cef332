"""The change to a sound: its capacity C, times tanh(B), on the clean phase."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from faceshell.audio.masking import HERTZ, HOP, faintest, istft, masking_threshold, power_of, stft
from faceshell.media import Array

LOWEST, HIGHEST = 60, 7400  # Hz; sound outside this range is left alone
PAUSE = 0.01  # of the mean power: a frame with less is a pause
# The most power that a frame's change may have, as a share of the frame's own. Digital silence stays silent.
PAUSE_SHARE, SPEECH_SHARE = 0.35, 0.8


def usable_band(bandwidth: float) -> Array:  # [bins]
    return (HERTZ >= LOWEST) & (min(HIGHEST, 0.92 * bandwidth) >= HERTZ)


class Perturbation:
    """For voices [K, samples] at 16 kHz. Each has its own B, on top of one that they share."""

    def __init__(self, voices: Tensor, *, bandwidth: float, free_phase: bool, spared: Array | None = None):
        """The `spared` bins are left alone."""
        self.voices = voices
        self.spectrum = spectrum = stft(voices)
        power = power_of(spectrum).cpu().double().numpy()
        levels = voices.square().mean(1).tolist()
        threshold = np.stack([masking_threshold(*pair) for pair in zip(power, map(faintest, levels), strict=True)])
        band = usable_band(bandwidth)
        room = threshold * (band if spared is None else band & ~spared)[:, None]
        frames = power[:, band].sum(1, keepdims=True)  # an offset or a rumble hides nothing
        share = np.where(frames < PAUSE * frames.mean(2, keepdims=True), PAUSE_SHARE, SPEECH_SHARE)
        room *= np.minimum(1, share * frames / room.sum(1, keepdims=True))
        self.threshold, self.capacity = voices.new_tensor(threshold), voices.new_tensor(np.sqrt(room))
        self.reach = self.capacity * torch.polar(torch.ones_like(self.capacity), spectrum.angle())
        envelope = _envelope(istft(spectrum * voices.new_tensor(band)[:, None], voices.shape[1]))
        self.pause_limits = torch.where(envelope < PAUSE * envelope.mean(1, True), PAUSE_SHARE * envelope, torch.inf)
        self.shape = (len(voices) + (len(voices) > 1), *spectrum.shape[1:], 1 + free_phase)

    def amounts(self, b: Tensor) -> Tensor:
        """The share [K, bins, frames, 1 or 2] of the capacity that is used: along the clean phase, and across it."""
        b = b if len(b) == 1 else b[:1] + b[1:]
        size = (b.square().sum(-1, keepdim=True) + 1e-8).sqrt()
        return b * (size.tanh() / size)

    def __call__(self, amounts: Tensor) -> Tensor:
        """The change [K, samples]."""
        share = amounts[..., 0] if amounts.shape[-1] == 1 else torch.view_as_complex(amounts)
        change = istft(self.reach * share, self.voices.shape[1])
        # A frame at the edge of a word would spill its change into the pause beside it.
        gains = (self.pause_limits / (_envelope(change.detach()) + 1e-20)).clamp(max=1).sqrt()
        smooth = functional.interpolate(gains[None], (gains.shape[1] - 1) * HOP + 1, mode="linear", align_corners=True)
        return change * smooth[0, :, : change.shape[1]]


def _envelope(sound: Tensor) -> Tensor:
    """The mean square [K, frames + 1] of the 16 ms around each frame's middle."""
    return functional.avg_pool1d(functional.pad(sound.square(), (HOP, 2 * HOP)), 2 * HOP, HOP)
