"""Reading attributes with an encoder, and pulling its reading towards the decoys."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor

from faceshell import models
from faceshell.avatar.attributes import ATTRIBUTES, KEEP, describe, likeliest, wanted
from faceshell.avatar.augment import augment
from faceshell.avatar.encoders import load_encoder
from faceshell.avatar.encoders.base import Encoder
from faceshell.avatar.pixels import to_tensor
from faceshell.avatar.recipe import Recipe
from faceshell.devices import device
from faceshell.face.head import HELD_OUT, Avatar
from faceshell.media import Array, PathLike
from faceshell.media.images import read_image

SHARPNESS = 60.0  # turns cosines into logits
LEAD, SOFTNESS = 0.02, 0.015  # the margin at which other models tend to follow, and how gently effort ends there
CAPTION_WEIGHT, PICTURE_WEIGHT = 0.15, 1.5  # of the cosine to the decoy as a whole, against one attribute's margin
# Left to itself, an encoder is sent lettering, knitting for curls, and a beard for a man.
UNWANTED = (
    "a photo of a face with writing on it.",
    "a portrait with a text watermark.",
    "a photo of a face with words on the forehead.",
    "a photo of a face under a knitted wig.",
    "a photo of a bearded face.",
)
PLAIN, UNWANTED_WEIGHT = ("a photo of a face.", "a portrait."), 0.7


def urgency(margins: Tensor) -> Tensor:
    """From 1 for an attribute that has not turned, to 0 for one that leads well."""
    return ((LEAD - margins) / SOFTNESS).sigmoid()


def read_attributes(encoder: Encoder, embedding: Tensor) -> dict[str, str]:
    return likeliest({name: labels @ embedding for name, labels in encoder.labels.items()})


def guess_attributes(avatar: Avatar, encoder: str = models.SIGLIP.name) -> dict[str, str]:
    """What a training encoder reads on the held-out view."""
    model = load_encoder(encoder)
    return read_attributes(model, model.look(avatar.render(azimuth=HELD_OUT[0], elevation=HELD_OUT[1])))


def load_picture(path: PathLike) -> Array:
    """A decoy image, squared on white as a render is."""
    return np.array(ImageOps.pad(Image.fromarray(read_image(path)), (512, 512), color="white"))


def suggest_decoys(
    guesses: Mapping[str, str], pictures: Sequence[Array] = (), encoder: str = models.SIGLIP.name
) -> dict[str, str]:
    """The labels least like the guesses or, given pictures, theirs: KEEP where they look as the avatar does."""
    if not pictures:
        return {name: ATTRIBUTES[name].labels[guess].unlike for name, guess in guesses.items()}
    model = load_encoder(encoder)
    labels = read_attributes(model, _look_at(model, pictures).mean(0))
    return {name: KEEP if label == guesses[name] else label for name, label in labels.items()}


class Target:
    """One encoder's loss. An attribute that is kept is held at its guess."""

    def __init__(
        self, encoder: Encoder, guesses: Mapping[str, str], decoys: Mapping[str, str], pictures: Sequence[Array] = ()
    ):
        """The decoy as a whole is the mean of the embeddings of `pictures`, or else a caption."""
        labels = wanted(guesses, decoys)
        self.encoder, self.labels, self.pictures = encoder, encoder.labels, pictures
        self.guessed, self.indices = (
            {name: list(ATTRIBUTES[name].labels).index(label) for name, label in each.items()}
            for each in (guesses, labels)
        )
        self.aimed = torch.tensor([decoys[name] != KEEP for name in ATTRIBUTES], device=device())
        anchors = _look_at(encoder, pictures) if pictures else encoder.embed_texts([describe(labels)])
        self.anchor = F.normalize(anchors.mean(0), dim=0)
        plain, unwanted = encoder.remembered_texts([*PLAIN, *UNWANTED]).split([len(PLAIN), len(UNWANTED)])
        self.whole = (PICTURE_WEIGHT if pictures else CAPTION_WEIGHT) * self.anchor
        self.whole += UNWANTED_WEIGHT * (plain.mean(0) - unwanted.mean(0))

    def margins(self, embeddings: Tensor) -> Tensor:  # [..., D] -> [..., attributes]
        """The cosine by which each wanted label leads the others."""
        margins = []
        for name in ATTRIBUTES:
            logits, at = SHARPNESS * embeddings @ self.labels[name].T, self.indices[name]
            margins.append(logits[..., at] - torch.cat([logits[..., :at], logits[..., at + 1 :]], -1).logsumexp(-1))
        return torch.stack(margins, -1) / SHARPNESS

    def likeness(self, embeddings: Tensor) -> Tensor:  # [..., D] -> [...]
        """To the decoy as a whole, and to a face without marks."""
        return embeddings @ self.whole

    def __call__(self, embeddings: Tensor) -> Tensor:  # [..., D] -> [...]
        """The loss whose slope in each margin is its urgency."""
        return SOFTNESS * F.softplus((LEAD - self.margins(embeddings)) / SOFTNESS).sum(-1) - self.likeness(embeddings)

    @torch.no_grad()
    def augmented_anchor(self, recipe: Recipe, rng: np.random.Generator) -> Tensor:
        """One of the pictures, augmented as a view is; or the caption, if there is none."""
        if not self.pictures:
            return self.anchor
        picture = to_tensor(self.pictures[rng.integers(len(self.pictures))])
        return self.encoder.embed_image(*augment(picture, torch.ones_like(picture[0]), self.encoder, recipe, rng))


def _look_at(encoder: Encoder, pictures: Sequence[Array]) -> Tensor:
    return torch.stack([encoder.look(picture) for picture in pictures])
