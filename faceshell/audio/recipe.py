"""Settings of the audio loop, and one run's choices."""

from dataclasses import dataclass

from faceshell.errors import FaceShellError, check_choice, check_run

STRENGTHS = {"subtle": 4.1, "balanced": 3.5, "strong": 3.0}  # the least wide-band PESQ
LEAST_STOI = {"subtle": 0.93, "balanced": 0.93, "strong": 0.88}
USES = ("driving", "training", "both")  # that a forger may make of a recording
AS_WRITTEN = "none"
ROUTES = {AS_WRITTEN: "As written", "mp3": "After MP3", "aac": "After AAC"}  # from the file to a forger


@dataclass(frozen=True)
class AudioRecipe:
    steps: int = 128  # of the perceptual loop, for each piece of sound
    rate: float = 0.23
    # Steps between the attack loop's visits to log-mel, Whisper and wav2vec2: the dearer, the rarer.
    visits: tuple[int, int, int] = (2, 6, 16)
    ensemble: bool = True  # attack every bundled surrogate, and not the head's driver alone
    rendered: bool = False  # find the lips in drawn frames, instead of projecting them
    free_phase: bool = True  # let the change leave the clean phase
    excess: float = 0.05  # weight on power above the mask, after resynthesis
    smoothness: float = 0.02  # weight on the change's roughness across time and frequency
    shortcut: bool = True  # can plant a false cue against training
    model_weight: float = 0.55  # of a speech model's loss, against log-mel's
    probe_weight: float = 2.0  # of moving its features themselves, against closing its drivers' lips
    offsets: float = 0.3  # added to each channel of the features at random, in its own deviations
    narrowed: float = 0.2  # the share of visits that hear the sound through a forger's filters


RECIPES = {
    "default": AudioRecipe(),
    "paper": AudioRecipe(
        steps=120,
        rate=0.3,
        excess=0.1,
        model_weight=1,
        probe_weight=0,
        offsets=0,
        narrowed=0,
        visits=(4, 4, 4),
        ensemble=False,
        rendered=True,
        free_phase=False,
        shortcut=False,
    ),
}


@dataclass(frozen=True)
class AudioOptions:
    """One run's choices. Making one checks them, so that a mistake is met before any work."""

    strength: str = "balanced"
    recipe: AudioRecipe | str = "default"
    steps: int | None = None
    seed: int = 0
    seconds: float | None = None  # of training for the whole recording, in place of a number of steps
    against: str = "both"  # which for a recording without moving lips comes to driving

    def __post_init__(self) -> None:
        check_choice("strength", self.strength, STRENGTHS)
        if not isinstance(self.recipe, AudioRecipe):
            check_choice("recipe", self.recipe, RECIPES)
        check_run(self.seconds, self.steps, self.seed)
        check_choice("use to protect against", self.against, USES)
        if self.against == "training" and not self.settings.shortcut:
            raise FaceShellError("This recipe does nothing against training; use the default one.")

    @property
    def settings(self) -> AudioRecipe:
        return RECIPES[self.recipe] if isinstance(self.recipe, str) else self.recipe

    @property
    def promise(self) -> tuple[float, float]:
        """The least PESQ and STOI."""
        return STRENGTHS[self.strength], LEAST_STOI[self.strength]
