"""Decoding, encoding and resampling sound."""

import functools
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
import scipy  # which loads `signal`, a second's work, only if it is used

from faceshell.errors import FaceShellError
from faceshell.media import Array, PathLike
from faceshell.media.container import damaged, filtered, moving_picture, open_media, start_of

RATE = 16_000  # Hz at which speech models listen
SILENCE = 1e-4  # of full scale: sound that stays under this is dither at most


def sound_tracks(container: Any, path: PathLike) -> list[Any]:
    if not container.streams.audio:
        raise FaceShellError(f"{Path(path).name} has no sound track; choose a recording with speech.")
    return list(container.streams.audio)


def read_sound(path: PathLike, *, rate: int = RATE, start: float = 0, seconds: float = np.inf) -> Array:
    """A file's main sound track as mono float32, on the clock of its picture if it has one."""
    blocks, count = list[Array](), -round(start * rate)
    with open_media(path) as container:
        sound_tracks(container, path)
        stream = container.streams.best("audio")
        picture = moving_picture(container)
        if stream is None:
            raise damaged(Path(path).name)
        for block in decode_sound(container, stream, rate, picture and start_of(picture)):
            count += len(block)
            if count > 0:
                blocks.append(block[-count:])
            if count >= seconds * rate:
                break
    if not blocks:
        return np.zeros(0, np.float32)
    sound = np.concatenate(blocks)[: round(min(count, seconds * rate))]
    if not np.isfinite(sound).all():
        raise damaged(Path(path).name)
    return downmix(sound)


def downmix(sound: Array) -> Array:
    """[samples, channels] as mono. Where the channels cancel, a listener would take the loudest instead."""
    mean, loudest = sound.mean(1), sound[:, sound.var(0).argmax()]
    return mean if mean.var() > 0.1 * loudest.var() / sound.shape[1] ** 2 else loudest


def decode_sound(container: Any, stream: Any, rate: int, zero: float | None = None) -> Iterator[Array]:
    """Blocks [N, channels] from the time `zero`, or the first sample. Where timestamps skip, silence fills in."""
    start = "STARTPTS" if zero is None else f"({zero})/TB"
    steps = f"asetpts=PTS-{start}", f"aresample={rate}:osf=flt:async=1:first_pts=0"
    for frame in filtered(container.decode(stream), *steps):
        yield frame.to_ndarray().reshape(frame.samples, -1)


def add_sound_track(container: Any, codec: str, bit_rate: int, rate: int, layout: Any) -> Any:
    """A stream to encode into, at the nearest rate upwards that its codec has."""
    rates = av.Codec(codec, "w").audio_rates or [rate]
    nearest = min((each for each in rates if each >= rate), default=max(rates))
    return container.add_stream(codec, nearest, layout=layout, bit_rate=bit_rate)


def sound_frame(sound: Array, rate: int, layout: Any, start: int = 0) -> Any:
    """Sound [samples, channels] as a frame that begins so many samples in."""
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(sound, np.float32).reshape(1, -1), "flt", layout)
    frame.rate, frame.time_base, frame.pts = rate, Fraction(1, rate), start
    return frame


def encode_sound(container: Any, codec: str, bit_rate: int, sound: Array, rate: int) -> None:
    stream = add_sound_track(container, codec, bit_rate, rate, f"{sound.shape[1]}c")
    container.mux([*stream.encode(sound_frame(sound, rate, stream.layout)), *stream.encode()])


def resample(sound: Array, rate: int, new_rate: int) -> Array:
    """Along the first axis. The filter is sharp, so that a change below 7.4 kHz leaves nothing above 8 kHz."""
    up, down = Fraction(new_rate, rate).as_integer_ratio()
    return sound if up == down else scipy.signal.resample_poly(sound, up, down, window=_low_pass(max(up, down)))


@functools.cache
def _low_pass(factor: int) -> Array:
    return scipy.signal.firwin(80 * factor + 1, 0.97 / factor, window=("kaiser", 9.0)).astype(np.float32)
