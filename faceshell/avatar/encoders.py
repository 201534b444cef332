"""The image-text encoders that a protection is trained against."""

import contextlib
import functools
import io
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from faceshell import int8, models
from faceshell.avatar.attributes import ATTRIBUTES, captions
from faceshell.avatar.recipe import LARGE_ENCODERS, Recipe
from faceshell.devices import accelerated, device, model_dtype
from faceshell.errors import FaceShellError
from faceshell.media import Array, write_file

OPEN_CLIP = "open_clip:"  # prefix of a name that open_clip loads
Dense = Callable[[Tensor], Tensor]

# A ViT's exact gradient is mostly noise that no other model shares. It transfers better with less of it sent
# through the attention weights and the MLPs, and with no patch's much larger than the median patch's.
ATTENTION_GRADIENT, MLP_GRADIENT, PATCH_GRADIENT = 0.4, 0.7, 1.5


def to_tensor(image: Array) -> Tensor:
    """8-bit RGB [H, W, 3] to [3, H, W] in 0..1, on the device."""
    return torch.tensor(image, device=device()).permute(2, 0, 1).contiguous() / 255


def resize(image: Tensor, size: int) -> Tensor:  # [C, H, W] -> [C, size, size]
    return F.interpolate(image[None], (size, size), mode="bilinear", antialias=True)[0]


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


def _self_attended(values: Tensor) -> Tensor:  # [heads, patches, width] -> [patches, D]
    """Each value mixed with those like it, in place of the layer's own attention."""
    return F.scaled_dot_product_attention(values, values, values).transpose(0, 1).flatten(1)


class Siglip(Encoder):
    """SigLIP's vision tower, run block by block so that it can skip patches and use 8-bit layers."""

    def __init__(self, name: str, *, exact: bool = False):
        """With `exact`, its layers are not 8-bit."""
        if models.pretrained("AutoConfig", name).model_type != "siglip":
            raise FaceShellError(f"{name} is not a SigLIP model; name one that is, or write {OPEN_CLIP}NAME.")
        self.name = name
        self.model = models.pretrained("SiglipModel", name, dtype=model_dtype()).to(device()).requires_grad_(False)
        self.tokenizer = models.pretrained("AutoTokenizer", name)
        self.tower = self.model.vision_model
        config = self.model.config.vision_config
        self.size, self.grid = config.image_size, config.image_size // config.patch_size
        self.patch, self.heads = config.patch_size, config.num_attention_heads
        self.dense: list[list[Dense]] = [
            [_fused(layer.self_attn), layer.self_attn.out_proj, layer.mlp.fc1, layer.mlp.fc2]
            for layer in self.tower.encoder.layers
        ]
        if not exact and not accelerated() and int8.available():
            self._quantize()

    def embed_image(self, image: Tensor, patches: Tensor | None = None, *, damped: bool = False) -> Tensor:
        x = self._tokens(image.reshape(-1, *image.shape[-3:]), patches)
        for index in range(len(self.dense)):
            x = self._block(x, index, damped)
        return self._pooled(x).view(*image.shape[:-3], -1)

    def embed_values(self, image: Tensor) -> Tensor:
        x = self._tokens(image[None], None)
        for index in range(len(self.dense) - 1):
            x = self._block(x, index, damped=False)
        return self._pooled(self.dense[-1][1](_self_attended(self._projections(x, -1)[2, 0]))[:, None])

    @torch.no_grad()
    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        length = self.model.config.text_config.max_position_embeddings  # it was trained on text padded to this
        tokens = self.tokenizer(list(texts), padding="max_length", max_length=length, return_tensors="pt")
        return F.normalize(self.model.text_model(tokens.input_ids.to(device())).pooler_output.float())

    def _tokens(self, images: Tensor, patches: Tensor | None) -> Tensor:  # [B, 3, size, size] -> [B, patches, D]
        embeddings, side = self.tower.embeddings, self.grid * self.patch
        pixels = images[..., :side, :side].reshape(-1, 3, self.grid, self.patch, self.grid, self.patch)
        pixels, positions = (
            pixels.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2),
            embeddings.position_embedding.weight,
        )
        if patches is not None:
            pixels, positions = pixels.index_select(1, patches), positions[patches]
        project = embeddings.patch_embedding
        return F.linear((2 * pixels - 1).to(positions.dtype), project.weight.flatten(1), project.bias) + positions

    def _projections(self, x: Tensor, index: int) -> Tensor:  # [3, B, heads, patches, width]
        normed = self.tower.encoder.layers[index].layer_norm1(x)
        return self.dense[index][0](normed).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)

    def _block(self, x: Tensor, index: int, damped: bool) -> Tensor:
        layer, (_, out, up, down) = self.tower.encoder.layers[index], self.dense[index]
        query, key, value = self._projections(x, index)
        weights = (query * query.shape[-1] ** -0.5 @ key.mT).softmax(-1)
        attended = x + out((weights @ value).transpose(1, 2).flatten(2))
        update = down(layer.mlp.activation_fn(up(layer.layer_norm2(attended))))
        if damped and x.requires_grad:
            x.register_hook(_clip_outliers)
            weights.register_hook(lambda grad: ATTENTION_GRADIENT * grad)
            update.register_hook(lambda grad: MLP_GRADIENT * grad)
        return attended + update

    def _pooled(self, x: Tensor) -> Tensor:  # [B, patches, D] -> [B, D]
        return F.normalize(self.tower.head(self.tower.post_layernorm(x)).float())

    @torch.no_grad()
    def _quantize(self) -> None:
        """Swap each linear layer for its 8-bit twin, sized on a pass over a seeded image of soft blotches."""

        def swap(block: list[Dense], index: int, linear: Any, x: Tensor) -> Tensor:
            block[index] = int8.Int8Linear(linear.weight, linear.bias, x[0].abs().amax(0))
            return linear(x)

        for block in self.dense:
            block[:] = [functools.partial(swap, block, index, linear) for index, linear in enumerate(block)]
        # Late in the tower a few patches swell a hundredfold, and 8 bits there would move the embedding.
        for block, layer in zip(self.dense[-2:], self.tower.encoder.layers[-2:], strict=True):
            block[-1] = layer.mlp.fc2
        self.embed_image(resize(torch.rand(3, 24, 24, generator=torch.Generator().manual_seed(0)), self.size))


