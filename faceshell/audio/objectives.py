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
from faceshell.talking.driver import Driver
from faceshell.talking.head import Head
from faceshell.talking.lips import projected_gap, rendered_gap

SHUT_FRAMES = 0.1  # the weight of frames whose clean gap is below its median
# Flat, and as loudness meters weigh sound: without the deepest bass, and 4 dB up in the treble.
WEIGHTINGS = torch.tensor(
    np.array([HERTZ >= 0, HERTZ**2 / (HERTZ**2 + 60**2) * (2.5 - 1.5 / (1 + (HERTZ / 1900) ** 4))])
)


class MouthClosure:
    """How far a head's lips part, for drivers that share a speech model and for one clean sound."""

    def __init__(self, drivers: Sequence[Driver], head: Head, clean: Tensor, *, rendered: bool):
        self.drivers = [copy.deepcopy(driver).to(clean.device) for driver in drivers]
        self.head, self.route = head.to(clean.device), rendered_gap if rendered else projected_gap
        self.extractor = quicken(drivers[0].design.extractor, clean)
        with torch.no_grad():
            gaps = self._gaps(clean)
        weights = torch.where(gaps >= gaps.median(1, keepdim=True).values, 1, SHUT_FRAMES)
        weights /= weights.sum(1, keepdim=True)
        self.weights = weights / (weights * gaps).sum(1, keepdim=True).clamp(min=LEAST_RANGE)

    def __call__(self, wave: Tensor) -> Tensor:
        """Each driver's opening [drivers], as a share of the clean one."""
        return (self.weights * self._gaps(wave)).sum(1)

    def _gaps(self, wave: Tensor) -> Tensor:
        features = self.extractor(wave)[None]
        return torch.stack([self.route(self.head, driver(features)[0]) for driver in self.drivers]).relu()


def excess_and_loudness(perturbation: Perturbation, change: Tensor) -> tuple[Tensor, Tensor]:
    """Of a change [K, samples] after resynthesis: its power above the mask, and the squared dB it moves loudness by."""
    spectrum, clean = stft(change, 2), perturbation.spectrum[..., ::2]
    excess = (power_of(spectrum) / perturbation.threshold[..., ::2]).clamp(min=1).log().mean()
    before, after = (power_of(each).sum(2) @ WEIGHTINGS.T.to(change) + 1e-12 for each in (clean, clean + spectrum))
    return excess, (10 * torch.log10(after / before)).square().mean()


def roughness(amounts: Tensor) -> Tensor:  # [K, bins, frames, parts]
    return amounts.diff(dim=1).square().mean() + amounts.diff(dim=2).square().mean()
