"""What the change is optimised for: shut lips, and nothing to hear."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from faceshell.audio.masking import HERTZ, power_of, stft
from faceshell.audio.openings import LEAST_RANGE
from faceshell.audio.perturbation import Perturbation
from faceshell.audio.quick import quicken
from faceshell.audio.recipe import AudioRecipe
from faceshell.talking.driver import Driver
from faceshell.talking.head import Head
from faceshell.talking.lips import projected_gap, rendered_gap

SHUT_FRAMES = 0.1  # the weight of frames whose clean gap is below its median
SHUT_SHARE = 0.15  # of the frames, that stand for a shut mouth
# Flat, and as loudness meters weigh sound: without the deepest bass, and 4 dB up in the treble.
WEIGHTINGS = torch.tensor(
    np.array([HERTZ >= 0, HERTZ**2 / (HERTZ**2 + 60**2) * (2.5 - 1.5 / (1 + (HERTZ / 1900) ** 4))])
)


class MouthClosure:
    """How far a head's lips part, for drivers that share a speech model and for one clean sound."""

    def __init__(self, drivers: Sequence[Driver], head: Head, clean: Tensor, recipe: AudioRecipe):
        self.drivers = [copy.deepcopy(driver).to(clean.device) for driver in drivers]
        self.head, self.route = head.to(clean.device), rendered_gap if recipe.rendered else projected_gap
        self.recipe, self.extractor = recipe, quicken(drivers[0].design.extractor, clean)
        with torch.no_grad():
            gaps = self._gaps(features := self.extractor(clean))
        weights = torch.where(gaps >= gaps.median(1, keepdim=True).values, 1, SHUT_FRAMES)
        weights /= weights.sum(1, keepdim=True)
        self.weights = weights / (weights * gaps).sum(1, keepdim=True).clamp(min=LEAST_RANGE)
        self.spread = features.std(0, correction=0)
        # On log-mel it would only ask for silence, which the drivers do better without.
        self.probe = Probe(features, gaps.mean(0), self.spread) if features.shape[1] > 1 else None

    def __call__(self, wave: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """The loss, and each driver's opening [drivers] as a share of the clean one."""
        features = self.extractor(wave)
        # As another microphone or voice would, so that no one channel is relied on.
        offsets = self.recipe.offsets * self.spread * wave.new_tensor(rng.normal(size=self.spread.shape))
        openings = (self.weights * self._gaps(features + offsets)).sum(1)
        if self.probe is None:
            return openings.mean(), openings
        return self.recipe.model_weight * (openings.mean() + self.recipe.probe_weight * self.probe(features)), openings

    def _gaps(self, features: Tensor) -> Tensor:
        return torch.stack([self.route(self.head, driver(features[None])[0]) for driver in self.drivers]).relu()


class Probe:
    """For each layer of a speech model, the line from this speaker's shut frames to their open ones.

    Whatever network a forger puts on those features, it hears a shut mouth where they look like one.
    """

    def __init__(self, features: Tensor, gaps: Tensor, spread: Tensor):  # [frames, L, C], [frames], [L, C]
        self.open, self.shut = gaps >= gaps.median(), features[gaps <= gaps.quantile(SHUT_SHARE)].mean(0)
        line = (features[self.open].mean(0) - self.shut) / (
            spread + 0.1 * spread.flatten().quantile(0.5) + 1e-6
        ).square()
        self.line = line / self._along(features, line).clamp(min=1e-3)[:, None]

    def __call__(self, features: Tensor) -> Tensor:
        """1 for the clean sound, and 0 once every open frame has reached the shut ones."""
        return self._along(features, self.line).mean()

    def _along(self, features: Tensor, line: Tensor) -> Tensor:  # [L]
        return ((features[self.open] - self.shut) * line).sum(2).relu().mean(0)


def excess_and_loudness(perturbation: Perturbation, change: Tensor) -> tuple[Tensor, Tensor]:
    """Of a change [K, samples] after resynthesis: its power above the mask, and the squared dB it moves loudness by."""
    spectrum, clean = stft(change, 2), perturbation.spectrum[..., ::2]
    excess = (power_of(spectrum) / perturbation.threshold[..., ::2]).clamp(min=1).log().mean()
    before, after = (power_of(each).sum(2) @ WEIGHTINGS.T.to(change) + 1e-12 for each in (clean, clean + spectrum))
    return excess, (10 * torch.log10(after / before)).square().mean()


def roughness(amounts: Tensor) -> Tensor:  # [K, bins, frames, parts]
    return amounts.diff(dim=1).square().mean() + amounts.diff(dim=2).square().mean()
