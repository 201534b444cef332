"""What is trained: a shell of new Gaussians over the frozen head, or the head's own colours."""

import math
from dataclasses import dataclass, replace

import numpy as np

from faceshell.errors import FaceShellError
from faceshell.face.frame import HeadFrame
from faceshell.media import Array
from faceshell.splats.gaussians import SH_C0, Gaussians, logit
from faceshell.splats.raster import Trainable

LEAST_VISIBILITY = 0.01  # pixels; a Gaussian that shows less is not worth training
FAINTEST, DENSEST = 0.12, 0.65  # the shell's opacity; viewers' clean-ups drop what is under 0.05 or 0.1
FAINTEST_PARENT = 0.08  # over a fainter Gaussian, the shell would show more than what it covers
# A full-size copy would veil the finer Gaussians behind it, and use up the promise before training began.
SHELL_SCALE = (0.65, 0.85)
SHELL_LIFT = (0.2, 0.4)  # pixels in front of what it covers, enough to be drawn first


@dataclass(frozen=True, eq=False)
class Layer:
    gaussians: Gaussians  # the whole head, as it is before training
    trainable: Trainable
    added: bool  # whether the trainable rows are a shell

    def apply(self, tint: Array, opacities: Array) -> Gaussians:  # [M, 3], [M]
        """The head with its trainable rows tinted and, if they are a shell, at the given opacities."""
        rows, sh, logits = self.trainable.rows, self.gaussians.sh.copy(), self.gaussians.logits.copy()
        sh[rows, 0] += tint / SH_C0
        if self.added:
            logits[rows] = logit(opacities)
        return replace(self.gaussians, sh=sh, logits=logits)


def own_colors(base: Gaussians, visibility: Array) -> Layer:
    """Train the colours of the Gaussians that show [N], and nothing else."""
    rows = np.flatnonzero(visibility > LEAST_VISIBILITY)
    opacities = base.opacities[rows]
    return Layer(base, Trainable(rows, opacities, opacities), added=False)


def grow_shell(base: Gaussians, visibility: Array, frame: HeadFrame, size: int, rng: np.random.Generator) -> Layer:
    """Cover the `size` Gaussians that show most [N], each with a smaller one of its own shape and colour."""
    eligible = np.flatnonzero((visibility > LEAST_VISIBILITY) & (base.opacities > FAINTEST_PARENT))
    if len(eligible) == 0:
        raise FaceShellError("This head's Gaussians are all too faint to carry a shell; use the recolor method.")
    shell = base[eligible[np.argsort(-visibility[eligible])[:size]]]
    camera, count = frame.camera(), len(shell)
    pixel = np.linalg.norm(camera.position - frame.centre) / camera.focal  # in the file's units
    shell.means[:] += rng.uniform(*SHELL_LIFT, (count, 1)) * pixel * frame.axes[2]
    shell.log_scales[:] += np.log(rng.uniform(*SHELL_SCALE, (count, 1)))
    shell.logits[:] = logit((shell.opacities / 2).clip(FAINTEST, DENSEST))

    order = rng.permutation(len(base) + count)  # as the last rows, the shell could be cut off
    rows = np.flatnonzero(order >= len(base))
    return Layer((base + shell)[order], Trainable(rows, np.zeros(count), np.full(count, DENSEST)), added=True)


def opacity_range(clamp: bool, progress: float) -> tuple[float, float]:
    """Where the shell's opacities may be. The paper's clamp closes in on 0.047 along a cosine."""
    if not clamp:
        return FAINTEST, DENSEST
    return 0.01, 1 / (1 + math.exp(0.5 + 2.5 * (1 - math.cos(math.pi * progress)) / 2))
