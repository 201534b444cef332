"""What is trained: a shell of new Gaussians over the frozen head, or the head's own colours."""

import math
from dataclasses import dataclass, replace

import numpy as np

from faceshell.errors import FaceShellError
from faceshell.face.expressions import Expression
from faceshell.face.frame import HeadFrame
from faceshell.media import Array
from faceshell.splats.gaussians import SH_C0, Gaussians, logit
from faceshell.splats.lam import Rig
from faceshell.splats.raster import Trainable

LEAST_VISIBILITY = 0.01  # pixels; a Gaussian that shows less is not worth training
MOST_IGNORED = 0.03  # of the picture, that such Gaussians may make up together
FAINTEST, DENSEST = 0.12, 0.65  # the shell's opacity; viewers' clean-ups drop what is under 0.05 or 0.1
FAINTEST_PARENT = 0.08  # over a fainter Gaussian, the shell would show more than what it covers
# A full-size copy would veil the finer Gaussians behind it, and use up the promise before training began.
SHELL_SCALE = (0.65, 0.85)
SHELL_LIFT = (0.2, 0.4)  # pixels in front of what it covers, enough to be drawn first
SHELL_JITTER = 0.05  # of each radius, so that no copy shares a number with its parent
LEAST_COVER = 0.8  # the share of the picture that the parents should make
SCATTER = 0.01 / 2.7  # the paper's, as a share of its camera's distance
SCATTERED_OPACITY, SCATTERED_BOUNDS = 0.05, (1e-4, 0.99)  # it gives no size or first opacity: ours are a pixel and this


@dataclass(frozen=True, eq=False)
class Layer:
    gaussians: Gaussians  # the whole head, as it is before training
    trainable: Trainable
    added: bool  # whether the trainable rows are a shell
    rig: Rig | None = None  # that moves the Gaussians
    bounds: tuple[float, float] = (FAINTEST, DENSEST)  # of a shell's opacities

    def opacity_range(self, clamp: bool, progress: float) -> tuple[float, float]:
        """The paper's clamp closes in on 0.047 along a cosine."""
        if not clamp:
            return self.bounds
        return min(self.bounds[0], 0.01), 1 / (1 + math.exp(0.5 + 2.5 * (1 - math.cos(math.pi * progress)) / 2))

    def apply(self, values: Array) -> Gaussians:  # [M, 4]
        """The head with its trainable rows tinted and, if they are a shell, at the given opacities."""
        rows, sh, logits = self.trainable.rows, self.gaussians.sh.copy(), self.gaussians.logits.copy()
        sh[rows, 0] += values[:, :3] / SH_C0
        if self.added:
            logits[rows] = logit(values[:, 3])
        return replace(self.gaussians, sh=sh, logits=logits)

    def faded(self, values: Array, share: float) -> Array:  # [M, 4]
        """Either way, a share of zero is the clean head."""
        return values * np.array([1, 1, 1, share] if self.added else [share, share, share, 1], np.float32)

    def posed(self, expression: Expression) -> Gaussians:
        return self.rig.pose(self.gaussians, expression) if self.rig and expression else self.gaussians


def own_colors(base: Gaussians, visibility: Array, rig: Rig | None = None) -> Layer:
    """Train the colours of the Gaussians that show [N], and nothing else."""
    rows = np.flatnonzero(_showing(visibility))
    opacities = base.opacities[rows]
    return Layer(base, Trainable(rows, opacities, opacities), added=False, rig=rig)


def grow_shell(base: Gaussians, visibility: Array, frame: HeadFrame, size: int, rng: np.random.Generator) -> Layer:
    """Cover the `size` Gaussians that show most [N], each with a smaller one of its own shape and colour."""
    eligible = np.flatnonzero(_showing(visibility) & (base.opacities > FAINTEST_PARENT))
    if len(eligible) == 0:
        raise FaceShellError("This head's Gaussians are all too faint to carry a shell; use the recolor method.")
    weights = visibility[eligible]
    chosen, growth = np.argsort(-weights)[:size], 1.0
    if weights[chosen].sum() < LEAST_COVER * weights.sum():  # a very fine head: spread the shell evenly, and widen it
        chosen = np.argsort(rng.exponential(size=len(weights)) / weights)[:size]
        growth = math.sqrt(LEAST_COVER * weights.sum() / weights[chosen].sum())
    shell = base[eligible[chosen]]
    camera, count = frame.camera(), len(shell)
    pixel = np.linalg.norm(camera.position - frame.centre) / camera.focal  # in the file's units
    shell.means[:] += rng.uniform(*SHELL_LIFT, (count, 1)) * pixel * frame.axes[2]
    shell.means[:] += rng.normal(0, 0.02, (count, 3)) * pixel
    shell.log_scales[:] += np.log(growth * rng.uniform(*SHELL_SCALE, (count, 1)))
    shell.log_scales[:] += rng.normal(0, SHELL_JITTER, (count, 3))
    _jitter(shell.quats, rng)
    shell.logits[:] = logit((shell.opacities / 2).clip(FAINTEST, DENSEST))
    return _mixed(base, shell, (FAINTEST, DENSEST), rng)


def scatter_shell(base: Gaussians, frame: HeadFrame, size: int, rng: np.random.Generator) -> Layer:
    """The paper's shell: round Gaussians, each near the mean of a random one of the base."""
    camera, shell = frame.camera(), base[rng.integers(len(base), size=size)]
    distance = np.linalg.norm(camera.position - frame.centre)
    shell.means[:] += rng.uniform(-SCATTER, SCATTER, (size, 3)) * distance
    shell.log_scales[:], shell.logits[:] = np.log(distance / camera.focal), logit(np.array(SCATTERED_OPACITY))
    shell.quats[:], shell.sh[:, 1:] = (1, 0, 0, 0), 0
    return _mixed(base, shell, SCATTERED_BOUNDS, rng)


def _mixed(base: Gaussians, shell: Gaussians, bounds: tuple[float, float], rng: np.random.Generator) -> Layer:
    order = rng.permutation(len(base) + len(shell))  # as the last rows, the shell could be cut off
    trainable = Trainable(np.flatnonzero(order >= len(base)), np.zeros(len(shell)), np.full(len(shell), bounds[1]))
    return Layer((base + shell)[order], trainable, added=True, bounds=bounds)


def _showing(visibility: Array) -> Array:  # [N] -> [N]
    """Which Gaussians are worth training. In a very fine head, each shows little."""
    faint = np.sort(visibility[(visibility > 0) & (visibility <= LEAST_VISIBILITY)])
    ignored = np.searchsorted(np.cumsum(faint, dtype=float), MOST_IGNORED * visibility.sum())
    return visibility > (faint[ignored] if ignored < len(faint) else LEAST_VISIBILITY)


def _jitter(quats: Array, rng: np.random.Generator) -> None:
    """Turn each a little and keep its length, which tells what tool wrote it."""
    lengths = np.linalg.norm(quats, axis=1, keepdims=True)
    quats += rng.normal(0, SHELL_JITTER / 4, quats.shape) * lengths
    quats *= lengths / np.linalg.norm(quats, axis=1, keepdims=True)
