"""Training drivers, and the generic mouth motion, from a folder of clips and from synthetic speech."""

import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from faceshell.errors import FaceShellError
from faceshell.events import Stage
from faceshell.media import Array
from faceshell.media.files import check_output, write_file
from faceshell.media.sound import read_sound
from faceshell.media.video import read_frames
from faceshell.talking.driver import Design
from faceshell.talking.features import MEL, Wav2Vec2
from faceshell.talking.mouth import fit_motion, measure_shapes, to_face_space
from faceshell.talking.roster import JUDGES, RIG_FILE, SURROGATES
from faceshell.talking.teaching.lessons import Lesson, lesson, varied
from faceshell.talking.teaching.loop import listen, teach_new
from faceshell.talking.teaching.synthetic import VOICES, speak
from faceshell.talking.tracking import track_faces

HELD_OUT_EVERY = 8  # the first clip, and each eighth after it, is kept for testing
JUDGES_EVERY = 4  # of the rest, each fourth teaches the judges alone
SYNTHETIC_SECONDS = (720, 600, 280)  # of each voice; the last is slow to make
VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv", ".mpg", ".webm")


def split_clips(folder: Path) -> tuple[list[Path], list[Path]]:
    """The clips to train on, and those that are held out."""
    clips = sorted(path for path in folder.glob("*") if path.suffix.lower() in VIDEO_SUFFIXES)
    return [clip for index, clip in enumerate(clips) if index % HELD_OUT_EVERY], clips[::HELD_OUT_EVERY]


def train_drivers(clips: Path, output: Path, *, features: str | None = None, effort: float = 1) -> Iterator[Stage]:
    """Write the bundled drivers, or one for `features`, into `output`. Those already there are kept."""
    training, _ = split_clips(clips)
    if len(training) < JUDGES_EVERY:
        raise FaceShellError(f"{clips} has too few videos; name a folder of at least {JUDGES_EVERY + 1} short clips.")
    designs = {Path(features).name: Design(features)} if features else SURROGATES | JUDGES
    files = {name: check_output(output / f"{name}.safetensors", suffix=".safetensors") for name in designs}
    designs = {name: design for name, design in designs.items() if not files[name].exists()}
    extractors = {name: design.extractor for name, design in designs.items()}
    if not designs:
        return

    yield Stage("Making synthetic speech")
    voices = [
        list(speak(name, seconds * effort, np.random.default_rng(seed)))
        for seed, (name, seconds) in enumerate(zip(VOICES, SYNTHETIC_SECONDS, strict=True))
    ]
    yield Stage("Tracking the clips")
    filmed, faces = zip(*map(_film, training), strict=True)
    if not features:
        moves = np.concatenate([each - each.mean(0) for each in faces])
        np.save(buffer := io.BytesIO(), fit_motion(moves, measure_shapes(moves)))
        write_file(output / RIG_FILE, buffer.getvalue())

    for (extractor, judging), group in itertools.groupby(designs, lambda name: (extractors[name], name in JUDGES)):
        names = list(group)
        design, rng = designs[names[0]], np.random.default_rng(list(names[0].encode()))
        yield Stage(f"Listening with {design.features}")
        frames, steps = (
            (400_000, 5000)
            if design.features == MEL
            else (60_000 if isinstance(extractor, Wav2Vec2) else 100_000, 2000)
        )
        sources = [_share(lessons, judging) for lessons in (filmed, filmed, *voices)]
        heard = listen(extractor, varied(sources, round(frames * effort / (2 if judging else 1)), rng))
        for name in names:
            yield Stage(f"Training {name}")
            seed = int(rng.integers(2**31))
            teach_new(designs[name], heard, steps=max(round(steps * effort), 1), seed=seed).save(files[name])


def _film(clip: Path) -> tuple[Lesson, Array]:
    """A clip's lesson, and its meshes in face space."""
    track = max(track_faces(read_frames(clip)), key=lambda each: len(each.meshes), default=None)
    if track is None:
        raise FaceShellError(f"No face was found in {clip.name}; take it out of the folder.")
    return lesson(read_sound(clip), track.shapes), to_face_space(track.stacked)


def _share(lessons: Sequence[Lesson], judging: bool) -> list[Lesson]:
    return [each for index, each in enumerate(lessons) if (index % JUDGES_EVERY == 1) == judging] or list(lessons)
