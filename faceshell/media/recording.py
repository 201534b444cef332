"""A file's sound tracks, decoded once and kept on disk, so that a long one takes no more memory than a short one."""

import tempfile
import threading
import weakref
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np

from faceshell.errors import FaceShellError
from faceshell.media import MOST_MINUTES, Array, PathLike
from faceshell.media.container import damaged, moving_picture, open_media, start_of
from faceshell.media.sound import SILENCE, decode_sound, sound_tracks

LEAST_SECONDS = 0.5
LOWEST_RATE, HIGHEST_RATE = 8_000, 192_000
MOST_CHANNELS, MOST_TRACKS = 8, 8
EXACT_LENGTH = ("mov", "flac")  # formats whose headers state a length, and do not estimate it


class Tape:
    """Rows of float32 in a temporary file that has no name, and goes when the tape does."""

    def __init__(self, width: int):
        self.width, self._rows, self._lock = width, 0, threading.Lock()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self._rows

    def append(self, rows: Array) -> None:
        with self._lock:
            self._file.seek(4 * self.width * self._rows)
            try:
                self._file.write(np.ascontiguousarray(rows, np.float32).data)
            except OSError as error:
                raise FaceShellError(f"The temporary folder is full ({error.strerror}); free some space.") from error
            self._rows += len(rows)

    def read(self, start: int, stop: int) -> Array:
        """Rows [stop - start, width]; zeros outside the tape."""
        rows = np.zeros((stop - start, self.width), np.float32)
        with self._lock:
            self._file.seek(4 * self.width * max(start, 0))
            self._file.readinto(rows[max(-start, 0) :].data)
        return rows


@dataclass(frozen=True, eq=False)
class Track:
    index: int  # among the file's streams
    samples: Tape  # [samples, channels]
    rate: int
    start: float  # seconds after the first picture; 0 if there is none
    peak: float

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate

    def between(self, start: float, stop: float) -> Array:
        """Samples [N, channels] between two times, in seconds after the first picture."""
        return self.samples.read(*(round((each - self.start) * self.rate) for each in (start, stop)))


@dataclass(frozen=True, eq=False)
class Recording:
    source: Path
    tracks: list[Track]  # in the file's order
    has_picture: bool


def load_recording(path: PathLike, *, most_seconds: float = 60 * MOST_MINUTES) -> Recording:
    name = Path(path).name
    with open_media(path) as container:
        streams, has_picture = sound_tracks(container, path), moving_picture(container) is not None
        if any(stream.codec_context is None for stream in streams):
            raise FaceShellError(f"{name} has a sound track that cannot be decoded; export it with plain sound alone.")
        if len(streams) > MOST_TRACKS or any(stream.channels > MOST_CHANNELS for stream in streams):
            raise FaceShellError(f"{name} has over {MOST_TRACKS} tracks or {MOST_CHANNELS} channels; mix them down.")
        if not all(stream.rate for stream in streams):
            raise damaged(name)
        if not all(LOWEST_RATE <= stream.rate <= HIGHEST_RATE for stream in streams):
            raise FaceShellError(f"{name} has an unusual sample rate; convert it to one from 8 to 192 kHz.")
        if (container.duration or 0) / av.time_base > most_seconds + 1:
            raise _too_long(name, most_seconds)
        indices = [stream.index for stream in streams]
    tracks = [_load_track(Path(path), index, most_seconds) for index in indices]
    return Recording(Path(path).absolute(), tracks, has_picture)


def check_speech(recording: Recording) -> None:
    """Refuse a recording that can hold no speech."""
    name = recording.source.name
    if max(track.seconds for track in recording.tracks) < LEAST_SECONDS:
        raise FaceShellError(f"The sound of {name} lasts under {LEAST_SECONDS} s; choose a longer recording.")
    if max(track.peak for track in recording.tracks) < SILENCE:
        raise FaceShellError(f"{name} is silent, so there is nothing to protect; check the microphone or the export.")


def _load_track(file: Path, index: int, most_seconds: float) -> Track:
    with open_media(file) as container:
        first = next(container.decode(container.streams[index]), None)
        picture = moving_picture(container)
        start = (first.time or 0.0) - start_of(picture) if picture and first else 0.0
    if first is None:
        raise damaged(file.name)
    tape, peak = Tape(first.layout.nb_channels), 0.0
    with open_media(file) as container:
        stream = container.streams[index]
        for block in decode_sound(container, stream, first.rate):
            if not np.isfinite(block).all():
                raise damaged(file.name)
            tape.append(block)
            peak = max(peak, float(np.abs(block).max(initial=0)))
            if len(tape) > (most_seconds + 1) * first.rate:  # where the header gave no length
                raise _too_long(file.name, most_seconds)
        stated = (stream.duration or 0) * stream.time_base * container.format.name.startswith(EXACT_LENGTH)
    if len(tape) / first.rate < 0.98 * stated - 0.2:
        raise damaged(file.name)
    return Track(index, tape, first.rate, start, peak)


def _too_long(name: str, seconds: float) -> FaceShellError:
    length = f"{seconds / 60:g} minutes" if seconds > 120 else f"{seconds:g} s"
    return FaceShellError(f"{name} lasts over {length}; cut it into parts.")
