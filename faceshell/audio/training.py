"""The dual loop that trains the change to one piece of sound.

The attack loop visits each speech model at its own rate, and leaves the slope of the lips' opening behind. The
perceptual loop takes a step every time, along the latest slopes and against its own objectives, whose weights it
steers so as to hold the promised quality.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from faceshell.audio.channel import CHANNELS, narrowed
from faceshell.audio.metrics import Quality, quality
from faceshell.audio.objectives import MouthClosure, excess_and_loudness, roughness
from faceshell.audio.perceptual import distances
from faceshell.audio.perturbation import Perturbation
from faceshell.audio.pieces import Voices
from faceshell.audio.recipe import AudioOptions
from faceshell.audio.shortcut import WIDTHS, Lips, Lure, plant_treble, treble_band
from faceshell.devices import device
from faceshell.media import Array
from faceshell.media.sound import RATE, resample
from faceshell.talking.driver import Design, Driver
from faceshell.talking.features import LogMel, Whisper
from faceshell.talking.head import Head

MARGINS = np.array([0.05, 0.003])  # above the promised PESQ and STOI, for what writing the file costs
BEST = np.array([4.64, 1.0])  # those of a sound against itself
GROWTH = np.array([0.7, 1.0])  # the power of the shortfall from that, by which each distance grows
FIRST_GOALS = np.array([1.2, 0.06])  # for the distances at the balanced strength, until real measures set them
STEERING = 0.25  # how fast a distance over its goal raises its weight
CHECK_EVERY, CODEC_EVERY, LURE_EVERY = 16, 24, 3  # steps
SHIFT, GAIN = 320, 4.0  # the most samples and dB by which sharing is taken to move a sound; mostly far less
SHARED_RATES = (16_000, 44_100)  # Hz
LOUDNESS = 0.12  # weight on a squared dB
LARGEST_B = 2.5  # beyond this, tanh would leave no way back
LEAST_LEVEL = 0.1  # of the trained change, below which the planted one is turned down too
PLANTED_SHARE = 0.7  # of the quality that may be spent, which the treble cue may take
SPILL = 3  # bins by which a change spreads in resynthesis
MOMENTUM, MEMORY = 0.5, 0.97
Sound = TypeVar("Sound", Tensor, Array)


@dataclass
class State:
    """All that a run needs to go on."""

    b: Tensor
    rng: np.random.Generator
    mean: Tensor  # Adam's moments
    square: Tensor
    damage: Tensor  # [mixes, samples] what a codec last did
    goals: Array  # [2] for the two perceptual distances
    steps: int  # in all
    weights: Array = field(default_factory=lambda: np.array([0.15, 0.4]))  # on the two perceptual distances
    distances: Array = field(default_factory=lambda: np.zeros(2))  # as lately seen
    slopes: dict[tuple[int, int], Tensor] = field(default_factory=dict)  # by speech model and mix
    openings: dict[tuple[int, int], float] = field(default_factory=dict)
    quality: Quality | None = None
    step: int = 0


class Trainer:
    def __init__(
        self,
        voices: Voices,
        rate: int,
        drivers: Sequence[Driver],
        head: Head,
        options: AudioOptions,
        lips: Lips | None = None,
    ):
        """Given the real `lips`, false cues against training are planted too."""
        self.recipe, self.promise = options.settings, np.array(options.promise)
        self.clean, self.mixes = (torch.from_numpy(each).to(device()) for each in (voices.sounds, voices.mixes))
        self.clean_mixes = self.mixes @ self.clean
        self.planted, spared = self._plant(voices.sounds, lips, rate / 2) if lips else (0 * self.clean, None)
        self.perturbation = Perturbation(
            self.clean, bandwidth=rate / 2, free_phase=self.recipe.free_phase, spared=spared
        )
        self.steps = options.steps or self.recipe.steps
        self.objectives: list[list[MouthClosure | Lure]]  # by speech model and mix
        if lips and options.against == "training":
            self.visits, self.objectives = [LURE_EVERY], [[Lure(heard, lips) for heard in self.clean_mixes]]
        else:
            families: dict[tuple[str, int | None], list[Driver]] = {}
            for driver in drivers:
                families.setdefault((driver.design.features, driver.design.depth), []).append(driver)
            self.visits = [self.recipe.visits[_cost(family[0].design)] for family in families.values()]
            self.objectives = [
                [MouthClosure(family, head, heard, self.recipe) for heard in self.clean_mixes]
                for family in families.values()
            ]

    def start(self, rng: np.random.Generator) -> State:
        b, mean, square = self.clean.new_zeros(3, *self.perturbation.shape)
        goals = FIRST_GOALS * ((BEST - self.promise) / (BEST - AudioOptions().promise)) ** GROWTH
        steps = self.steps * (len(self.mixes) + 1) // 2
        return State(b, rng, mean, square, torch.zeros_like(self.clean_mixes), goals, steps)

    def step(self, state: State) -> None:
        b = state.b.detach().requires_grad_()
        amounts = self.perturbation.amounts(b)
        change = self.perturbation(amounts)
        heard = self.mixes @ (self.clean + self.planted + change)
        self._attack(state, heard.detach())

        excess, loudness = excess_and_loudness(self.perturbation, change)
        distance = distances(self.clean_mixes, heard, state.rng).mean(1)
        audible = distance @ heard.new_tensor(state.weights)
        closure = sum(slope @ heard[mix] for (_, mix), slope in state.slopes.items()) / len(heard)
        penalties = self.recipe.excess * excess + self.recipe.smoothness * roughness(amounts) + LOUDNESS * loudness
        self._descend(state, torch.autograd.grad(closure + audible + penalties, b)[0])
        self._steer(state, distance.detach().cpu().numpy(), change.detach())

    def change(self, state: State) -> Tensor:  # [K, samples]
        return self.planted + self.perturbation(self.perturbation.amounts(state.b))

    def finish(self, state: State) -> Tensor:
        """The change, turned down as far as the promise needs."""
        change, level = (whole := self.change(state)), 1.0
        while (measured := self.measure(change)).falls_short(*self.promise + MARGINS / 2) and measured.snr < 60:
            level *= turn_down(measured, *self.promise + MARGINS / 2)
            change = at_level(whole, self.planted, level)
        state.quality = measured
        return change

    def measure(self, change: Tensor) -> Quality:
        return quality(self.clean_mixes.cpu().numpy(), (self.mixes @ (self.clean + change)).cpu().numpy())

    def _plant(self, voices: Array, lips: Lips, bandwidth: float) -> tuple[Tensor, Array]:
        """The widest treble cue that leaves quality to train with, and the bins that training must then spare."""
        least = BEST - PLANTED_SHARE * (BEST - self.promise)
        for width in WIDTHS:
            bins = treble_band(bandwidth, width)
            planted = self.clean.new_tensor(plant_treble(voices, lips, bins))
            if not self.measure(planted).falls_short(*least):
                break
        return planted, ndimage.binary_dilation(bins, iterations=SPILL)

    def _attack(self, state: State, heard: Tensor) -> None:
        if state.step % CODEC_EVERY == CODEC_EVERY // 2:
            turn = state.step // CODEC_EVERY
            channel, rate = list(CHANNELS.values())[turn % len(CHANNELS)], SHARED_RATES[turn % len(SHARED_RATES)]
            for mix, sound in enumerate(heard.cpu().numpy()):
                shared = resample(channel(resample(sound, RATE, rate)[:, None], rate)[:, 0], rate, RATE)
                state.damage[mix] = heard.new_tensor(shared[: len(sound)] - sound)
        for family, (objectives, every) in enumerate(zip(self.objectives, self.visits, strict=True)):
            if state.step % every == 0:
                mix = state.step // every % len(heard)
                wave = (heard[mix] + state.damage[mix]).requires_grad_()
                moved = wave.roll(round(SHIFT * state.rng.uniform(-1, 1) ** 3)) * 10 ** (
                    state.rng.uniform(-GAIN, GAIN) / 20
                )
                if state.rng.random() < self.recipe.narrowed:
                    moved = narrowed(moved, state.rng)
                loss, openings = objectives[mix](moved, state.rng)
                (state.slopes[family, mix],) = torch.autograd.grad(loss, wave)
                if openings is not None:
                    state.openings[family, mix] = openings.detach().mean().item()

    def _steer(self, state: State, distance: Array, change: Tensor) -> None:
        """Weigh the two distances [2] so as to hold each at its goal, which real PESQ and STOI set now and then."""
        state.distances += (distance - state.distances) / 2
        if state.step % CHECK_EVERY == 0:
            state.quality = self.measure(self.planted + change)
            room = np.nan_to_num((BEST - self.promise - MARGINS) / (BEST - state.quality[:2]).clip(1e-3), nan=1.0)
            state.goals = (state.distances * room.clip(0.3, 3) ** GROWTH).clip(1e-4)
        over = np.log((state.distances / state.goals).clip(0.5, 2))
        state.weights = (state.weights * np.exp(STEERING * over)).clip(2e-3, 100)

    def _descend(self, state: State, slope: Tensor) -> None:
        """Adam, with an epsilon in proportion to the slopes, so that bins which hardly matter hardly move."""
        state.step += 1
        size = (state.square.lerp_(slope.square(), 1 - MEMORY) / (1 - MEMORY**state.step)).sqrt_()
        rate = self.recipe.rate * (1.03 - (state.step / state.steps) ** 1.5)
        mean = state.mean.lerp_(slope, 1 - MOMENTUM)
        state.b.addcdiv_(mean, size + (0.1 * size.mean() + 1e-20), value=-rate / (1 - MOMENTUM**state.step))
        state.b.clamp_(-LARGEST_B, LARGEST_B)


def turn_down(measured: Quality, least_pesq: float, least_stoi: float) -> float:
    """About the gain on a change that makes up a shortfall."""
    return float(
        np.clip(0.99 - np.fmax(0.35 * (least_pesq - measured.pesq), 6 * (least_stoi - measured.stoi)), 0.5, 0.99)
    )


def at_level(change: Sound, planted: Sound, level: float) -> Sound:
    """A change turned down. The part of it that was planted goes last, as that must be exact."""
    return level * change + (min(level / LEAST_LEVEL, 1) - level) * planted


def _cost(design: Design) -> int:
    return 0 if isinstance(design.extractor, LogMel) else 1 if isinstance(design.extractor, Whisper) else 2
