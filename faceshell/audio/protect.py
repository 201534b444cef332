"""Protecting a whole recording, piece by piece, as a stream of events."""

import contextlib
from collections.abc import Generator
from dataclasses import replace

import numpy as np

from faceshell import loops
from faceshell.audio.loop import PieceLoop
from faceshell.audio.pieces import cut, voices_of
from faceshell.audio.recipe import AudioOptions
from faceshell.audio.result import AudioProtection, Change
from faceshell.audio.shortcut import Lips
from faceshell.audio.training import CHECK_EVERY
from faceshell.data import HEAD
from faceshell.errors import FaceShellError
from faceshell.events import Event, Progress, Stage
from faceshell.media import Array
from faceshell.media.recording import Recording, Tape, check_speech
from faceshell.media.video import FPS
from faceshell.talking.driver import Driver, load_driver
from faceshell.talking.head import Head, load_head
from faceshell.talking.roster import SURROGATES
from faceshell.talking.speaker import follow_lips

HEAD_DRIVER = "the head's own"
SHORTEST = 0.05  # seconds; a track with less holds not even a syllable


def train_audio(
    recording: Recording, options: AudioOptions | None = None, head: Head | None = None
) -> Generator[Event[AudioProtection | None], None, None]:
    """Train the change to every track. `head` is the face to shut, and its driver joins the surrogates.

    An event's `best` is None until the last piece has begun, since a file is never left partly unprotected.
    """
    check_speech(recording)
    options = options or AudioOptions()
    pieces = [piece for track in recording.tracks for piece in cut(track)]
    pieces = [piece for piece in pieces if piece.seconds > SHORTEST and len(voices_of(piece.read()).sounds)]
    if not pieces:
        raise FaceShellError(f"{recording.source.name} has no sound where speech lies; check the recording.")
    lips = yield from _lips(recording, options)
    yield Stage("Loading the models")
    head = head or load_head(HEAD)
    result = AudioProtection(recording, head, seen_drivers(head, options), options, (), lips=lips)
    spool, began = Tape(1), loops.clock()
    done, total = 0.0, sum(piece.seconds for piece in pieces)
    for number, piece in enumerate(pieces):
        voices, rng = voices_of(piece.read()), np.random.default_rng([options.seed, number])
        seconds = options.seconds and options.seconds * piece.seconds / total
        rate, drivers = piece.track.rate, list(result.drivers.values())
        seen = None if lips is None else Lips(lips[:, 0], piece.track.start + piece.heard[0] / rate)
        loop = PieceLoop(voices, rate, drivers, head, options, seen, rng, seconds)
        for share, steps, sounds, planted, metrics in loops.run(loop):
            change = Change.kept_on(spool if share == 1 else Tape(1), piece, voices.gains, sounds, planted)
            best = replace(result, changes=(*result.changes, change), steps=result.steps + steps, finished=share == 1)
            fraction = (done + piece.seconds * share) / total
            left = (loops.clock() - began) * (1 - fraction) / fraction if best.steps > CHECK_EVERY else None
            yield Progress(best.steps, fraction, left, metrics, best if piece is pieces[-1] else None)
        result, done = best, done + piece.seconds


def _lips(recording: Recording, options: AudioOptions) -> Generator[Stage, None, Array | None]:
    """The speaker's mouth shapes [frames, 4], if a false cue is to be planted and can be."""
    stretches = []
    if options.against != "driving" and options.settings.shortcut and recording.has_picture:
        yield Stage("Following the lips")
        with contextlib.suppress(FaceShellError):  # a picture that cannot be decoded is still copied
            for stretch in follow_lips(recording.source, recording.tracks[0]):
                stretches.append(stretch)
                yield Stage(f"Following the lips: {sum(map(len, stretches)) / FPS:.0f} s done")
    if any(np.isfinite(each).any() for each in stretches):
        return np.concatenate(stretches)
    if options.against == "training":
        raise FaceShellError(
            f"{recording.source.name} shows no moving lips to train a generator on; protect it against driving."
        )
    return None


def seen_drivers(head: Head, options: AudioOptions) -> dict[str, Driver]:
    """The drivers to optimise against, by name. The head's is listed once, even if it is a bundled one."""
    bundled = {name: load_driver(name) for name in SURROGATES}
    own = next((name for name, driver in bundled.items() if driver.equals(head.driver)), HEAD_DRIVER)
    return {own: head.driver} | (bundled if options.settings.ensemble else {})
