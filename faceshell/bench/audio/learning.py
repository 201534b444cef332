"""Training new drivers on a protected video, as it is and after a forger's clean-ups."""

import functools
from pathlib import Path

import numpy as np

from faceshell.audio.channel import CLEAN_UPS
from faceshell.audio.learning import VICTIMS, Trial
from faceshell.audio.result import aligned
from faceshell.bench.sheets import Row
from faceshell.media.recording import Track, load_recording
from faceshell.media.video import FPS
from faceshell.talking.fit import adapt
from faceshell.talking.speaker import follow_lips

AUGMENTED = "augmented"  # trained as `fit` trains a new driver, with changes of speed, echo, colour and noise


def figures(clean: Path, protected: Path, *, cleaned: bool) -> Row:
    trial, track, row = _reference(clean)
    written = aligned(load_recording(protected).tracks[0], track)
    for name, design in VICTIMS.items():
        row = row | {f"{name} protected": trial.run(written, design).sync}
        if cleaned:
            row |= {f"{name} {way}": trial.run(written, design, each).sync for way, each in CLEAN_UPS.items()}
            row[f"{name} {AUGMENTED}"] = trial.run(written, design, learn=adapt).sync
    return row


@functools.lru_cache(maxsize=1)
def _reference(file: Path) -> tuple[Trial, Track, Row]:
    track = load_recording(file).tracks[0]
    trial = Trial.of(track, np.concatenate(list(follow_lips(file, track))))
    row = Row(task="learning", taught_seconds=len(trial.taught) / FPS)
    return trial, track, row | {f"{name} clean": trial.run(track, design).sync for name, design in VICTIMS.items()}
