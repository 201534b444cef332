"""Videos of a head speaking. Every frame is marked as synthetic."""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from faceshell.errors import FaceShellError
from faceshell.media import Array, PathLike
from faceshell.media.files import check_output
from faceshell.media.sound import RATE, read_sound
from faceshell.media.video import SOUND_RATE, write_video
from faceshell.talking.features import FRAME
from faceshell.talking.head import SIZE, Head, load_head

MARK = "synthetic preview"
MOST_MINUTES = 10


def talk(head: PathLike | Head, audio: PathLike, output: PathLike) -> Path:
    """Write an MP4 of a head speaking the sound of `audio`, a sound or video file."""
    origin = head.source if isinstance(head, Head) else head
    check_output(output, suffix=".mp4", inputs=[audio, *filter(None, [origin])])
    speaker = head if isinstance(head, Head) else load_head(head)
    sound = read_sound(audio, seconds=60 * MOST_MINUTES + 1)
    if len(sound) > 60 * MOST_MINUTES * RATE:
        raise FaceShellError(f"{Path(audio).name} lasts over {MOST_MINUTES} minutes; cut out a part for the preview.")
    if len(sound) < FRAME:
        raise FaceShellError(f"{Path(audio).name} holds no sound; choose a recording with speech.")
    frames = marked_frames(speaker, speaker.driver.predict(sound))
    return write_video(output, frames, read_sound(audio, rate=SOUND_RATE))


def marked_frames(head: Head, shapes: Array, caption: str = "") -> Iterator[Array]:
    for frame in head.frames(shapes):
        picture = Image.fromarray(frame)
        for text, row in ((MARK, SIZE - 42), (caption, 10)):
            if text:
                picture.paste(_label(text), ((SIZE - _label(text).width) // 2, row), _label(text))
        yield np.asarray(picture)


@functools.cache
def _label(text: str) -> Image.Image:
    font = ImageFont.load_default(22)
    label = Image.new("RGBA", (round(font.getlength(text)) + 28, 32))
    pen = ImageDraw.Draw(label)
    pen.rounded_rectangle((0, 0, label.width - 1, label.height - 1), 8, fill=(0, 0, 0, 200))
    pen.text((label.width / 2, label.height / 2), text, "white", font, anchor="mm")
    return label
