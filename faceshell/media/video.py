"""Reading any video at one frame rate, and writing MP4s that browsers play."""

import itertools
from collections.abc import Generator, Iterable
from pathlib import Path

import av
import numpy as np

from faceshell.errors import FaceShellError
from faceshell.media import Array, PathLike
from faceshell.media.container import filtered, moving_picture, open_media, start_of
from faceshell.media.files import whole_or_nothing
from faceshell.media.images import MAX_PIXELS
from faceshell.media.sound import sound_frame

FPS = 25
LONGEST_SIDE = 1920  # pixels; larger frames are scaled down as they are read
SOUND_RATE = 48_000  # Hz in the videos that are written


def read_frames(path: PathLike, start: int = 0, stop: int | None = None) -> Generator[Array, None, None]:
    """Upright 8-bit RGB frames with square pixels. Frame k is the one nearest to k / FPS seconds."""
    with open_media(path) as container:
        stream = moving_picture(container)
        if stream is None:
            raise FaceShellError(f"{Path(path).name} has no picture; choose a video, a photo or a splat.")
        if stream.width * stream.height > MAX_PIXELS:
            raise FaceShellError(f"{Path(path).name} has over {MAX_PIXELS // 10**6} megapixels; scale it down first.")
        stream.thread_type = "AUTO"
        width = stream.width * (stream.sample_aspect_ratio or 1)
        shrink = min(1, LONGEST_SIDE / max(width, stream.height, 1))
        size = {"width": round(width * shrink), "height": round(stream.height * shrink)}
        # The filter shows the last frame that has begun, so frames are made to begin half a period early.
        early = min(0.5 / float(stream.guessed_rate or FPS), 0.5 / FPS)
        clock = "settb=AVTB", f"setpts=PTS-({start_of(stream) + early})/TB", f"fps={FPS}:0:up:pass"
        for frame in itertools.islice(filtered(container.decode(stream), *clock), start, stop):
            picture = frame.to_ndarray(format="rgb24", **size)
            yield np.ascontiguousarray(np.rot90(picture, round(frame.rotation / 90)))


def write_video(path: PathLike, frames: Iterable[Array], sound: Array) -> Path:
    """Write 8-bit RGB frames at FPS and mono sound at SOUND_RATE as H.264 and AAC."""
    with (
        whole_or_nothing(path) as partial,
        av.open(f"file:{partial}", "w", "mp4", container_options={"movflags": "faststart"}) as container,
    ):
        video = container.add_stream("libx264", FPS, {"crf": "18", "preset": "veryfast", "colorspace": "smpte170m"})
        audio = container.add_stream("aac", SOUND_RATE, layout="mono", bit_rate=128_000)
        step = SOUND_RATE // FPS
        for index, picture in enumerate(frames):
            if index == 0:
                video.height, video.width, _ = picture.shape
            container.mux(video.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
            if len(samples := sound[index * step : (index + 1) * step]):
                container.mux(audio.encode(sound_frame(samples, SOUND_RATE, "mono", index * step)))
        container.mux([*video.encode(), *audio.encode()])
    return Path(path)
