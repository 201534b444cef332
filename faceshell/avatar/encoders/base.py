"""What training asks of an image-text encoder."""

import contextlib
import functools
import io
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from faceshell import models
from faceshell.avatar.attributes import ATTRIBUTES, captions
from faceshell.avatar.pixels import resize, to_tensor
from faceshell.devices import device
from faceshell.errors import FaceShellError
from faceshell.media import Array
from faceshell.media.files import write_file

OPEN_CLIP = "open_clip:"  # prefix of a name that open_clip loads


class Encoder(ABC):
    name: str
    size: int  # pixels along a side of its input
    grid: int = 0  # patches along a side, if it can be shown only some of them

    @abstractmethod
    def embed_image(self, image: Tensor, patches: Tensor | None = None, *, damped: bool = False) -> Tensor:
        """Unit vectors [..., D] for images [..., 3, size, size] in 0..1, or for the listed patches of them."""

    @abstractmethod
    def embed_values(self, image: Tensor) -> Tensor:
        """Unit vectors [patches, D] in the text's space, from the last attention layer's values, as V-Attack uses."""

    @abstractmethod
    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Unit vectors [N, D]."""

    @functools.cached_property
    def fingerprint(self) -> str:
        """Tells apart two sets of weights that go by one name."""
        return self.embed_texts(["a photo."])[0, :8].cpu().numpy().round(3).tobytes().hex()

    @torch.no_grad()
    def look(self, image: Array) -> Tensor:
        return self.embed_image(resize(to_tensor(image), self.size))

    def remembered_texts(self, texts: Sequence[str]) -> Tensor:
        """`embed_texts` for fixed text, kept on disk."""
        file = models.cache_file(self.name, self.fingerprint, *texts)
        if file.exists():
            vectors = torch.from_numpy(np.load(file)).to(device())
        else:
            vectors = torch.cat([self.embed_texts(texts[at : at + 16]) for at in range(0, len(texts), 16)])
            np.save(buffer := io.BytesIO(), vectors.cpu().numpy())
            with contextlib.suppress(FaceShellError):  # a read-only home costs only time
                write_file(file, buffer.getvalue())
        return vectors

    @functools.cached_property
    def labels(self) -> dict[str, Tensor]:
        """For each attribute, a unit vector [labels, D] per label: the mean over its captions."""
        groups = [captions(name, label) for name, attribute in ATTRIBUTES.items() for label in attribute.labels]
        vectors = self.remembered_texts([text for group in groups for text in group])
        means = F.normalize(torch.stack([part.mean(0) for part in vectors.split([len(group) for group in groups])]))
        return dict(zip(ATTRIBUTES, means.split([len(each.labels) for each in ATTRIBUTES.values()]), strict=True))


def self_attended(values: Tensor) -> Tensor:  # [heads, patches, width] -> [patches, D]
    """Each value mixed with those like it, in place of the layer's own attention."""
    return F.scaled_dot_product_attention(values, values, values).transpose(0, 1).flatten(1)
