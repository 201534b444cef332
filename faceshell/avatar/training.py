"""What a training step needs, whichever recipe takes it: compiled views, the encoders' pull, and the promise."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from faceshell.avatar import promise
from faceshell.avatar.attributes import ATTRIBUTES
from faceshell.avatar.augment import augment
from faceshell.avatar.recipe import Options
from faceshell.avatar.shell import Layer
from faceshell.avatar.targets import Target
from faceshell.avatar.views import View, on_features
from faceshell.devices import accelerated, device
from faceshell.media import Array
from faceshell.media.images import to_bytes
from faceshell.splats.accelerated import compile_view

TOLERANCE = 0.012  # a fragment that cannot weigh this much in a training view is frozen
BATCH = 5  # views in a step on a GPU


@dataclass
class State:
    """All that training changes. It holds only tensors and numbers, so a run can be stored and taken up again."""

    values: Tensor  # [M, 4] tint and opacity
    mean: Tensor  # [M, 4] of the gradient
    square: Tensor  # [M, 4] its mean square
    margins: Tensor  # [encoders, attributes] by which each decoy has lately led
    step: int = 0
    seconds: float = 0.0

    def adam(self, grad: Tensor, decay: float = 0.9, memory: float = 0.999) -> Tensor:
        """Take in the gradient [M, 4] of this step, and give Adam's move for a rate of 1."""
        self.mean.lerp_(grad, 1 - decay)
        self.square.lerp_(grad.square(), 1 - memory)
        count = self.step + 1
        return self.mean / (1 - decay**count) / ((self.square / (1 - memory**count)).sqrt() + 1e-12)


@dataclass(frozen=True, eq=False)
class Batch:
    """One step's renders."""

    chosen: list[int]  # views
    values: Tensor  # [M, 4] that the images are a function of
    images: Tensor  # [B, 3, H, W]
    background: float
    targets: Sequence[int]
    rng: np.random.Generator


class Trainer(ABC):
    """Everything that stays fixed in a run. The last of `views` is held out: it is measured, never trained on."""

    def __init__(self, layer: Layer, views: Sequence[View], targets: Sequence[Target], options: Options):
        self.layer, self.views, self.targets, self.options = layer, views, targets, options
        self.recipe = recipe = options.settings
        self.compiled = [
            compile_view(
                layer.posed(view.expression),
                view.camera,
                layer.trainable,
                tolerance=TOLERANCE * (view is not views[-1]),
            )
            for view in views
        ]
        self.promised, self.allowed = promise.covered(views, recipe), promise.allowed(options)
        self.batch = min(recipe.views_per_step or (BATCH if accelerated() else 1), len(views) - 1)

        trained = layer.gaussians[layer.trainable.rows]
        colors, opacities = (torch.from_numpy(each).to(device()) for each in (trained.colors, trained.opacities))
        self.untrained = torch.cat([torch.zeros_like(colors), opacities[:, None]], dim=1)
        self.darkest, self.brightest = (-colors).clamp(-1, 0), (1 - colors).clamp(0, 1)
        self.on_features = on_features(trained.means, views[:-1]) if recipe.landmarks_3d else None

    def start(self) -> State:
        return self._fresh(self.untrained.clone())

    def step(self, state: State, progress: float) -> None:
        """Some views through some encoders. `progress` runs from 0 to 1 over the whole training."""
        rng, count = np.random.default_rng([self.options.seed, state.step]), len(self.views) - 1
        rounds, first = divmod(state.step * self.batch, count)
        chosen = [(first + offset) % count for offset in range(self.batch)]
        # Shifted each round, so that every encoder meets every view whatever their numbers.
        turn = (first + rounds if self.batch == 1 else state.step) % len(self.targets)
        background = rng.random() ** 2 if rng.random() < self.recipe.grey_backgrounds else 1.0
        values = state.values.clone().requires_grad_()
        images = torch.stack([self._render(values, at, background) for at in chosen])
        targets = range(len(self.targets)) if self.recipe.all_encoders else [turn]
        self._descend(state, Batch(chosen, values, images, background, targets, rng), progress)
        self._bounded(state.values, progress)
        state.step += 1

    @torch.no_grad()
    def within_promise(self, state: State, progress: float = 0.0) -> tuple[Array, list[Array]]:
        """The state's values [M, 4], faded as far as the promise needs, and its 8-bit promised views."""
        stored = self._bounded(self._fitted(state.values), progress).cpu().numpy()

        def draw(share: float) -> list[Array]:
            values = torch.from_numpy(self.layer.faded(stored, share)).to(device())
            return [to_bytes(self._render(values, at).permute(1, 2, 0).cpu().numpy()) for at in self.promised]

        share, images = promise.fade(draw, [self.views[at] for at in self.promised], self.allowed)
        return self.layer.faded(stored, share), images

    @abstractmethod
    def _descend(self, state: State, batch: Batch, progress: float) -> None:
        """Move the state's values."""

    def _fitted(self, values: Tensor) -> Tensor:
        """A copy, brought as near to the promise as the recipe can do better than by fading."""
        return values.clone()

    def _fresh(self, values: Tensor) -> State:
        margins = values.new_zeros(len(self.targets), len(ATTRIBUTES))
        return State(values, torch.zeros_like(values), torch.zeros_like(values), margins)

    def _render(self, values: Tensor, at: int, background: float = 1.0) -> Tensor:
        return self.compiled[at](values[:, :3], values[:, 3], background)

    def _pulls(self, batch: Batch, loss: Callable[[int, Tensor], Tensor]) -> Tensor:
        """The gradient [B, 3, H, W] of the mean loss, which takes a target's number and embeddings [..., D]."""
        images = batch.images.detach().requires_grad_()
        for index in batch.targets:
            encoder = self.targets[index].encoder
            shown = [
                augment(image, 1 - self.views[at].light, encoder, self.recipe, batch.rng)
                for image, at in zip(images, batch.chosen, strict=True)
            ]
            # A GPU takes the views as one batch; a CPU one at a time, as large encoders' activations are large.
            for inputs, patches in [(torch.stack([each for each, _ in shown]), None)] if accelerated() else shown:
                embeddings = encoder.embed_image(inputs, patches, damped=self.recipe.damped)
                (loss(index, embeddings).sum() / len(shown) / len(batch.targets)).backward()
        return images.grad if images.grad is not None else torch.zeros_like(images)

    def _bounded(self, values: Tensor, progress: float) -> Tensor:
        """Clamps in place."""
        values[:, :3].clamp_(self.darkest, self.brightest)
        if self.layer.added:
            values[:, 3].clamp_(*self.layer.opacity_range(self.recipe.opacity_clamp, progress))
        return values
