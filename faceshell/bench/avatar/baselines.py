"""Our implementations of 2D attacks on one picture: one signed-gradient loop, with a direction for each."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import fft
from torch import Tensor

from faceshell.avatar import promise
from faceshell.avatar.augment import augment
from faceshell.avatar.pixels import resize
from faceshell.avatar.recipe import PAPER, Options
from faceshell.avatar.targets import Target
from faceshell.avatar.views import View

LEVEL = 1 / 255
# M-Attack's crops hold half to all of the area.
CROPS = replace(PAPER, crop=(math.sqrt(0.5), 1), stretch=math.log(4 / 3) / 2, jitter=0, noise=0)
SPECTRA = 2  # samples for each of SSA-CWA's gradients; its authors take 20, which no short budget has room for


@dataclass
class Attack:
    clean: Tensor  # [3, H, W]
    targets: Sequence[Target]
    rng: np.random.Generator
    memory: dict[str, Tensor] = field(default_factory=dict)

    def slope(self, image: Tensor, score: Callable[[Tensor, Target], Tensor], targets: Sequence[Target] = ()) -> Tensor:
        """The gradient of a score, summed over the encoders."""
        image = image.detach().requires_grad_()
        return torch.stack([torch.autograd.grad(score(image, each), image)[0] for each in targets or self.targets]).sum(
            0
        )

    def remembered(self, name: str, value: Tensor) -> Tensor:
        """The sum of all so far: momentum with a decay of 1."""
        self.memory[name] = self.memory.get(name, 0) + value
        return self.memory[name]


def _likeness(image: Tensor, target: Target) -> Tensor:
    return target.encoder.embed_image(resize(image, target.encoder.size)) @ target.anchor


def _attackvlm(attack: Attack, image: Tensor) -> Tensor:
    """Its transfer stage: match the whole picture's embedding. The query stage would use the judge."""
    return attack.slope(image, _likeness)


def _m_attack(attack: Attack, image: Tensor) -> Tensor:
    """Match random crops of the picture to random crops of the target."""

    def score(image: Tensor, target: Target) -> Tensor:
        crop, _ = augment(image, torch.ones_like(image[0]), target.encoder, CROPS, attack.rng)
        return target.encoder.embed_image(crop) @ target.augmented_anchor(CROPS, attack.rng)

    return attack.slope(image, score)


def _ssa_cwa(attack: Attack, image: Tensor) -> Tensor:
    """Gradients under random spectra; a step back to where the encoders do worst, then a step along each in turn."""
    basis, limit = image.new_tensor(fft.dct(np.eye(image.shape[-1]), norm="ortho", axis=0)), 16 * LEVEL

    def score(image: Tensor, target: Target) -> Tensor:
        noise, gains = attack.rng.normal(0, limit, image.shape), attack.rng.uniform(0.5, 1.5, image.shape)
        spectrum = basis @ (image + image.new_tensor(noise)) @ basis.T * image.new_tensor(gains)
        return _likeness(basis.T @ spectrum @ basis, target)

    def slope(at: Tensor, targets: Sequence[Target] = ()) -> Tensor:
        return torch.stack([attack.slope(at, score, targets) for _ in range(SPECTRA)]).mean(0)

    inner = image - limit / 15 * slope(image).sign()
    for target in attack.targets:
        pull = slope(inner, [target])
        inner = inner + 250 * attack.remembered("inner", pull / pull.norm())
        inner = inner.clamp(attack.clean - limit, attack.clean + limit).clamp(0, 1)
    return attack.remembered("outer", (inner - image) / (inner - image).abs().mean().clamp(min=1e-12))


def _v_attack(attack: Attack, image: Tensor) -> Tensor:
    """Move the value features that are most like each true label away from it, and towards its decoy."""

    def score(image: Tensor, target: Target) -> Tensor:
        crop, _ = augment(image, torch.ones_like(image[0]), target.encoder, CROPS, attack.rng)
        values, total = target.encoder.embed_values(crop), image.new_zeros(())
        for name, decoy in target.indices.items():
            likeness = values @ target.labels[name].T
            source = likeness[:, target.guessed[name]]
            chosen = source > (source.max() + source.min()) / 2
            total = total + ((likeness[:, decoy] - source) * chosen).sum() / chosen.sum().clamp(min=1)
        return total

    return attack.slope(image, score)


class Baseline(NamedTuple):
    direction: Callable[[Attack, Tensor], Tensor] | None
    limit: float = 16 * LEVEL  # on any pixel
    rate: float = LEVEL


BASELINES = {
    "m-attack": Baseline(_m_attack),
    "attackvlm": Baseline(_attackvlm, limit=8 * LEVEL),
    "ssa-cwa": Baseline(_ssa_cwa, rate=16 * LEVEL / 5),
    "v-attack": Baseline(_v_attack),
    "noise": Baseline(None),
}


def perturb(name: str, view: View, targets: Sequence[Target], options: Options, *, matched: bool) -> tuple[Tensor, int]:
    """A change [3, H, W] to one view, and its steps. If `matched`, it is held to the strength's PSNR, as noise is."""
    (direction, limit, rate), clean = BASELINES[name], view.clean().clamp(0, 1)
    attack, limits = Attack(clean, targets, np.random.default_rng(options.seed)), promise.limits(options.strength)

    def held(change: Tensor) -> Tensor:
        change = (clean + change * (view.light < 0.95)).clamp(0, 1) - clean
        face, rest = (limits / view.errors(change).clamp(min=1e-12)).sqrt().clamp(max=1)
        return change * torch.lerp(rest, face, view.face)

    if direction is None:
        return held(clean.new_tensor(attack.rng.normal(0, limit, clean.shape))), 0
    change, step, began = torch.zeros_like(clean), 0, time.monotonic()
    while options.fraction(step, time.monotonic() - began) < 1:
        change = (change + rate * direction(attack, clean + change).sign()).clamp(-limit, limit)
        change, step = held(change) if matched else (clean + change).clamp(0, 1) - clean, step + 1
    return change, step
