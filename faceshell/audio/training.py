"""The dual loop that trains the change to one piece of sound.

The attack loop visits each speech model at its own rate, and leaves the slope of the lips' opening behind. The
perceptual loop takes a step every time, along the latest slopes and against its own objectives, whose weights it
steers so as to hold the promised quality.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from faceshell.audio.channel import CHANNELS
from faceshell.audio.metrics import Quality, quality
from faceshell.audio.objectives import MouthClosure, excess_and_loudness, roughness
from faceshell.audio.perceptual import distances
from faceshell.audio.perturbation import Perturbation
from faceshell.audio.pieces import Voices
from faceshell.audio.recipe import AudioOptions
from faceshell.devices import device
from faceshell.media import Array
from faceshell.media.sound import RATE, resample
from faceshell.talking.driver import Design, Driver
from faceshell.talking.features import LogMel, Whisper
from faceshell.talking.head import Head

MARGINS = np.array([0.05, 0.003])  # above the promised PESQ and STOI, for what writing the file costs
STEERING = np.array([2.0, 40.0])  # how fast a shortfall in each raises its weight
CHECK_EVERY, CODEC_EVERY = 12, 16  # steps
SHIFT, GAIN = 320, 4.0  # the most samples and dB by which sharing is taken to move a sound; mostly far less
SHARED_RATES = (16_000, 44_100)  # Hz
LOUDNESS = 0.03  # weight on a squared dB
LARGEST_B = 2.5  # beyond this, tanh would leave no way back
MOMENTUM, MEMORY = 0.5, 0.97


@dataclass
class State:
    """All that a run needs to go on."""

    b: Tensor
    rng: np.random.Generator
    mean: Tensor  # Adam's moments
    square: Tensor
    damage: Tensor  # [mixes, samples] what a codec last did
    weights: Array = field(default_factory=lambda: np.array([0.06, 0.2]))  # on the two perceptual distances
    slopes: dict[tuple[int, int], Tensor] = field(default_factory=dict)  # by speech model and mix
    openings: dict[tuple[int, int], float] = field(default_factory=dict)
    quality: Quality | None = None
    step: int = 0


class Trainer:
    def __init__(self, voices: Voices, rate: int, drivers: Sequence[Driver], head: Head, options: AudioOptions):
        self.recipe, self.promise = options.settings, np.array(options.promise)
        self.clean, self.mixes = (torch.from_numpy(each).to(device()) for each in (voices.sounds, voices.mixes))
        self.clean_mixes = self.mixes @ self.clean
        self.perturbation = Perturbation(self.clean, bandwidth=rate / 2, free_phase=self.recipe.free_phase)
        self.steps = (options.steps or self.recipe.steps) * (len(self.mixes) + 1) // 2
        families: dict[tuple[str, int | None], list[Driver]] = {}
        for driver in drivers:
            families.setdefault((driver.design.features, driver.design.depth), []).append(driver)
        self.visits = [self.recipe.visits[_cost(family[0].design)] for family in families.values()]
        self.closures = [
            [MouthClosure(family, head, heard, rendered=self.recipe.rendered) for heard in self.clean_mixes]
            for family in families.values()
        ]

    def start(self, rng: np.random.Generator) -> State:
        b, mean, square = self.clean.new_zeros(3, *self.perturbation.shape)
        return State(b, rng, mean, square, torch.zeros_like(self.clean_mixes))

    def step(self, state: State) -> None:
        b = state.b.detach().requires_grad_()
        amounts = self.perturbation.amounts(b)
        change = self.perturbation(amounts)
        heard = self.mixes @ (self.clean + change)
        self._attack(state, heard.detach())

        excess, loudness = excess_and_loudness(self.perturbation, change)
        audible = distances(self.clean_mixes, heard, state.rng).mean(1) @ heard.new_tensor(state.weights)
        closure = sum(slope @ heard[mix] for (_, mix), slope in state.slopes.items()) / len(heard)
        penalties = self.recipe.excess * excess + self.recipe.smoothness * roughness(amounts) + LOUDNESS * loudness
        self._descend(state, torch.autograd.grad(closure + audible + penalties, b)[0])
        if state.step % CHECK_EVERY == 0:
            state.quality = self.measure(change.detach())
            shortfall = np.nan_to_num(self.promise + MARGINS - state.quality[:2])
            state.weights = (state.weights * np.exp((STEERING * shortfall).clip(-0.4, 0.7))).clip(2e-3, 100)

    def change(self, state: State) -> Tensor:  # [K, samples]
        return self.perturbation(self.perturbation.amounts(state.b))

    def finish(self, state: State) -> Tensor:
        """The change, turned down as far as the promise needs."""
        change = self.change(state)
        while (measured := self.measure(change)).falls_short(*self.promise + MARGINS / 2) and measured.snr < 60:
            change = change * turn_down(measured, *self.promise + MARGINS / 2)
        state.quality = measured
        return change

    def measure(self, change: Tensor) -> Quality:
        return quality(self.clean_mixes.cpu().numpy(), (self.mixes @ (self.clean + change)).cpu().numpy())

    def _attack(self, state: State, heard: Tensor) -> None:
        if state.step % CODEC_EVERY == CODEC_EVERY // 2:
            turn = state.step // CODEC_EVERY
            channel, rate = list(CHANNELS.values())[turn % len(CHANNELS)], SHARED_RATES[turn % len(SHARED_RATES)]
            for mix, sound in enumerate(heard.cpu().numpy()):
                shared = resample(channel(resample(sound, RATE, rate)[:, None], rate)[:, 0], rate, RATE)
                state.damage[mix] = heard.new_tensor(shared[: len(sound)] - sound)
        for family, (closures, every) in enumerate(zip(self.closures, self.visits, strict=True)):
            if state.step % every == 0:
                mix = state.step // every % len(heard)
                wave = (heard[mix] + state.damage[mix]).requires_grad_()
                moved = wave.roll(round(SHIFT * state.rng.uniform(-1, 1) ** 3)) * 10 ** (
                    state.rng.uniform(-GAIN, GAIN) / 20
                )
                openings = closures[mix](moved)
                # Squared, so that the drivers which are still open pull hardest.
                (state.slopes[family, mix],) = torch.autograd.grad(openings.square().mean(), wave)
                state.openings[family, mix] = openings.detach().mean().item()

    def _descend(self, state: State, slope: Tensor) -> None:
        """Adam, with an epsilon in proportion to the slopes, so that bins which hardly matter hardly move."""
        state.step += 1
        size = (state.square.lerp_(slope.square(), 1 - MEMORY) / (1 - MEMORY**state.step)).sqrt_()
        rate = self.recipe.rate * (1.03 - state.step / self.steps)
        mean = state.mean.lerp_(slope, 1 - MOMENTUM)
        state.b.addcdiv_(mean, size + (0.1 * size.mean() + 1e-20), value=-rate / (1 - MOMENTUM**state.step))
        state.b.clamp_(-LARGEST_B, LARGEST_B)


def turn_down(measured: Quality, least_pesq: float, least_stoi: float) -> float:
    """About the gain on a change that makes up a shortfall."""
    return float(
        np.clip(0.99 - np.fmax(0.35 * (least_pesq - measured.pesq), 6 * (least_stoi - measured.stoi)), 0.5, 0.99)
    )


def _cost(design: Design) -> int:
    return 0 if isinstance(design.extractor, LogMel) else 1 if isinstance(design.extractor, Whisper) else 2
