"""Reading attributes with an encoder, and pulling its reading towards the decoys."""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from faceshell.avatar.attributes import ATTRIBUTES, KEEP, describe, likeliest
from faceshell.avatar.encoders import Encoder

SHARPNESS = 50.0  # turns cosines into logits
ANCHOR_WEIGHT = (
    10.0  # of the cosine to the decoy as a whole, against the mean cross-entropy of the attributes
)


def read_attributes(encoder: Encoder, embedding: Tensor) -> dict[str, str]:
    return likeliest({name: labels @ embedding for name, labels in encoder.labels.items()})


class Target:
    """One encoder's loss. An attribute that is kept is held at its guess."""

    def __init__(
        self,
        encoder: Encoder,
        guesses: Mapping[str, str],
        decoys: Mapping[str, str],
        pictures: Sequence[Tensor] = (),
    ):
        """The decoy as a whole is the mean of the embeddings of `pictures`, or else a caption."""
        wanted = {name: guesses[name] if decoy == KEEP else decoy for name, decoy in decoys.items()}
        self.encoder = encoder
        self.indices = {name: list(ATTRIBUTES[name].labels).index(label) for name, label in wanted.items()}
        anchors = torch.stack(list(pictures)) if pictures else encoder.embed_texts([describe(wanted)])
        self.anchor = F.normalize(anchors.mean(0), dim=0)

    def __call__(self, embedding: Tensor) -> Tensor:
        labels = self.encoder.labels
        chances = [
            (SHARPNESS * labels[name] @ embedding).log_softmax(0)[at] for name, at in self.indices.items()
        ]
        return -torch.stack(chances).mean() - ANCHOR_WEIGHT * self.anchor @ embedding
