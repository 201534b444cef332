"""Settings of the audio loop, and one run's choices."""

from dataclasses import dataclass

from faceshell.errors import check_choice, check_run

STRENGTHS = {"subtle": 4.1, "balanced": 3.5, "strong": 3.0}  # the least wide-band PESQ
LEAST_STOI = {"subtle": 0.93, "balanced": 0.93, "strong": 0.88}


@dataclass(frozen=True)
class AudioRecipe:
    steps: int = 168  # of the perceptual loop, for each piece of sound
    rate: float = 0.3
    # Steps between the attack loop's visits to log-mel, Whisper and wav2vec2: the dearer, the rarer.
    visits: tuple[int, int, int] = (1, 6, 16)
    ensemble: bool = True  # attack every bundled surrogate, and not the head's driver alone
    rendered: bool = False  # find the lips in drawn frames, instead of projecting them
    free_phase: bool = True  # let the change leave the clean phase
    excess: float = 0.1  # weight on power above the mask, after resynthesis
    smoothness: float = 0.02  # weight on the change's roughness across time and frequency


RECIPES = {
    "default": AudioRecipe(),
    "paper": AudioRecipe(steps=120, visits=(4, 4, 4), ensemble=False, rendered=True, free_phase=False),
}


@dataclass(frozen=True)
class AudioOptions:
    """One run's choices. Making one checks them, so that a mistake is met before any work."""

    strength: str = "balanced"
    recipe: AudioRecipe | str = "default"
    steps: int | None = None
    seed: int = 0
    seconds: float | None = None  # of training for the whole recording, in place of a number of steps

    def __post_init__(self) -> None:
        check_choice("strength", self.strength, STRENGTHS)
        if not isinstance(self.recipe, AudioRecipe):
            check_choice("recipe", self.recipe, RECIPES)
        check_run(self.seconds, self.steps, self.seed)

    @property
    def settings(self) -> AudioRecipe:
        return RECIPES[self.recipe] if isinstance(self.recipe, str) else self.recipe

    @property
    def promise(self) -> tuple[float, float]:
        """The least PESQ and STOI."""
        return STRENGTHS[self.strength], LEAST_STOI[self.strength]
