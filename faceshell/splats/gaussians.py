"""A set of 3D Gaussians, held as a 3DGS file stores it."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from faceshell.media import Array

SH_C0 = 0.28209479177387814  # the constant spherical harmonic, 1 / (2 sqrt(pi))
OPAQUE, VANISHING = 20.0, -40.0  # the logit and the log scale that stand for infinite ones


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

    def sound(self) -> Array:  # [N]
        """Which rows can be drawn. An infinite opacity or a size of zero still can."""
        with np.errstate(invalid="ignore", over="ignore"):
            finite = np.isfinite(self.means.sum(1) + self.quats.sum(1) + self.sh.sum((1, 2)))
        return finite & ~np.isnan(self.logits) & (self.log_scales < -VANISHING).all(1)

    def repaired(self) -> Self:
        """The same rows in finite numbers, with those that cannot be drawn made clear."""
        logits = np.nan_to_num(self.logits, posinf=OPAQUE, neginf=-OPAQUE)
        quats = np.where(self.quats.any(1, keepdims=True), self.quats, np.array([1, 0, 0, 0], np.float32))
        result = replace(self, quats=quats, logits=logits, log_scales=np.maximum(self.log_scales, VANISHING))
        if (broken := ~self.sound()).any():
            result = result[np.arange(len(self))]
            result.means[broken], result.quats[broken], result.sh[broken] = 0, 1, 0
            result.log_scales[broken], result.logits[broken] = VANISHING, -OPAQUE
        return result


def logit(opacity: Array) -> Array:
    safe = np.clip(opacity, 1e-7, 1 - 1e-7)
    return np.log(safe / (1 - safe))


def color_to_sh(color: Array) -> Array:
    return (color - 0.5) / SH_C0
