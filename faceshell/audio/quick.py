"""Cheaper stand-ins for the speech models, for the training loop alone. Verdicts use the models themselves."""

import contextlib
import copy
import functools
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from faceshell import int8
from faceshell.data import SPEECH
from faceshell.media.sound import read_sound
from faceshell.talking.features import FRAME, Extractor, Wav2Vec2, Whisper

PADDING_STRIDE = 8  # one step of padding in so many is attended to, and counts for them all
CHUNK = 32  # steps of wav2vec2 whose convolutions are run together: few enough to stay in the processor's cache


def quicken(extractor: Extractor, clean: Tensor) -> Extractor:
    """An extractor for small changes to the sound `clean`."""
    if isinstance(extractor, Whisper):
        return _QuickWhisper(extractor, clean)
    if isinstance(extractor, Wav2Vec2) and clean.is_cpu and int8.available():
        config = extractor.model.config
        if (config.model_type, config.feat_extract_norm, config.conv_bias) == ("wav2vec2", "group", False):
            return _quick_wav2vec2(extractor)
    return extractor


class _QuickWhisper(Extractor):
    """Whisper pads sound to 30 s. The padding hardly notices a change to the speech, so its keys are kept."""

    def __init__(self, whisper: Whisper, clean: Tensor):
        self.whisper, self.steps = whisper, min(len(clean) * self.per_frame // FRAME + 10, 1500)
        with torch.no_grad():
            states = whisper.states(clean)[self.steps + PADDING_STRIDE // 2 :: PADDING_STRIDE]
            self.padding = [
                self._project(layer, states[:, index])[1:] for index, layer in enumerate(whisper.encoder.layers)
            ]
        self.bias = functional.pad(states.new_full((1, len(states)), math.log(PADDING_STRIDE)), (self.steps, 0))

    def states(self, wave: Tensor) -> Tensor:
        encoder = self.whisper.encoder
        spectrum = self.whisper.spectrum(wave, self.steps * FRAME // self.per_frame)
        hidden = functional.gelu(encoder.conv2(functional.gelu(encoder.conv1(spectrum)))).T
        states = [hidden + encoder.embed_positions.weight[: self.steps]]
        for layer, padding in zip(encoder.layers, self.padding, strict=True):
            query, *own = self._project(layer, states[-1])
            keys, values = (torch.cat(pair, 2) for pair in zip(own, padding, strict=True))
            attended = functional.scaled_dot_product_attention(query, keys, values, self.bias)
            hidden = states[-1] + layer.self_attn.out_proj(attended[0].transpose(0, 1).flatten(1))
            states.append(hidden + layer.fc2(functional.gelu(layer.fc1(layer.final_layer_norm(hidden)))))
        return torch.stack([*states[:-1], encoder.layer_norm(states[-1])], 1)

    @staticmethod
    def _project(layer: Any, hidden: Tensor) -> list[Tensor]:
        """Queries, keys and values [1, heads, steps, width]."""
        attention, normed = layer.self_attn, layer.self_attn_layer_norm(hidden)
        parts = (attention.q_proj, attention.k_proj, attention.v_proj)
        return [each(normed).unflatten(1, (attention.num_heads, -1)).transpose(0, 1)[None] for each in parts]


class _QuickWav2Vec2(Extractor):
    """The same network in 8-bit arithmetic, with its convolutions as matrix products."""

    def __init__(self, exact: Wav2Vec2):
        self.exact, (self.first, *later) = exact, exact.model.feature_extractor.conv_layers
        self.convolutions = nn.Sequential()
        for layer in later:
            weight = layer.conv.weight.transpose(1, 2).flatten(1)
            linear = nn.Linear(weight.shape[1], len(weight), bias=False, device="meta")
            linear.weight = nn.Parameter(weight, requires_grad=False)
            self.convolutions.extend([_Windows(layer.conv.kernel_size[0]), linear, nn.GELU()])
        shared = {id(each): each for each in exact.model.parameters()}
        self.encoder = copy.deepcopy(exact.model.encoder, shared)
        sample = torch.from_numpy(read_sound(SPEECH, seconds=2))
        int8.convert(nn.ModuleList([self.convolutions, self.encoder]), lambda: self.states(sample))

    def states(self, wave: Tensor) -> Tensor:
        # The first convolution is normalised over time, which a change of its weights does as well.
        conv, norm = self.first.conv, self.first.layer_norm
        taps, weight = self.exact.normalised(wave).unfold(0, conv.kernel_size[0], conv.stride[0]), conv.weight[:, 0]
        taps = taps - taps.mean(0)
        variances = ((weight @ (taps.T @ taps / len(taps))) * weight).sum(1)
        weight = weight * (norm.weight / (variances + norm.eps).sqrt())[:, None]

        stride = FRAME // self.per_frame // conv.stride[0]
        span = (self.exact.SHORTEST - conv.kernel_size[0]) // conv.stride[0] + 1
        chunks = (
            taps[start : start + (CHUNK - 1) * stride + span]
            for start in range(0, len(taps) - span + 1, CHUNK * stride)
        )
        heard = torch.cat(
            [self.convolutions(functional.gelu(functional.linear(each, weight, norm.bias))) for each in chunks]
        )
        states: list[Tensor] = []
        with contextlib.ExitStack() as hooks:
            for layer in self.encoder.layers:
                hooks.enter_context(layer.register_forward_pre_hook(lambda _, inputs: states.append(inputs[0])))
            last = self.encoder(self.exact.model.feature_projection(heard[None])[0]).last_hidden_state
        return torch.stack([*states, last], 2)[0]


_quick_wav2vec2 = functools.cache(_QuickWav2Vec2)


class _Windows(nn.Module):
    """[steps, C] -> [steps / 2, size * C]: what a convolution with a stride of 2 sees."""

    def __init__(self, size: int):
        super().__init__()
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        count = (len(x) - self.size) // 2 + 1
        return x[: 2 * count].reshape(count, -1) if self.size == 2 else _Triples.apply(x[: 2 * count + 1])


class _Triples(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return torch.cat([x[:-1].reshape(len(x) // 2, -1), x[2::2]], 1)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> Tensor:
        parts = upstream[0].unflatten(1, (3, -1))
        slopes = torch.empty(2 * len(parts) + 1, parts.shape[2])
        slopes[:-1].view(len(parts), 2, -1).copy_(parts[:, :2])
        slopes[-1] = 0
        slopes[2::2] += parts[:, 2]
        return slopes
