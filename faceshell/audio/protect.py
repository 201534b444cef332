"""Protecting a whole recording, piece by piece, as a stream of events."""

import time
from collections.abc import Generator
from dataclasses import replace

import numpy as np

from faceshell.audio.pieces import cut, voices_of
from faceshell.audio.recipe import AudioOptions
from faceshell.audio.result import AudioProtection, Change
from faceshell.audio.training import CHECK_EVERY, Trainer
from faceshell.data import HEAD
from faceshell.errors import FaceShellError
from faceshell.events import Event, Progress, Stage
from faceshell.media.recording import Recording, Tape, check_speech
from faceshell.talking.driver import Driver, load_driver
from faceshell.talking.head import Head, load_head
from faceshell.talking.roster import SURROGATES

HEAD_DRIVER = "the head's own"
SHORTEST = 0.05  # seconds; a track with less holds not even a syllable
REPORT_EVERY = CHECK_EVERY // 3  # steps


def train_audio(
    recording: Recording, options: AudioOptions | None = None, head: Head | None = None
) -> Generator[Event[AudioProtection | None], None, None]:
    """Train the change to every track. `head` is the face to shut, and its driver joins the surrogates.

    An event's `best` is None until the last piece has begun, since a file is never left partly unprotected.
    """
    check_speech(recording)
    yield Stage("Loading the models")
    head = head or load_head(HEAD)
    options = options or AudioOptions()
    result = AudioProtection(recording, head, seen_drivers(head, options), options, ())
    pieces = [piece for track in recording.tracks for piece in cut(track)]
    pieces = [piece for piece in pieces if piece.seconds > SHORTEST and len(voices_of(piece.read()).sounds)]
    if not pieces:
        raise FaceShellError(f"{recording.source.name} has no sound where speech lies; check the recording.")
    spool, began, step = Tape(1), time.perf_counter(), 0
    done, total = 0.0, sum(piece.seconds for piece in pieces)
    for number, piece in enumerate(pieces):
        voices = voices_of(piece.read())
        trainer = Trainer(voices, piece.track.rate, list(result.drivers.values()), head, options)
        state = trainer.start(np.random.default_rng([options.seed, number]))
        started = time.perf_counter()
        while state.step < trainer.steps:
            trainer.step(state)
            if options.seconds:  # as many steps as will fit this piece's share of the time, at the pace so far
                fitting = state.step * options.seconds * piece.seconds / total / (time.perf_counter() - started)
                trainer.steps = max(round(fitting), state.step)
            ended, step = state.step == trainer.steps, step + 1
            if not ended and state.step % REPORT_EVERY != 1:
                continue
            sounds = (trainer.finish(state) if ended else trainer.change(state)).cpu().numpy()
            change = Change.kept_on(spool if ended else Tape(1), piece, voices.gains, sounds)
            best = replace(result, changes=(*result.changes, change), steps=step, finished=ended)
            fraction = (done + piece.seconds * state.step / trainer.steps) / total
            left = (time.perf_counter() - began) * (1 - fraction) / fraction if step > 2 * CHECK_EVERY else None
            metrics = {"opening": float(np.mean(list(state.openings.values())))}
            metrics |= state.quality._asdict() if state.quality else {}
            yield Progress(step, fraction, left, metrics, best if piece is pieces[-1] else None)
        result, done = best, done + piece.seconds


def seen_drivers(head: Head, options: AudioOptions) -> dict[str, Driver]:
    """The drivers to optimise against, by name. The head's is listed once, even if it is a bundled one."""
    bundled = {name: load_driver(name) for name in SURROGATES}
    own = next((name for name, driver in bundled.items() if driver.equals(head.driver)), HEAD_DRIVER)
    return {own: head.driver} | (bundled if options.settings.ensemble else {})
