"""From a video as people have it to one speaker's pictures, meshes and sound, in step with each other."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from faceshell.errors import FaceShellError
from faceshell.media import Array
from faceshell.media.sound import RATE, SILENCE, read_sound
from faceshell.media.video import FPS, read_frames
from faceshell.talking.driver import load_driver
from faceshell.talking.features import FRAME
from faceshell.talking.head import SIZE
from faceshell.talking.speaker import SPEAKING, delayed, rank_faces
from faceshell.talking.teaching.lessons import Lesson, lesson
from faceshell.talking.tracking import Track, cut_square, extent, track_faces

LEAST_SECONDS, LEAST_FACE_SECONDS = 5, 3
MOST_SECONDS = 60  # that are looked at
MOST_PICTURES = 30 * FPS
VIEW = 2.4  # face sizes across a picture, where the video has them


@dataclass(frozen=True, eq=False)
class Footage:
    pictures: Array  # [T, SIZE, SIZE, 3] of frames with the face
    meshes: Array  # [T, 468, 3] in those pictures
    speech: Lesson | None  # None if the lips do not move
    notes: list[str]


def read_footage(file: Path) -> Footage:
    sound = read_sound(file, seconds=MOST_SECONDS)
    if sum(1 for _ in read_frames(file, stop=LEAST_SECONDS * FPS)) < LEAST_SECONDS * FPS - 2:
        raise FaceShellError(f"{file.name} is too short; give at least {LEAST_SECONDS} s of someone speaking.")
    if np.abs(sound).max(initial=0) < SILENCE:
        raise FaceShellError(f"The sound of {file.name} is silent; give a video in which the person can be heard.")
    whole = len(sound) < MOST_SECONDS * RATE
    notes = [] if whole else [f"Only the first {MOST_SECONDS} s were used."]
    found = track_faces(read_frames(file, stop=MOST_SECONDS * FPS))
    tracks = [track for track in found if len(track.meshes) >= LEAST_FACE_SECONDS * FPS]
    if not tracks:
        fault = f"No face stays in view for {LEAST_FACE_SECONDS} s" if found else "No face was found"
        place = file.name if whole else f"the first {MOST_SECONDS} s of {file.name}"
        raise FaceShellError(f"{fault} in {place}; give a video of one person facing the camera.")

    heard = load_driver("whisper").predict(sound)[:, 0]
    track, lag, match = rank_faces(tracks, heard)[0]
    if len(tracks) > 1:
        number = sum(other.stacked[..., 0].mean() <= track.stacked[..., 0].mean() for other in tracks)
        reason = "the one that speaks" if match > SPEAKING else "the largest, as none clearly speaks"
        notes.append(f"There are {len(tracks)} faces; took {reason}: number {number} from the left.")
    if lag:
        way = "early" if lag > 0 else "late"
        notes.append(f"The sound is about {abs(lag) * 1000 // FPS} ms {way}; it was moved to match the lips.")
    if missing := max(track.meshes) + 1 - len(track.meshes):
        notes.append(f"Skipped {missing} frame{'s' * (missing > 1)} without the face.")
    if match <= 0:
        notes.append("The lips do not follow the sound, so the driver was not adapted to the voice.")
    speech = lesson(delayed(sound, lag * FRAME), track.shapes) if match > 0 else None
    return Footage(*_pictures(file, track), speech, notes)


def framed(image: Array, mesh: Array, centre: Array, size: float) -> tuple[Array, Array]:
    """A picture around a face of about this centre and size, kept inside the image; and the mesh in it."""
    bounds = np.array(image.shape[1::-1])
    side = min(VIEW * size, max(bounds.min(), 1.1 * size))
    middle = np.clip(centre - [0, min(0.1 * size, (side - size) / 4)], side / 2, bounds - side / 2)  # room for the hair
    picture, corner, zoom = cut_square(image, middle, side, SIZE)
    return picture, (mesh - corner) * zoom


def _pictures(file: Path, track: Track) -> tuple[Array, Array]:
    """The view stays still, and gives way only to a face that would leave it."""
    numbers, size = list(track.meshes)[:MOST_PICTURES], track.size
    path = ndimage.gaussian_filter1d([extent(track.meshes[number])[0] for number in numbers], 3, axis=0)
    centres = dict(zip(numbers, np.median(path, axis=0).clip(path - size / 2, path + size / 2), strict=True))
    pairs = [
        framed(frame, track.meshes[number], centres[number], size)
        for number, frame in enumerate(read_frames(file, stop=numbers[-1] + 1))
        if number in centres
    ]
    return np.stack([picture for picture, _ in pairs]), np.stack([mesh for _, mesh in pairs])
