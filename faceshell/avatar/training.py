"""The training loop's step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from faceshell.avatar import losses, promise
from faceshell.avatar.augment import augment
from faceshell.avatar.recipe import STRENGTHS, Options
from faceshell.avatar.shell import Layer
from faceshell.avatar.targets import Target
from faceshell.avatar.views import View
from faceshell.devices import accelerated, device
from faceshell.media import Array, to_bytes
from faceshell.splats.accelerated import compile_view
from faceshell.splats.gaussians import SH_C0

HEADROOM = 0.1  # dB above the promise that the steering aims for, so that little need be faded
TOLERANCE = 0.012  # a fragment that cannot weigh this much in a training view is frozen
SETTLING_STEPS = 50
BATCH = 5  # views in a step on a GPU
SHELL_SHARE = 0.35  # about how much of a pixel the shell makes, so its tints must be the larger
LARGEST_TINT = 12  # times the face's RMS limit; more on one small Gaussian makes a sparkle
MOMENTUM, MEMORY, USUAL_MEMORY = 0.9, 0.99, 0.999  # Adam's decays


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
        self.recipe = recipe = options.settings
        self.seed = options.seed
        self.compiled = [
            compile_view(
                layer.posed(view.expression),
                view.camera,
                layer.trainable,
                tolerance=TOLERANCE * (view is not views[-1]),
            )
            for view in views
        ]
        shown = [at for at, view in enumerate(views[:-1]) if view.angles in recipe.views and not view.expression]
        self.promised = [*shown, len(views) - 1]
        self.batch = min(recipe.views_per_step or (BATCH if accelerated() else 1), len(views) - 1)
        self.limits, self.allowed = promise.limits(options.strength), promise.allowed(options)
        self.unit = math.sqrt(self.limits[0])  # the face's RMS limit

        trained = layer.gaussians[layer.trainable.rows]
        colors, self.opacities = (torch.from_numpy(each).to(device()) for each in (trained.colors, trained.opacities))
        reach = 1.0 if recipe.published else LARGEST_TINT * self.unit
        self.darkest, self.brightest = (-colors).clamp(-reach, 0), (1 - colors).clamp(0, reach)
        tint = torch.zeros_like(colors, requires_grad=True)
        pulls = [torch.autograd.grad(view(tint, self.opacities)[0].sum(), tint)[0][:, 0] for view in self.compiled[:-1]]
        self.visibility = torch.stack(pulls).mean(0)
        self.on_features = losses.on_features(trained.means, views[:-1]) if recipe.landmarks_3d else None
        if recipe.published:
            color_rate = recipe.color_rate * SH_C0
        else:
            color_rate = recipe.color_rate * self.unit * 10 ** (STRENGTHS["balanced"] / 20)
            color_rate /= SHELL_SHARE if layer.added else 1
        self.rates = colors.new_tensor([color_rate] * 3 + [recipe.opacity_rate * layer.added])

    def start(self) -> State:
        """The state before the first step, with a new shell settled so that it shows as little as it can."""
        state = self._fresh(torch.cat([torch.zeros_like(self.darkest), self.opacities[:, None]], dim=1))
        for step in range(SETTLING_STEPS * (self.layer.added and not self.recipe.published)):
            at, background = step % (len(self.views) - 1), 0.0 if step % 4 == 3 else 1.0
            values = state.values.clone().requires_grad_()
            change = self._render(values, at, background) - self.views[at].clean(background)
            rates = torch.full_like(self.rates, 0.015 * (1 - step / SETTLING_STEPS))
            self._descend(state, torch.autograd.grad(change.square().sum(), values)[0], rates, progress=0.0)
        return self._fresh(state.values)

    def step(self, state: State, progress: float) -> None:
        """Some views through some encoders. `progress` runs from 0 to 1 over the whole training."""
        recipe, rng, count = self.recipe, np.random.default_rng([self.seed, state.step]), len(self.views) - 1
        rounds, first = divmod(state.step * self.batch, count)
        chosen = [(first + offset) % count for offset in range(self.batch)]
        # Shifted each round, so that every encoder meets every view whatever their numbers.
        turn = (first + rounds if self.batch == 1 else state.step) % len(self.targets)
        views = [self.views[at] for at in chosen]
        background = rng.random() if rng.random() < recipe.grey_backgrounds else 1.0

        values = state.values.clone().requires_grad_()
        images = torch.stack([self._render(values, at, background) for at in chosen])
        changes = images - torch.stack([view.clean(background) for view in views])
        targets = self.targets if recipe.all_encoders else [self.targets[turn]]
        pulls = torch.stack([self._pulls(images, views, target, rng) for target in targets]).mean(0)
        if recipe.published:
            loss = (pulls * changes).sum() + losses.published_loss(
                changes, views, values, self.on_features, recipe, progress
            )
            decay = 1.0
        else:
            loss = self._steered_loss(state, chosen, changes, pulls, values)
            decay = 0.05 + 0.95 * (1 + math.cos(math.pi * progress)) / 2
        self._descend(state, torch.autograd.grad(loss, values)[0], decay * self.rates, progress)

    @torch.no_grad()
    def within_promise(self, state: State, progress: float = 0.0) -> tuple[Array, list[Array]]:
        """The state's values [M, 4], faded as far as the promise needs, and its 8-bit promised views."""
        stored = self._bounded(state.values.clone(), progress).cpu().numpy()

        def draw(share: float) -> list[Array]:
            values = torch.from_numpy(self.layer.faded(stored, share)).to(device())
            return [to_bytes(self._render(values, at).permute(1, 2, 0).cpu().numpy()) for at in self.promised]

        share, images = promise.fade(draw, [self.views[at] for at in self.promised], self.allowed)
        return self.layer.faded(stored, share), images

    def _fresh(self, values: Tensor) -> State:
        errors, prices = values.new_zeros(len(self.views), 2), values.new_tensor([0.03, 0.005])
        return State(values, torch.zeros_like(values), torch.zeros_like(values), errors, prices)

    def _render(self, values: Tensor, at: int, background: float = 1.0) -> Tensor:
        return self.compiled[at](values[:, :3], values[:, 3], background)

    def _pulls(self, images: Tensor, views: Sequence[View], target: Target, rng: np.random.Generator) -> Tensor:
        """The gradient [B, 3, H, W] of one encoder's mean loss. A GPU takes the views as one batch."""
        images, encoder, recipe = images.detach().requires_grad_(), target.encoder, self.recipe
        shown = [
            augment(image, 1 - view.light, encoder, recipe, rng) for image, view in zip(images, views, strict=True)
        ]
        anchor = target.augmented_anchor(recipe, rng) if recipe.published else None
        for batch, patches in [(torch.stack([each for each, _ in shown]), None)] if accelerated() else shown:
            embeddings = encoder.embed_image(batch, patches, damped=recipe.damped)
            loss = target(embeddings) if anchor is None else 1 - embeddings @ anchor
            (loss.sum() / len(views)).backward()  # one view's activations at a time, as large encoders' are large
        return images.grad if images.grad is not None else torch.zeros_like(images)

    def _steered_loss(self, state: State, chosen: list[int], changes: Tensor, pulls: Tensor, values: Tensor) -> Tensor:
        recipe, total, tints = self.recipe, changes.new_zeros(()), values[:, :3] / self.unit
        for at, change, pull in zip(chosen, changes / self.unit, pulls, strict=True):
            view = self.views[at]
            # At an RMS of 1 over the person, every step counts alike.
            pull = losses.blur(pull, 0.5) * (view.light < 0.95)
            pull = pull * (3 * view.areas.sum()).sqrt() / pull.norm().clamp(min=1e-30)
            prices = self._steer(state, at, self.unit * change.detach())
            total = total + (pull * change).sum() + losses.pixel_loss(change, view, prices, recipe)
        total = total / len(chosen) + recipe.chroma_weight * losses.chroma_loss(
            tints, self.visibility, recipe.luma_weight
        )
        if self.on_features is not None:
            total = total + recipe.landmark_weight * losses.chroma_loss(tints, self.visibility * self.on_features, 1.0)
        return total + recipe.opacity_weight * losses.opacity_loss(
            (values[:, 3] - self.opacities) / 0.1, self.visibility
        )

    @torch.no_grad()
    def _steer(self, state: State, at: int, change: Tensor) -> Tensor:
        """Raise the prices [2] of change while the worst promised view is over its limit, and lower them under it."""
        state.errors[at] = self.views[at].errors(change) / self.limits
        if state.step % 4 == 0:
            held_out = self.views[-1]
            state.errors[-1] = held_out.errors(self._render(state.values, -1) - held_out.clean()) / self.limits
        # The rest is also kept within its allowance of what the face really uses.
        goals = change.new_tensor([1.0, float(state.errors[-1, 0].clamp(0.25, 1))]) * 10 ** (-HEADROOM / 10)
        worst = (state.errors[self.promised].amax(0) / goals).clamp(0.5, 2)
        state.prices = (state.prices * worst ** (0.1 / self.batch)).clamp(1e-3, 10)
        return state.prices * (state.errors[at] / goals).clamp(0.3, 2) ** 2

    @torch.no_grad()
    def _descend(self, state: State, grad: Tensor, rates: Tensor, progress: float) -> None:
        """An Adam step. Ours has one scale for a Gaussian's three channels, so that its hue is the gradient's."""
        state.step += 1
        published, opacities = self.recipe.published, state.values[:, 3].clone()
        if published:  # it steps in logits
            grad[:, 3] *= opacities * (1 - opacities)
        square, memory = grad.square(), USUAL_MEMORY if published else MEMORY
        if not published:
            square[:, :3] = square[:, :3].mean(1, keepdim=True)
        state.mean.lerp_(grad, 1 - MOMENTUM)
        state.square.lerp_(square, 1 - memory)
        move = rates * state.mean / ((state.square / (1 - memory**state.step)).sqrt() + 1e-12)
        move /= 1 - MOMENTUM**state.step if published else 1  # left uncorrected, ours warms up
        state.values -= move
        if published and self.layer.added:
            state.values[:, 3] = (opacities.logit() - move[:, 3]).sigmoid()
        self._bounded(state.values, progress)

    def _bounded(self, values: Tensor, progress: float) -> Tensor:
        """Clamps in place."""
        values[:, :3].clamp_(self.darkest, self.brightest)
        if self.layer.added:
            values[:, 3].clamp_(*self.layer.opacity_range(self.recipe.opacity_clamp, progress))
        return values
