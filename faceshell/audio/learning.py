"""What a forger's driver learns from a video: it is trained from nothing, and then given clean speech."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from faceshell.audio.channel import CHANNELS
from faceshell.errors import FaceShellError
from faceshell.media import Array
from faceshell.media.recording import Track
from faceshell.media.sound import RATE, downmix, resample
from faceshell.media.video import FPS
from faceshell.talking.driver import Design, Driver
from faceshell.talking.features import FRAME
from faceshell.talking.footage import LEAST_SECONDS, MOST_SECONDS
from faceshell.talking.roster import JUDGES
from faceshell.talking.speaker import correlation
from faceshell.talking.teaching.lessons import Lesson, lesson
from faceshell.talking.teaching.loop import listen, teach_new

VICTIMS = {"log-mel": JUDGES["mel-judge"], "whisper-tiny": JUDGES["whisper-judge"]}  # their designs, not their weights
TAUGHT_SHARE, STEPS = 0.75, 200


def from_nothing(design: Design, speech: Lesson) -> Driver:
    return teach_new(design, listen(design.extractor, [speech]), steps=STEPS)


class Outcome(NamedTuple):
    shapes: Array  # [frames, 4] for the new speech
    sync: float  # the correlation of its lip opening with the real one


@dataclass(frozen=True, eq=False)
class Trial:
    """A video's first minute, cut into a part to train on and new speech."""

    taught: Array  # [frames, 4] the real mouth shapes
    new: Lesson

    @classmethod
    def of(cls, clean: Track, lips: Array) -> Self:
        lips = lips[: MOST_SECONDS * FPS]
        if len(lips) < LEAST_SECONDS * FPS or np.isnan(lips[: (cut := round(TAUGHT_SHARE * len(lips)))]).all():
            raise FaceShellError(
                f"There is too little to train on; give {LEAST_SECONDS} s or more of someone speaking."
            )
        return cls(lips[:cut], lesson(_speech(clean, cut, len(lips)), lips[cut:]))

    def run(
        self,
        track: Track,
        design: Design,
        clean_up: Callable[[Array], Array] = np.asarray,
        learn: Callable[[Design, Lesson], Driver] = from_nothing,
    ) -> Outcome:
        """Train on a track of the video after 64 kbit/s MP3. A forger's `clean_up` is given the new speech too."""
        speech = lesson(clean_up(_speech(track, 0, len(self.taught), shared=True)), self.taught)
        shapes = learn(design, speech).predict(clean_up(self.new.sound))
        return Outcome(shapes, correlation(shapes[:, 0], self.new.shapes[:, 0]))


def _speech(track: Track, first: int, last: int, *, shared: bool = False) -> Array:
    """Mono at 16 kHz, between two frames."""
    sound = downmix(track.between(first / FPS, last / FPS))
    sound = CHANNELS["mp3"](sound[:, None], track.rate)[:, 0] if shared else sound
    return np.resize(resample(sound, track.rate, RATE), (last - first) * FRAME)
