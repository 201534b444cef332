"""Our step: towards the decoys that have not yet turned, then back to what nobody notices and the promise allows."""

from collections.abc import Sequence

import torch
from torch import Tensor

from faceshell.avatar import promise
from faceshell.avatar.attributes import ATTRIBUTES
from faceshell.avatar.pixels import blur
from faceshell.avatar.recipe import STRENGTHS, Options
from faceshell.avatar.shell import Layer
from faceshell.avatar.targets import Target, urgency
from faceshell.avatar.training import Batch, State, Trainer
from faceshell.avatar.views import View

MOMENTUM = 0.6
LAST_RATE = 0.05  # as a share of the first
MARGIN_MEMORY = 0.75  # of an attribute's margin, from one step to the next
EVENNESS = 0.3  # 0 follows the gradient's size from place to place, and 1 moves everywhere alike
HAIR_SHARE = 0.25  # of the steps, which serve the hair's attributes and stay off the skin
GOLDEN = 0.618034  # its multiples spread those steps evenly over any number of views
LARGEST_TINT = 0.3  # at the balanced strength; more on one small Gaussian makes a sparkle
FEATURE_DECAY = 0.05  # of the tints on the eyes, nose and lips in each step, with 3D landmarks
SETTLING_STEPS = 50


class ProjectedTrainer(Trainer):
    def __init__(self, layer: Layer, views: Sequence[View], targets: Sequence[Target], options: Options):
        super().__init__(layer, views, targets, options)
        self.limits = promise.limits(options.strength)
        self.limits[0] *= views[0].tolerance.face_share ** 2
        self.scale = 10 ** ((STRENGTHS["balanced"] - STRENGTHS[options.strength]) / 20)
        self.darkest, self.brightest = (
            each.clamp(-LARGEST_TINT * self.scale, LARGEST_TINT * self.scale) for each in (self.darkest, self.brightest)
        )
        shares = torch.stack([self._shares(at) for at in range(len(views) - 1)])
        shown, on_face, overlap = shares.mean(0).split(1, dim=1)
        self.on_face = on_face / (shown + 1e-9)  # [M, 1]
        self.shown = shown + 0.1 * shown.mean()  # [M, 1] pixels
        # A Gaussian that a view barely shows must not be given a large tint on that view's account.
        self.stiffness = shares[..., 2:] + 0.2 * overlap + 0.02 * overlap.mean()  # [views, M, 1]
        hair = [name.startswith("hair") for name in ATTRIBUTES]
        self.of_hair = torch.tensor(hair, device=shown.device)
        self.aims_at = {is_hair for is_hair, aimed in zip(hair, targets[0].aimed.tolist(), strict=True) if aimed}

    def start(self) -> State:
        """With a new shell's tints and opacities settled, so that it shows as little as it can."""
        state = super().start()
        for step in range(SETTLING_STEPS * self.layer.added):
            at, background = step % (len(self.views) - 1), 0.0 if step % 4 == 3 else 1.0
            values = state.values.clone().requires_grad_()
            change = self._render(values, at, background) - self.views[at].clean(background)
            move = state.adam(torch.autograd.grad(change.square().sum(), values)[0], memory=0.99)
            self._bounded(state.values.sub_(0.01 * (1 - step / SETTLING_STEPS) * move), progress=0.0)
            state.step += 1
        return self._fresh(state.values)

    def _descend(self, state: State, batch: Batch, progress: float) -> None:
        for_hair = (state.step + 1) * GOLDEN % 1 < HAIR_SHARE if len(self.aims_at) != 1 else True in self.aims_at

        def loss(index: int, embeddings: Tensor) -> Tensor:
            target = self.targets[index]
            margins = target.margins(embeddings)
            state.margins[index].lerp_(margins.detach().view(-1, len(ATTRIBUTES)).mean(0), 1 - MARGIN_MEMORY)
            served = (self.of_hair == for_hair) | ~target.aimed
            return -margins @ (served * urgency(state.margins[index])) - target.likeness(embeddings)

        pulls = self._pulls(batch, loss)
        shaped = [self._shaped(pull, self.views[at], for_hair) for pull, at in zip(pulls, batch.chosen, strict=True)]
        grad = torch.autograd.grad(batch.images, batch.values, torch.stack(shaped))[0]
        state.mean[:, :3] = MOMENTUM * state.mean[:, :3] + grad[:, :3] / self.shown

        # The face and the rest each move by a set share of their own limit.
        at, probe = batch.chosen[0], 0.01 * state.mean / state.mean.abs().max().clamp(min=1e-30)
        moved = self._render(state.values + probe, at, batch.background) - batch.images[0].detach()
        sizes = (self.limits / self.views[at].errors(moved).clamp(min=1e-14)).sqrt()
        state.values -= self.recipe.rate * (1 - (1 - LAST_RATE) * progress) * self._by_region(sizes) * probe
        if self.on_features is not None:
            state.values[:, :3] *= 1 - FEATURE_DECAY * self.on_features[:, None]
        self._bounded(state.values, progress)
        for at in batch.chosen:
            self._project(state.values, at)

    def _shaped(self, pull: Tensor, view: View, for_hair: bool) -> Tensor:  # [3, H, W]
        """At unit size, so that every step counts alike."""
        pull = blur(pull * (view.light < 0.95), 0.5)
        energy = pull.square().mean(0)
        pull = view.tolerance.weighed(pull / (blur(energy, 4) + 1e-3 * energy.mean() + 1e-30) ** (EVENNESS / 2))
        return pull / pull.norm().clamp(min=1e-30) * (view.tolerance.hair if for_hair else 1)

    def _project(self, values: Tensor, at: int) -> None:
        """Cut a view's change down in pixels, then move the tints towards that picture, in place."""
        view, tracked = self.views[at], values.clone().requires_grad_()
        image = self._render(tracked, at)
        change = image.detach() - view.clean()
        wanted = view.tolerance.hidden(change, self.scale, self.recipe)
        face, rest = (self.limits / view.errors(wanted).clamp(min=1e-14)).sqrt().clamp(max=1)
        wanted *= torch.lerp(rest, face, view.face)
        values[:, :3] += torch.autograd.grad(image, tracked, wanted - change)[0][:, :3] / self.stiffness[at]

    def _fitted(self, values: Tensor) -> Tensor:
        """The face and the rest are scaled apart, so that neither is faded on the other's account."""
        values = values.clone()
        if not self.layer.added:
            errors = [self.views[at].errors(self._render(values, at) - self.views[at].clean()) for at in self.promised]
            worst = torch.stack(errors).amax(0) + promise.ROUNDING_ERROR
            values[:, :3] *= self._by_region((self.allowed / worst).sqrt().clamp(max=1))
        return values

    def _by_region(self, amounts: Tensor) -> Tensor:  # [2] for the face and the rest -> [M, 1]
        return torch.lerp(amounts[1], amounts[0], self.on_face)

    def _shares(self, at: int) -> Tensor:  # [M, 3]
        """Each Gaussian's pixels in a view: all, those on the face, and all weighed by how much of each is trained."""
        brighter = self.untrained.new_tensor([1.0, 1, 1, 0])  # so that no colour is clipped at black
        values, view = (self.untrained + brighter).requires_grad_(), self.views[at]
        image = self._render(values, at)
        trained = self._render(self.untrained + 2 * brighter, at)[0] - image[0].detach()
        weights = torch.stack([torch.ones_like(view.face), view.face, trained])
        return torch.autograd.grad(image, values, weights)[0][:, :3]
