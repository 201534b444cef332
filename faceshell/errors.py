"""The one error that users are shown, and the checks of choices that both protections share."""

import math
from collections.abc import Collection


class FaceShellError(Exception):
    """A fault that the user can mend. Its message is one sentence: the cause, then what to do."""


def check_choice(name: str, value: object, known: Collection[str]) -> None:
    if value not in list(known):
        raise FaceShellError(f"There is no {name} {value!r}; choose from {', '.join(known)}.")


def check_run(seconds: float | None, steps: int | None, seed: int) -> None:
    if seconds is not None and steps is not None:
        raise FaceShellError("Both seconds and steps are set; give one of them.")
    if any(limit is not None and not 0 < limit < math.inf for limit in (seconds, steps)):
        raise FaceShellError("That leaves no time to train; give seconds or steps above zero.")
    if seed < 0:
        raise FaceShellError("The seed is negative; give zero or more.")
