"""Fitting a head to the first three quarters of a protected video, and driving it with the clean sound of the rest."""

import functools
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from faceshell.audio.metrics import mouth_differences
from faceshell.bench.sheets import Row
from faceshell.bench.talking import join
from faceshell.errors import FaceShellError
from faceshell.media import Array
from faceshell.media.container import moving_picture, open_media
from faceshell.media.sound import read_sound
from faceshell.media.video import FPS, SOUND_RATE, read_frames, write_video
from faceshell.talking.driver import Driver, load_driver
from faceshell.talking.fit import DEFAULT_DRIVER, adapt, head_from
from faceshell.talking.footage import LEAST_SECONDS, read_footage
from faceshell.talking.head import Head
from faceshell.talking.lips import projected_gap
from faceshell.talking.mouth import lip_gap
from faceshell.talking.speaker import correlation, delayed, synchronise
from faceshell.talking.teaching.course import split_clips
from faceshell.talking.tracking import follow_face

FITTED_SHARE, MOST_FRAMES = 0.75, 30 * FPS
JOINED_CLIPS = 16  # of a folder
DRIVERS = {"seen": DEFAULT_DRIVER, "unseen": "mel-judge"}  # each is adapted to the video


class Fit(NamedTuple):
    head: Head  # with the seen driver
    drivers: dict[str, Driver]


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


@functools.lru_cache(maxsize=1)
def source_of(file: Path) -> Path:
    """A folder of one speaker's short clips is joined into one video."""
    if not file.is_dir():
        return file
    return join(split_clips(file)[1][:JOINED_CLIPS], Path(tempfile.mkdtemp(dir=_scratch().name), "joined.mp4"))


def has_enough_video(file: Path) -> bool:
    with open_media(file) as container:
        if moving_picture(container) is None:
            return False
    least = round(LEAST_SECONDS * FPS / FITTED_SHARE)
    return sum(1 for _ in read_frames(file, stop=least)) == least


def figures(clean: Path, protected: Path, *, same_picture: bool) -> Row:
    real, sound, before = _reference(clean)
    cut, row = round(FITTED_SHARE * len(real)), Row(task="fitting")
    try:
        after = _fit(protected, cut, before.head if same_picture else None)
    except FaceShellError as error:
        return row | {"refused": str(error)}
    for when, fit in (("clean", before), ("protected", after)):
        for kind, driver in fit.drivers.items():
            gaps = projected_gap(fit.head, torch.tensor(driver.predict(sound))).numpy()
            row[f"r_{kind}_{when}"] = correlation(gaps[cut:], real[cut:])
    shapes = [torch.tensor(fit.head.driver.predict(sound)[cut:]) for fit in (before, after)]
    return row | mouth_differences(before.head, shapes[0], shapes[1], after.head)


@functools.lru_cache(maxsize=1)
def _reference(file: Path) -> tuple[Array, Array, Fit]:
    """The real lip gaps, put in step with the sound; that sound; and the fit to the clean video."""
    real, sound = lip_gap(follow_face(read_frames(file, stop=MOST_FRAMES))), read_sound(file, seconds=MOST_FRAMES / FPS)
    cut = round(FITTED_SHARE * len(real))
    lag, _ = synchronise(load_driver(DEFAULT_DRIVER).predict(sound)[:cut, 0], real[:cut])
    return delayed(real, -lag, float("nan")), sound, _fit(file, cut, None)


def _fit(file: Path, frames: int, alike: Head | None) -> Fit:
    """Where the picture is that of a head already fitted, only the drivers are learnt again."""
    part = write_video(
        Path(_scratch().name, "part.mp4"), read_frames(file, stop=frames), read_sound(file, rate=SOUND_RATE)
    )
    footage, drivers = read_footage(part), {kind: load_driver(name) for kind, name in DRIVERS.items()}
    if footage.speech:
        drivers = {kind: adapt(driver, footage.speech) for kind, driver in drivers.items()}
    return Fit(replace(alike, driver=drivers["seen"]) if alike else head_from(footage, drivers["seen"]), drivers)
