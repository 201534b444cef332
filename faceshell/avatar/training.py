"""The training loop's step, and the promise that it holds about looks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from faceshell.avatar import losses, promise
from faceshell.avatar.augment import augment
from faceshell.avatar.recipe import STRENGTHS, Options
from faceshell.avatar.shell import Layer, opacity_range
from faceshell.avatar.targets import Target
from faceshell.avatar.views import View
from faceshell.media import Array, to_bytes
from faceshell.splats.compiled import CompiledView

HEADROOM = 0.1  # dB above the promise that the steering aims for, so that little need be faded
TOLERANCE = 0.012  # a fragment that cannot weigh this much in a training view is frozen
SETTLING_STEPS = 50
SHELL_SHARE = 0.35  # about how much of a pixel the shell makes, so its tints must be the larger
LARGEST_TINT = 12  # times the face's RMS limit; more on one small Gaussian makes a sparkle
MOMENTUM, MEMORY = 0.9, 0.99  # Adam's two decays


@dataclass
class State:
    """All that training changes. It holds only tensors and numbers, so a run can be stored and taken up again."""

    values: Tensor  # [M, 4] tint and opacity
    mean: Tensor  # [M, 4] of the gradient
    square: Tensor  # [M, 4] its mean square
    errors: Tensor  # [views, 2] as last seen, against the limits
    prices: Tensor  # [2] of change on the face and on the rest
    step: int = 0
    seconds: float = 0.0


class Trainer:
    """Everything that stays fixed in a run. The last of `views` is held out: it is measured, never trained on."""

    def __init__(self, layer: Layer, views: Sequence[View], targets: Sequence[Target], options: Options):
        self.layer, self.views, self.targets = layer, views, targets
        self.recipe, self.seed = options.settings, options.seed
        self.compiled = [
            CompiledView(
                layer.posed(view.expression),
                view.camera,
                layer.trainable,
                tolerance=0 if view is views[-1] else TOLERANCE,
            )
            for view in views
        ]
        self.promised = [
            at
            for at, view in enumerate(views)
            if view is views[-1] or (view.angles in self.recipe.views and not view.expression)
        ]
        self.limits = promise.limits(options.strength)
        self.unit = math.sqrt(self.limits[0])  # the face's RMS limit

        trained = layer.gaussians[layer.trainable.rows]
        colors, self.opacities = torch.from_numpy(trained.colors), torch.from_numpy(trained.opacities)
        reach = LARGEST_TINT * self.unit
        self.darkest, self.brightest = (-colors).clamp(-reach, 0), (1 - colors).clamp(0, reach)
        tint = torch.zeros_like(colors, requires_grad=True)
        shown = torch.stack([view(tint, self.opacities)[0].sum() for view in self.compiled[:-1]]).mean()
        self.visibility = torch.autograd.grad(shown, tint)[0][:, 0]
        color_rate = self.recipe.color_rate * self.unit * 10 ** (STRENGTHS["balanced"] / 20)
        rates = [color_rate / SHELL_SHARE] * 3 + [self.recipe.opacity_rate] if layer.added else [color_rate] * 3 + [0]
        self.rates = torch.tensor(rates)

    def start(self) -> State:
        """The state before the first step, with a new shell settled so that it shows as little as it can."""
        state = self._fresh(torch.cat([torch.zeros_like(self.darkest), self.opacities[:, None]], dim=1))
        for step in range(SETTLING_STEPS * self.layer.added):
            at, background = step % (len(self.views) - 1), 0.0 if step % 4 == 3 else 1.0
            values = state.values.clone().requires_grad_()
            change = self._render(values, at, background) - self.views[at].clean(background)
            rates = torch.full((4,), 0.015 * (1 - step / SETTLING_STEPS))
            self._descend(state, torch.autograd.grad(change.square().sum(), values)[0], rates, progress=0.0)
        return self._fresh(state.values)

    def step(self, state: State, progress: float) -> None:
        """One view through one encoder. `progress` runs from 0 to 1 over the whole training."""
        recipe, rng = self.recipe, np.random.default_rng([self.seed, state.step])
        at = state.step % (len(self.views) - 1)
        # Shifted each round, so that every encoder meets every view whatever their numbers.
        target = self.targets[(at + state.step // (len(self.views) - 1)) % len(self.targets)]
        view, background = self.views[at], rng.random() if rng.random() < recipe.grey_backgrounds else 1.0

        values = state.values.clone().requires_grad_()
        image = self._render(values, at, background)
        change = image - view.clean(background)
        prices = self._steer(state, at, change.detach())
        loss = (
            (self._pull(image, view, target, rng) * change).sum() / self.unit
            + losses.pixel_loss(change / self.unit, view, prices, recipe)
            + recipe.chroma_weight * losses.chroma_loss(values[:, :3] / self.unit, self.visibility, recipe.luma_weight)
            + recipe.opacity_weight * losses.opacity_loss((values[:, 3] - self.opacities) / 0.1, self.visibility)
        )
        decay = 0.05 + 0.95 * (1 + math.cos(math.pi * progress)) / 2
        self._descend(state, torch.autograd.grad(loss, values)[0], decay * self.rates, progress)

    @torch.no_grad()
    def within_promise(self, state: State) -> tuple[Array, list[Array]]:
        """The state's values [M, 4], faded as far as the promise needs, and its 8-bit promised views."""

        def draw(share: float) -> list[Array]:
            values = torch.from_numpy(self.layer.faded(state.values.numpy(), share))
            return [to_bytes(self._render(values, at).permute(1, 2, 0).numpy()) for at in self.promised]

        share, images = promise.fade(draw, [self.views[at] for at in self.promised], self.limits)
        return self.layer.faded(state.values.numpy(), share), images

    def _fresh(self, values: Tensor) -> State:
        errors, prices = torch.zeros(len(self.views), 2), torch.tensor([0.03, 0.005])
        return State(values, torch.zeros_like(values), torch.zeros_like(values), errors, prices)

    def _render(self, values: Tensor, at: int, background: float = 1.0) -> Tensor:
        return self.compiled[at](values[:, :3], values[:, 3], background)

    def _pull(self, image: Tensor, view: View, target: Target, rng: np.random.Generator) -> Tensor:
        """The encoder's gradient [3, H, W], at an RMS of 1 over the person, so that every step counts alike."""
        image, coverage = image.detach().requires_grad_(), 1 - view.light
        loss = target(target.encoder.embed_image(*augment(image, coverage, target.encoder, self.recipe, rng)))
        pull = losses.blur(torch.autograd.grad(loss, image)[0], 0.5) * (coverage > 0.05)
        return pull * (3 * view.areas.sum()).sqrt() / pull.norm().clamp(min=1e-30)

    @torch.no_grad()
    def _steer(self, state: State, at: int, change: Tensor) -> Tensor:
        """Raise the prices [2] of change while the worst promised view is over its limit, and lower them under it."""
        state.errors[at] = self.views[at].errors(change) / self.limits
        if state.step % 4 == 0:
            state.errors[-1] = (
                self.views[-1].errors(self._render(state.values, -1) - self.views[-1].clean()) / self.limits
            )
        # The rest is also kept within its allowance of what the face really uses.
        goals = torch.tensor([1.0, float(state.errors[-1, 0].clamp(0.25, 1))]) * 10 ** (-HEADROOM / 10)
        worst = (state.errors[self.promised].amax(0) / goals).clamp(0.5, 2)
        state.prices = (state.prices * worst**0.1).clamp(1e-3, 10)
        return state.prices * (state.errors[at] / goals).clamp(0.3, 2) ** 2

    @torch.no_grad()
    def _descend(self, state: State, grad: Tensor, rates: Tensor, progress: float) -> None:
        """An Adam step, with one scale for a Gaussian's three channels so that the hue of a step is the gradient's."""
        state.step += 1
        square = grad.square()
        square[:, :3] = square[:, :3].mean(1, keepdim=True)
        state.mean.lerp_(grad, 1 - MOMENTUM)
        state.square.lerp_(square, 1 - MEMORY)
        state.values -= rates * state.mean / ((state.square / (1 - MEMORY**state.step)).sqrt() + 1e-12)
        state.values[:, :3].clamp_(self.darkest, self.brightest)
        if self.layer.added:
            state.values[:, 3].clamp_(*opacity_range(self.recipe.opacity_clamp, progress))
