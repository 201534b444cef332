"""SigLIP, run so that its gradient is cheap and transfers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from faceshell import int8, models
from faceshell.avatar.encoders.base import OPEN_CLIP, Encoder, self_attended
from faceshell.avatar.pixels import resize
from faceshell.devices import accelerated, device, model_dtype
from faceshell.errors import FaceShellError

Dense = Callable[[Tensor], Tensor]
# A ViT's exact gradient is mostly noise that no other model shares. It transfers better with less of it sent
# through the attention weights and the MLPs, and with no patch's much larger than the median patch's.
ATTENTION_GRADIENT, MLP_GRADIENT, PATCH_GRADIENT = 0.4, 0.7, 1.5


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
        return self._pooled(self.dense[-1][1](self_attended(self._projections(x, -1)[2, 0]))[:, None])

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
