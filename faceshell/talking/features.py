"""What talking-face generators listen to, as differentiable functions of a 16 kHz waveform."""

import functools
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from faceshell import models
from faceshell.devices import device
from faceshell.errors import FaceShellError
from faceshell.media.sound import RATE
from faceshell.media.video import FPS

MEL = "mel"
FRAME = RATE // FPS  # samples
WINDOW = 30 * FPS  # frames that a model hears at once: Whisper's limit
OVERLAP = FPS  # frames of context at the inner edges of a longer sound's windows
WAV2VEC2_KINDS = ("wav2vec2", "hubert", "wavlm", "data2vec-audio", "unispeech", "unispeech-sat", "wav2vec2-conformer")


class Extractor(ABC):
    per_frame = 2  # steps of `states` in a video frame

    @abstractmethod
    def states(self, wave: Tensor) -> Tensor:
        """[samples] -> [steps, layers, channels], just as the model's own library gives them."""

    def __call__(self, wave: Tensor) -> Tensor:
        """[samples] -> [frames, layers, channels], one for each video frame that has begun.

        The work is done on the device, and the features come back to where the sound is.
        """
        count = frame_count(len(wave))
        if count <= WINDOW:
            return self._pooled(self.states(wave.to(device())), count).to(wave.device)
        parts = []
        for start in range(0, count, WINDOW - 2 * OVERLAP):
            first = min(max(start - OVERLAP, 0), count - WINDOW)
            heard = self(wave[first * FRAME : (first + WINDOW) * FRAME])
            parts.append(heard[start - first :][: WINDOW - 2 * OVERLAP])
        return torch.cat(parts)

    def _by_frame(self, states: Tensor, count: int) -> Tensor:  # [steps, L, C] -> [count, per_frame, L, C]
        missing = max(count * self.per_frame - len(states), 0)
        whole = torch.cat([states[: count * self.per_frame], states[-1:].expand(missing, -1, -1)])
        return whole.unflatten(0, (count, self.per_frame))

    def _pooled(self, states: Tensor, count: int) -> Tensor:
        return self._by_frame(states, count).mean(1)


class LogMel(Extractor):
    """80 bands from 55 to 7600 Hz, in log10 of power, every 10 ms."""

    per_frame = 4
    SIZE, FLOOR = 512, 1e-7

    def __init__(self) -> None:
        from transformers.audio_utils import mel_filter_bank

        bank = mel_filter_bank(self.SIZE // 2 + 1, 80, 55, 7600, RATE, norm="slaney", mel_scale="slaney")
        self.bank = torch.from_numpy(bank).float().to(device())

    def states(self, wave: Tensor) -> Tensor:
        power = _power(wave, self.SIZE, FRAME // self.per_frame, "constant")
        return (power @ self.bank).clamp(min=self.FLOOR).log10()[:, None]

    def _pooled(self, states: Tensor, count: int) -> Tensor:
        return self._by_frame(states, count).flatten(1)[:, None]


class Whisper(Extractor):
    """Every hidden state of the encoder, for sound padded to 30 s."""

    def __init__(self, name: str):
        self.settings = models.pretrained("WhisperFeatureExtractor", name)
        self.encoder = _frozen("WhisperModel", name).encoder
        self.bank = torch.from_numpy(self.settings.mel_filters).float().to(device())

    def spectrum(self, wave: Tensor, samples: int = WINDOW * FRAME) -> Tensor:
        """Log-mel [bands, steps] of sound padded to so many samples."""
        padded = functional.pad(wave, (0, samples - len(wave)))
        power = _power(padded, self.settings.n_fft, self.settings.hop_length, "reflect")[:-1]
        logs = (power @ self.bank).clamp(min=1e-10).log10().T
        return (torch.maximum(logs, logs.max() - 8) + 4) / 4

    def states(self, wave: Tensor) -> Tensor:
        return torch.stack(self.encoder(self.spectrum(wave)[None], output_hidden_states=True).hidden_states, 2)[0]


class Wav2Vec2(Extractor):
    """Every hidden state of a model of the wav2vec2 or HuBERT kind, or those of its first `depth` layers."""

    SHORTEST = 400  # samples that its convolutions span

    def __init__(self, name: str, depth: int | None = None):
        self.settings = models.pretrained("AutoFeatureExtractor", name)
        self.model = _frozen("AutoModel", name, **({"num_hidden_layers": depth} if depth else {}))
        if self.settings.sampling_rate != RATE or self.model.config.inputs_to_logits_ratio * self.per_frame != FRAME:
            raise FaceShellError(f"{name} does not give 50 steps a second from 16 kHz sound; name another model.")

    def normalised(self, wave: Tensor) -> Tensor:
        if self.settings.do_normalize:
            wave = (wave - wave.mean()) / (wave.var(correction=0) + 1e-7).sqrt()
        return functional.pad(wave, (0, max(self.SHORTEST - len(wave), 0)))

    def states(self, wave: Tensor) -> Tensor:
        return torch.stack(self.model(self.normalised(wave)[None], output_hidden_states=True).hidden_states, 2)[0]


@functools.cache
def load_extractor(name: str, depth: int | None = None) -> Extractor:
    """`mel`, or a Whisper, wav2vec2 or HuBERT model by its Hub name or folder."""
    if name == MEL:
        return LogMel()
    kind = models.pretrained("AutoConfig", name).model_type
    if kind == "whisper":
        return Whisper(name)
    if kind not in WAV2VEC2_KINDS:
        raise FaceShellError(f"{name} is a {kind} model; name one of the Whisper, wav2vec2 or HuBERT kind.")
    return Wav2Vec2(name, depth)


def frame_count(samples: int) -> int:
    return -(-samples // FRAME)


def _frozen(kind: str, name: str, **options: Any) -> Any:
    return models.pretrained(kind, name, dtype=torch.float32, **options).to(device()).requires_grad_(False)


def _power(wave: Tensor, size: int, hop: int, padding: str) -> Tensor:  # [samples] -> [steps, bins]
    window = torch.hann_window(size, device=wave.device)
    spectrum = torch.stft(wave, size, hop, window=window, pad_mode=padding, return_complex=True).T
    return spectrum.real.square() + spectrum.imag.square()
