"""A small input of each kind, and one ten times larger that is made from it."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image

from faceshell.data import EXAMPLES, HEAD, SPEECH
from faceshell.face.head import load_avatar
from faceshell.media.images import is_image, read_image
from faceshell.media.recording import load_recording
from faceshell.media.sound import RATE, read_sound
from faceshell.media.video import FPS, SOUND_RATE, read_frames, write_video
from faceshell.splats import formats
from faceshell.talking.talk import talk

TIMES = 10
SOUND_SECONDS, VIDEO_SECONDS, PHOTO_SIDE = 3, 6, 1024  # of the small ones, at most


class Inputs:
    """Each kind comes from the first given file of that kind, or else from the examples."""

    def __init__(self, files: Sequence[Path], folder: Path):
        self.given, self.folder = {_kind(file): file for file in reversed(files)}, folder

    def splat(self, times: int) -> tuple[Path, str]:
        """Each Gaussian is split into smaller ones."""
        splat = formats.read_file(self.given.get("splat", min(EXAMPLES.glob("*.ply"))))
        many = splat.gaussians[np.arange(len(splat.gaussians)).repeat(times)]
        spread = np.exp(np.median(many.log_scales, axis=1, keepdims=True)) * 0.4 * (times > 1)
        moved = many.means + spread * np.random.default_rng(0).normal(size=many.means.shape)
        many = replace(many, means=moved, log_scales=many.log_scales - math.log(times) / 4)
        (file := self.folder / f"{times}.ply").write_bytes(formats.encode(formats.Splat(many), ".ply"))
        return file, f"{len(many):,} Gaussians"

    def photo(self, times: int) -> tuple[Path, str]:
        given = self.given.get("photo")
        photo = Image.fromarray(read_image(given) if given else load_avatar(min(EXAMPLES.glob("*.ply"))).render())
        width, height = (round(each * PHOTO_SIDE / max(photo.size) * times**0.5) for each in photo.size)
        photo.resize((width, height)).save(file := self.folder / f"{times}.jpg", quality=92)
        return file, f"{width * height / 1e6:.1f} megapixels"

    def sound(self, times: int) -> tuple[Path, str]:
        sound = np.tile(read_sound(self.given.get("sound", SPEECH), seconds=SOUND_SECONDS), times)
        soundfile.write(file := self.folder / f"{times}.wav", sound, RATE)
        return file, f"{len(sound) / RATE:.0f} s"

    def video(self, times: int) -> tuple[Path, str]:
        source = self.given.get("video") or talk(HEAD, SPEECH, self.folder / "talk.mp4")
        frames = list(read_frames(source, stop=VIDEO_SECONDS * FPS))
        sound = np.tile(np.resize(read_sound(source, rate=SOUND_RATE), len(frames) * SOUND_RATE // FPS), times)
        file = write_video(self.folder / f"{times}.mp4", itertools.chain(*[frames] * times), sound)
        return file, f"{times * len(frames) / FPS:.0f} s of video"


def _kind(file: Path) -> str:
    if is_image(file):
        return "photo"
    return "splat" if file.suffix.lower() in formats.READ else "video" if load_recording(file).has_picture else "sound"
