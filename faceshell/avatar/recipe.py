"""The settings of the one training loop, and what a user chooses for a run."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from faceshell import models
from faceshell.avatar.attributes import check_labels
from faceshell.errors import FaceShellError
from faceshell.media import PathLike

STRENGTHS = {"subtle": 39.0, "balanced": 36.0, "strong": 32.0}  # the least face PSNR, in dB
REST_ALLOWANCE = 4.0  # dB by which hair, neck and clothes may be worse
METHODS = ("shell", "recolor")
MAX_DECOY_IMAGES = 16

Angles = tuple[float, float]  # azimuth and elevation, in degrees from the face's front


@dataclass(frozen=True)
class Recipe:
    encoders: tuple[str, ...] = (models.SIGLIP.name,)  # taken in turn, one a step
    seconds: float = 120.0  # of training, where neither a time nor a number of steps is asked for
    # One view a step. The first five are shown live, and the promise is checked on them.
    views: tuple[Angles, ...] = ((0, 0), (-15, 0), (15, 0), (0, 15), (0, -15))
    wide_views: tuple[Angles, ...] = ((-30, 8), (30, 6), (-14, 25), (8, 27), (-18, -16), (18, -16), (-29, 22), (29, 23))

    shell_size: int = 50_000  # Gaussians, at most
    opacity_clamp: bool = False  # the paper's schedule, which leaves a shell too faint to survive a clean-up

    crop: tuple[float, float] = (0.55, 1.0)  # its side, as a share of the view's
    background_patches: float = 0.1  # the share of empty patches that an encoder is still shown
    grey_backgrounds: float = 0.2  # the share of steps that are not on white
    mirror: float = 0.5  # the share of steps
    jitter: float = 0.1  # of brightness and contrast
    noise: float = 1 / 255

    color_rate: float = 0.006  # how far a step moves a pixel at first, at the balanced strength
    opacity_rate: float = 0.012

    # Each weight is against the encoder's gradient, which is scaled to 1 a pixel.
    landmark_weight: float = 0.012  # change to the eyes, nose and mouth
    skin_weight: float = 0.4  # lines and dots on smooth skin
    blotch_weight: float = 0.15  # change heaped on one spot
    chroma_weight: float = 0.002  # the Gaussians' tints, in YUV
    luma_weight: float = 0.1  # Y against U and V, within the above
    opacity_weight: float = 0.01  # the shell's opacities leaving where they began


RECIPES = {"default": Recipe()}


@dataclass(frozen=True, kw_only=True)
class Options:
    """One run's choices. Making one checks them, so that a mistake is met before any work."""

    decoys: Mapping[str, str] = field(default_factory=dict)  # attribute to label, or to "keep"
    guesses: Mapping[str, str] = field(default_factory=dict)  # corrections to what the encoder reads
    decoy_images: Sequence[PathLike] = ()
    strength: str = "balanced"
    method: str | None = None  # by default a shell, or for a rigged avatar its own colours
    recipe: Recipe | str = "default"
    seconds: float | None = None
    steps: int | None = None
    seed: int = 0
    identity_model: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "decoys", check_labels(self.decoys, allow_keep=True))
        object.__setattr__(self, "guesses", check_labels(self.guesses, allow_keep=False))
        for name, known in [("strength", STRENGTHS), ("method", METHODS), ("recipe", RECIPES)]:
            value = getattr(self, name)
            if not isinstance(value, Recipe) and value not in known and (name, value) != ("method", None):
                raise FaceShellError(f"There is no {name} {value!r}; choose from {', '.join(known)}.")
        if self.seconds is not None and self.steps is not None:
            raise FaceShellError("Both seconds and steps are set; give one of them.")
        if any(limit is not None and not 0 < limit < math.inf for limit in (self.seconds, self.steps)):
            raise FaceShellError("That leaves no time to train; give seconds or steps above zero.")
        if self.seed < 0:
            raise FaceShellError("The seed is negative; give zero or more.")
        if len(self.decoy_images) > MAX_DECOY_IMAGES:
            raise FaceShellError(f"There are too many decoy images; give at most {MAX_DECOY_IMAGES}.")
        if not self.settings.encoders:
            raise FaceShellError("The recipe has no encoder; name at least one.")

    @property
    def settings(self) -> Recipe:
        return RECIPES[self.recipe] if isinstance(self.recipe, str) else self.recipe
