"""The paper's step: its loss and regularisers, under plain Adam."""

import functools
import math

import torch
from torch import Tensor

from faceshell.avatar.training import Batch, State, Trainer
from faceshell.splats.gaussians import SH_C0

RGB_TO_YUV = torch.tensor([[0.299, 0.587, 0.114], [-0.147, -0.289, 0.436], [0.615, -0.515, -0.1]])
LUMA_WEIGHT = 10.0  # Y against U and V


class PublishedTrainer(Trainer):
    """It steps in harmonics and logits, as a file stores them."""

    def _descend(self, state: State, batch: Batch, progress: float) -> None:
        anchor = functools.cache(lambda index: self.targets[index].augmented_anchor(self.recipe, batch.rng))
        pulls = self._pulls(batch, lambda index, embeddings: 1 - embeddings @ anchor(index))
        loss = (pulls * batch.images).sum() + self._regularisers(batch, progress)
        grad, opacities = torch.autograd.grad(loss, batch.values)[0], state.values[:, 3]
        grad[:, 3] *= opacities * (1 - opacities)
        move = self.recipe.rate * state.adam(grad)
        state.values[:, :3] -= SH_C0 * move[:, :3]
        if self.layer.added:
            state.values[:, 3] = (opacities.logit() - move[:, 3]).sigmoid()

    def _regularisers(self, batch: Batch, progress: float) -> Tensor:
        """Each is a mean."""
        views, values, recipe = [self.views[at] for at in batch.chosen], batch.values, self.recipe
        if self.on_features is None:
            changes = batch.images - torch.stack([view.clean(batch.background) for view in views])
            landmarks = (torch.stack([view.features > 0.5 for view in views])[:, None] * changes).square().mean()
        else:
            landmarks = (self.on_features[:, None] * values).square().mean()
        yuv = values[:, :3] / SH_C0 @ RGB_TO_YUV.T.to(values)
        chroma = (yuv.square() @ values.new_tensor([LUMA_WEIGHT, 1.0, 1.0])).mean()
        return (
            recipe.landmark_weight * landmarks + recipe.chroma_weight * (1 - math.cos(math.pi * progress)) / 2 * chroma
        )
