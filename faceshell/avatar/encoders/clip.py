"""Any model of open_clip's."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from faceshell.avatar.encoders.base import OPEN_CLIP, Encoder, self_attended
from faceshell.devices import device, model_dtype
from faceshell.errors import FaceShellError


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
        mixed = self_attended(values.unflatten(1, (block.attn.num_heads, -1)).transpose(0, 1))
        return F.normalize((tower.ln_post(block.attn.out_proj(mixed)) @ tower.proj).float())

    @torch.no_grad()
    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        return F.normalize(self.model.encode_text(self.tokenizer(list(texts)).to(device())).float())