def _clip_outliers(grad: Tensor) -> Tensor:  # [..., patches, D]
    norms = grad.norm(dim=-1, keepdim=True)
    return grad * (PATCH_GRADIENT * norms.median(-2, keepdim=True).values / (norms + 1e-30)).clamp(max=1)


def _fused(attention: nn.Module) -> nn.Linear:
    parts = [attention.get_submodule(name) for name in ("q_proj", "k_proj", "v_proj")]
    fused = nn.Linear(1, 1, device="meta")
    for name in ("weight", "bias"):
        setattr(fused, name, nn.Parameter(torch.cat([part.get_parameter(name) for part in parts]), requires_grad=False))
    return fused


class OpenClip(Encoder):
    def __init__(self, name: str):
        import open_clip

        architecture, _, weights = name.removeprefix(OPEN_CLIP).partition("@")
        try:
            # Without the last option, a name with no weights would give an untrained model.
            model = open_clip.create_model(architecture, weights or None, require_pretrained=True)
            self.tokenizer = open_clip.get_tokenizer(architecture)
        except Exception as error:  # open_clip passes on the errors of whatever it downloads with
            raise FaceShellError(
                f"The model {name} could not be downloaded or loaded; check its name and your connection."
            ) from error
        self.name, self.model = name, model.to(device(), model_dtype()).eval().requires_grad_(False)
        config = open_clip.get_model_preprocess_cfg(model)
        self.size = int(np.max(config["size"]))
        self.mean, self.std = (torch.tensor(config[key], device=device())[:, None, None] for key in ("mean", "std"))

    def embed_image(self, image: Tensor, patches: Tensor | None = None, *, damped: bool = False) -> Tensor:
        batch = ((image - self.mean) / self.std).reshape(-1, *image.shape[-3:]).to(model_dtype())
        return F.normalize(self.model.encode_image(batch).float()).view(*image.shape[:-3], -1)

    def embed_values(self, image: Tensor) -> Tensor:
        tower, inputs = self.model.visual, list[Tensor]()
        if not hasattr(tower, "transformer"):
            raise FaceShellError(f"{self.name} has no value features that can be read; name a CLIP ViT or a SigLIP.")
        block = tower.transformer.resblocks[-1]
        with block.ln_1.register_forward_hook(lambda _, __, output: inputs.append(output)):
            self.embed_image(image)
        values = F.linear(inputs[0][0, 1:], block.attn.in_proj_weight.chunk(3)[2], block.attn.in_proj_bias.chunk(3)[2])
        mixed = _self_attended(values.unflatten(1, (block.attn.num_heads, -1)).transpose(0, 1))
        return F.normalize((tower.ln_post(block.attn.out_proj(mixed)) @ tower.proj).float())

    @torch.no_grad()
    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        return F.normalize(self.model.encode_text(self.tokenizer(list(texts)).to(device())).float())
