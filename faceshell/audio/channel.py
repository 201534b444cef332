"""What may happen to a sound: real codecs, there and back, and a forger's cheap clean-ups."""

import io
from collections.abc import Callable
from dataclasses import dataclass

import av
import numpy as np
import torch
from torch import Tensor

from faceshell.audio.masking import istft, power_of, stft
from faceshell.media import Array
from faceshell.media.sound import RATE, decode_sound, encode_sound, resample


@dataclass(frozen=True)
class Channel:
    title: str
    container: str  # one that records the codec's delay, so that the sound comes back in place
    codec: str
    bit_rate: int = 64_000

    def __call__(self, sound: Array, rate: int) -> Array:
        """Sound [samples, channels], encoded and decoded. It is resampled on the way if the codec needs that."""
        with av.open(file := io.BytesIO(), "w", self.container) as container:
            encode_sound(container, self.codec, self.bit_rate, sound, rate)
        file.seek(0)
        with av.open(file, "r", self.container) as container:
            decoded = np.concatenate(list(decode_sound(container, container.streams.audio[0], rate)))
        return np.pad(decoded[: len(sound)], ((0, max(len(sound) - len(decoded), 0)), (0, 0)))


CHANNELS = {
    "mp3": Channel("MP3", "mp3", "libmp3lame"),
    "aac": Channel("AAC", "mp4", "aac"),
    "opus": Channel("Opus", "ogg", "libopus"),
}


def band_passed(sound: Tensor, low: float, high: float) -> Tensor:  # [samples] at 16 kHz, and Hz
    """With an eighth-order Butterworth's slopes, and no delay."""
    hertz = np.fft.rfftfreq(len(sound), 1 / RATE).clip(1)
    gains = ((1 + (low / hertz) ** 16) * (1 + (hertz / high) ** 16)) ** -0.5
    return torch.fft.irfft(torch.fft.rfft(sound) * sound.new_tensor(gains), len(sound))


def narrowed(sound: Tensor, rng: np.random.Generator) -> Tensor:
    """Without its bass or its treble, from a random frequency."""
    return band_passed(
        sound, *((rng.uniform(100, 350), np.inf) if rng.random() < 0.5 else (0, rng.uniform(3500, 6000)))
    )


def _denoised(sound: Array) -> Array:
    """By spectral subtraction, with the noise taken from the quietest fifth of the frames."""
    power = power_of(spectrum := stft(torch.tensor(sound)))
    noise = power[:, power.sum(0) <= power.sum(0).quantile(0.2)].mean(1, keepdim=True)
    return istft(spectrum * (1 - 3 * noise / (power + 1e-20)).clamp(min=0.01).sqrt(), len(sound)).numpy()


CLEAN_UPS: dict[str, Callable[[Array], Array]] = {  # of mono sound at 16 kHz
    "denoised": _denoised,
    "low-pass": lambda sound: band_passed(torch.tensor(sound), 0, 5000).numpy(),
    "high-pass": lambda sound: band_passed(torch.tensor(sound), 250, np.inf).numpy(),
    "8khz": lambda sound: resample(resample(sound, RATE, 8000), 8000, RATE)[: len(sound)],
    "noise": lambda sound: sound + sound.std() / 10**1.5 * np.random.default_rng(0).standard_normal(len(sound), "f4"),
}
