"""Putting a written file before the drivers."""

import numpy as np
from torch import Tensor

from faceshell import models
from faceshell.audio.channel import CHANNELS
from faceshell.audio.metrics import Quality, mouth_differences
from faceshell.audio.openings import Baseline, mouth_shapes, rest_gap, with_own_silence
from faceshell.audio.recipe import AS_WRITTEN, ROUTES
from faceshell.audio.result import AudioProtection, Written
from faceshell.audio.verdict import AudioVerdict, Take
from faceshell.media import Array
from faceshell.media.sound import downmix
from faceshell.talking.driver import load_driver
from faceshell.talking.lips import projected_gap
from faceshell.talking.roster import JUDGES


def judge_audio(protection: AudioProtection, written: Written) -> AudioVerdict:
    """Judge the loudest piece of the file as it was written, and after 64 kbit/s MP3 and AAC."""
    drivers, head = {**protection.drivers, **{name: load_driver(name) for name in JUDGES}}, protection.head
    excerpt = max((change.piece for change in protection.changes), key=lambda piece: piece.read().var())
    track = written.tracks[excerpt.track]

    def heard(sound: Array, rate: int) -> Take:
        return Take(sound, rate, mouth_shapes(drivers, Take(sound, rate).speech))

    def gaps(shapes: Tensor) -> Array:
        return projected_gap(head, shapes).numpy()

    rate = excerpt.track.rate
    clean, sound = heard(excerpt.read(rate=rate), rate), excerpt.read(track, rate)
    shared = sound if sound.shape[1] <= 2 else downmix(sound)[:, None]
    takes = {each: heard(sound if each == AS_WRITTEN else CHANNELS[each](shared, rate), rate) for each in ROUTES}
    silent = mouth_shapes(drivers, with_own_silence(clean.speech))
    baselines = {name: Baseline(gaps(clean.shapes[name]), rest_gap(gaps(silent[name]))) for name in drivers}
    left = {
        name: {channel: baseline.opening_left(gaps(take.shapes[name])) for channel, take in takes.items()}
        for name, baseline in baselines.items()
    }
    own = next(iter(drivers))
    mouth = mouth_differences(head, clean.shapes[own], takes[AS_WRITTEN].shapes[own])
    worst = Quality(*np.fmin.reduce(list(written.qualities.values())).tolist())
    return AudioVerdict(protection, written, drivers, excerpt, clean, takes, baselines, left, worst, mouth)


def fetch_judges() -> None:
    """Download what is missing now, so that a failure does not come after the training."""
    for name in {design.features for design in JUDGES.values()} & {model.name for model in models.MODELS}:
        models.fetch(name)
