"""A set of 3D Gaussians, held as a 3DGS file stores it."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from faceshell.media import Array

SH_C0 = 0.28209479177387814  # the constant spherical harmonic, 1 / (2 sqrt(pi))


@dataclass(frozen=True, eq=False)
class Gaussians:
    """Raw float32 parameters, so that a row which is not trained is written back bit for bit."""

    means: Array  # [N, 3]
    quats: Array  # [N, 4] w, x, y, z, of any length
    log_scales: Array  # [N, 3]
    logits: Array  # [N] opacity before the sigmoid
    sh: Array  # [N, (degree + 1) ** 2, 3]

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, np.require(getattr(self, field.name), np.float32, ["C", "W"]))

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __add__(self, other: Self) -> Self:
        return type(self)(*(np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self)))

    @property
    def opacities(self) -> Array:  # [N]
        return 0.5 + 0.5 * np.tanh(0.5 * self.logits)

    @property
    def colors(self) -> Array:  # [N, 3] the part that does not depend on the view
        return self.sh[:, 0] * SH_C0 + 0.5


def logit(opacity: Array) -> Array:
    safe = np.clip(opacity, 1e-7, 1 - 1e-7)
    return np.log(safe / (1 - safe))


def color_to_sh(color: Array) -> Array:
    return (color - 0.5) / SH_C0
