"""The image-text encoders that a protection is trained against."""

import functools
import logging

from faceshell import models
from faceshell.avatar.encoders.base import OPEN_CLIP, Encoder
from faceshell.avatar.encoders.clip import OpenClip
from faceshell.avatar.encoders.siglip import Siglip
from faceshell.avatar.recipe import LARGE_ENCODERS, Recipe
from faceshell.devices import accelerated
from faceshell.errors import FaceShellError


@functools.lru_cache(maxsize=4)
def load_encoder(name: str) -> Encoder:
    """A SigLIP checkpoint by Hub name or folder, or `open_clip:NAME[@WEIGHTS]`."""
    return OpenClip(name) if name.startswith(OPEN_CLIP) else Siglip(name)


def load_encoders(recipe: Recipe) -> list[Encoder]:
    """The recipe's. A GPU's default ensemble does without a large one that cannot be had."""
    encoders = [load_encoder(name) for name in recipe.encoders or [models.SIGLIP.name]]
    for name in LARGE_ENCODERS if recipe.encoders is None and accelerated() else ():
        try:
            encoders.append(load_encoder(name))
        except FaceShellError as error:
            logging.getLogger("faceshell").warning("%s Training goes on without it.", error)
    return encoders
