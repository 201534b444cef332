"""Drivers: small networks from speech features to mouth shapes."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.nn import functional

from faceshell import models
from faceshell.data import DRIVERS
from faceshell.errors import FaceShellError
from faceshell.media import Array, PathLike
from faceshell.media.files import existing_file, write_file
from faceshell.talking.features import Extractor, load_extractor
from faceshell.talking.mouth import SHAPES, SPREAD
from faceshell.talking.recurrent import frozen_gru

LARGEST = 4096  # of any number in a design


@dataclass(frozen=True)
class Design:
    features: str  # the extractor's name
    depth: int | None = None  # of its layers that are run; None for all
    first: int = 0  # of the hidden states that are read; -1 reads the last alone
    width: int = 64
    blocks: int = 3
    kernel: int = 5  # frames; 0 makes the blocks recurrent

    @property
    def extractor(self) -> Extractor:
        return load_extractor(self.features, self.depth)

    def read(self, features: Tensor) -> Tensor:
        """The hidden states that are read, of features [..., layers, channels] that may go deeper."""
        return features[..., : self.depth and self.depth + 1, :][..., self.first :, :]


class Driver(nn.Module):
    """Weighs each channel's layers, projects them, and follows them through time."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, design: Design, layers: int, channels: int):
        super().__init__()
        self.design, width = design, design.width
        self.register_buffer("mean", torch.zeros(layers, channels))
        self.register_buffer("deviation", torch.ones(layers, channels))
        self.mix = nn.Parameter(torch.full((layers, channels), layers**-0.5))
        self.project = nn.Linear(channels, width)
        self.blocks = nn.ModuleList(_Block(width, design.kernel, 1 + index % 2) for index in range(design.blocks))
        self.shapes = nn.Linear(width, len(SHAPES))

    def forward(self, features: Tensor) -> Tensor:
        """[batch, frames, layers, channels] -> mouth shapes [batch, frames, 4], counted from rest."""
        gains = self.mix / self.deviation
        mixed = (self.design.read(features) * gains).sum(2) - (self.mean * gains).sum(0)
        if self.training:  # whole channels, as an unfamiliar voice would shift them
            mixed = mixed * functional.dropout(torch.ones_like(mixed[:, :1]), 0.1)
        hidden = self.project(mixed)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.shapes(hidden) * hidden.new_tensor(SPREAD)

    def hear(self, wave: Tensor) -> Tensor:
        """16 kHz sound [samples] -> mouth shapes [frames, 4], differentiably."""
        features = self.design.extractor(wave)
        if self.design.read(features).shape[1:] != self.mix.shape:
            raise FaceShellError(f"The driver was not trained on this copy of {self.design.features}; fit it again.")
        return self(features[None])[0]

    def predict(self, sound: Array) -> Array:
        with torch.no_grad():
            return self.hear(torch.tensor(sound, dtype=torch.float32)).numpy()

    @property
    def title(self) -> str:
        return models.title(self.design.features)

    def equals(self, other: "Driver") -> bool:
        return self.design == other.design and all(map(torch.equal, self.parameters(), other.parameters()))

    def pack(self) -> tuple[dict[str, Tensor], str]:
        """Its tensors, and its design as JSON."""
        return {name: value.half() for name, value in self.state_dict().items()}, json.dumps(asdict(self.design))

    @classmethod
    def unpack(cls, tensors: dict[str, Tensor], text: str) -> Self:
        """Raises ValueError if they do not describe a driver."""
        try:
            design = Design(**json.loads(text))
            numbers = (design.depth or 0, design.first, design.width, 100 * design.blocks, design.kernel)
            if not isinstance(design.features, str) or not all(abs(each) < LARGEST for each in numbers):
                raise ValueError("the design is out of range")
            if not all(value.isfinite().all() for value in tensors.values()) or tensors["deviation"].min() <= 0:
                raise ValueError("a weight is not a number")
            with torch.device("meta"):  # nothing is allocated on the file's word alone
                driver = cls(design, *tensors["mix"].shape)
            driver.load_state_dict({name: value.float() for name, value in tensors.items()}, assign=True)
        except (KeyError, TypeError, RuntimeError, ZeroDivisionError) as error:
            raise ValueError("the weights do not fit the design") from error
        return driver.eval().requires_grad_(False)

    def save(self, path: PathLike) -> Path:
        tensors, text = self.pack()
        return write_file(path, safetensors.torch.save(tensors, {"design": text}))


class _Block(nn.Module):
    def __init__(self, width: int, kernel: int, dilation: int):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.time = (
            nn.Conv1d(width, width, kernel, padding="same", dilation=dilation)
            if kernel
            else nn.GRU(width, width // 2, batch_first=True, bidirectional=True)
        )

    def forward(self, hidden: Tensor) -> Tensor:  # [batch, frames, width]
        hidden = functional.gelu(self.norm(hidden))
        if not isinstance(self.time, nn.GRU):
            hidden = self.time(hidden.mT).mT
        elif self.norm.weight.requires_grad or not hidden.is_cpu:
            hidden = self.time.train()(hidden)[0]  # cuDNN gives no gradient otherwise, and one layer has no dropout
        else:
            hidden = torch.stack([frozen_gru(self.time, each) for each in hidden])
        return functional.dropout(hidden, 0.1, self.training)


def load_driver(name: PathLike) -> Driver:
    """A bundled driver, such as `whisper`, or one from a safetensors file."""
    bundled = {file.stem: file for file in DRIVERS.glob("*.safetensors")}
    file = existing_file(bundled.get(str(name), name))
    try:
        with safe_open(file, "pt") as stored:
            return Driver.unpack(safetensors.torch.load_file(file), (stored.metadata() or {}).get("design", ""))
    except (SafetensorError, ValueError) as error:
        raise FaceShellError(f"{file.name} is not a driver; make one with `faceshell drivers`.") from error
