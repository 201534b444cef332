"""The settings of the one training loop, and what a user chooses for a run."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from faceshell import models
from faceshell.avatar.attributes import check_labels
from faceshell.errors import FaceShellError, check_choice, check_run
from faceshell.media import PathLike

STRENGTHS = {"subtle": 39.0, "balanced": 36.0, "strong": 32.0}  # the least face PSNR, in dB
REST_ALLOWANCE = 4.0  # dB by which hair, neck and clothes may be worse
METHODS = ("shell", "recolor")
MAX_DECOY_IMAGES = 16
LARGE_ENCODERS = (models.SIGLIP_LARGE.name, models.CLIP_LARGE.name)
JUDGES = (models.BLIP.name, models.SMOLVLM.name)

Angles = tuple[float, float]  # azimuth and elevation, in degrees from the face's front


@dataclass(frozen=True)
class Recipe:
    # The first makes the guesses. None is SigLIP-base, and on a GPU those of LARGE_ENCODERS that load as well.
    encoders: tuple[str, ...] | None = None
    all_encoders: bool = False  # in every step, and not in turn
    damped: bool = True  # reshape SigLIP's gradient so that it transfers better
    seconds: float = 50.0  # of training, where neither a time nor a number of steps is asked for
    steps: int | None = None  # if set, in place of the seconds
    iterations: int = 20  # that are saved, evenly spaced, besides the untrained one

    # The first five are shown live, and the promise is checked on them.
    views: tuple[Angles, ...] = ((0, 0), (-15, 0), (15, 0), (0, 15), (0, -15))
    wide_views: tuple[Angles, ...] = ((-32, 5), (32, 4), (-14, 25), (8, 27), (-20, -14), (20, -14), (-31, 20), (31, 21))
    views_per_step: int | None = None  # None is one, and on a GPU five

    method: str = "recolor"  # where none is asked for
    shell_size: int = 50_000  # Gaussians, at most
    scattered: bool = False  # round ones near random means, in place of copies of the most visible
    opacity_clamp: bool = False  # the paper's schedule, which leaves a shell too faint to survive a clean-up
    promised: bool = True  # hold the strength's least PSNR
    judged_under_lpips: float | None = None  # if set, the first judge chooses among the iterations under this LPIPS
    wants_picture: bool = False  # generate a decoy image if none is given, and go on with text if that fails

    crop: tuple[float, float] = (0.48, 0.9)  # its side, as a share of the view's
    wander: float = 0.25  # how far from the middle it may lie, as a share of the room around it
    stretch: float = 0.1  # the log of its aspect, at most
    background_patches: float = 0.1  # the share of empty patches that an encoder is still shown
    grey_backgrounds: float = 0.2  # the share of steps that are not on white
    mirror: float = 0.5  # the share of steps
    jitter: float = 0.1  # of brightness and contrast
    noise: float = 1 / 255
    compressed: float = 0.2  # the share of steps that see a poor JPEG

    # The paper's loss and plain Adam. The rate is then in a file's own units, and the weights are the paper's.
    published: bool = False
    rate: float = 0.4  # how far a step goes at first, as a share of the promise's RMS limit

    # Each of these two divides what a spot is taken to hide, so 0 lifts that limit.
    skin_weight: float = 1.0  # lines and dots
    chroma_weight: float = 1.0  # tints
    landmark_weight: float = 1.0  # 0 lifts the guards on the lips, chin and forehead
    landmarks_3d: bool = False  # hold back the Gaussians that fall on the eyes, nose and lips


PAPER = Recipe(
    encoders=LARGE_ENCODERS,
    all_encoders=True,
    damped=False,
    steps=10_000,
    wide_views=(),
    views_per_step=5,
    method="shell",
    scattered=True,
    opacity_clamp=True,
    promised=False,
    judged_under_lpips=0.165,
    wants_picture=True,
    crop=(math.sqrt(0.8), 1.0),
    wander=0.35,
    background_patches=1.0,
    grey_backgrounds=0.0,
    mirror=0.0,
    compressed=0.0,
    noise=2 / 255,
    published=True,
    rate=0.1,
    landmark_weight=500.0,
    chroma_weight=0.4,
)
RECIPES = {"default": Recipe(), "paper": PAPER}


@dataclass(frozen=True, kw_only=True)
class Options:
    """One run's choices. Making one checks them, so that a mistake is met before any work."""

    decoys: Mapping[str, str] = field(default_factory=dict)  # attribute to label, or to "keep"
    guesses: Mapping[str, str] = field(default_factory=dict)  # corrections to what the encoder reads
    decoy_images: Sequence[PathLike] = ()
    generate_decoy: bool = False  # make a decoy image with a diffusion model
    strength: str = "balanced"
    method: str | None = None  # by default the recipe's, or for a rigged avatar its own colours
    recipe: Recipe | str = "default"
    seconds: float | None = None
    steps: int | None = None
    seed: int = 0
    identity_model: str | None = None
    judges: Sequence[str] = JUDGES  # transformers models, or MODEL@URL for an endpoint
    trust_remote_code: bool = False  # let a judge run the Python that comes with its weights

    def __post_init__(self) -> None:
        object.__setattr__(self, "decoys", check_labels(self.decoys, allow_keep=True))
        object.__setattr__(self, "guesses", check_labels(self.guesses, allow_keep=False))
        object.__setattr__(
            self, "judges", tuple(dict.fromkeys([self.judges] if isinstance(self.judges, str) else self.judges))
        )
        check_choice("strength", self.strength, STRENGTHS)
        check_choice("method", self.method or METHODS[0], METHODS)
        if not isinstance(self.recipe, Recipe):
            check_choice("recipe", self.recipe, RECIPES)
        check_run(self.seconds, self.steps, self.seed)
        if len(self.decoy_images) > MAX_DECOY_IMAGES:
            raise FaceShellError(f"There are too many decoy images; give at most {MAX_DECOY_IMAGES}.")
        if self.decoy_images and self.generate_decoy:
            raise FaceShellError("Decoy images are both given and to be generated; choose one of the two.")
        if self.settings.encoders == () or not self.judges:
            raise FaceShellError("A run needs an encoder and a judge; name at least one of each.")

    @property
    def settings(self) -> Recipe:
        return RECIPES[self.recipe] if isinstance(self.recipe, str) else self.recipe

    def fraction(self, step: int, seconds: float) -> float:
        """How much of the training is done."""
        steps = self.steps or (None if self.seconds else self.settings.steps)
        return min(step / steps if steps else seconds / (self.seconds or self.settings.seconds), 1.0)
