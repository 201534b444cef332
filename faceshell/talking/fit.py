"""Making a talking head from a video, a photo or a splat."""

import copy
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from faceshell.data import DRIVERS
from faceshell.errors import FaceShellError
from faceshell.events import Stage
from faceshell.face.head import Avatar, load_avatar, read_portrait
from faceshell.media import Array, PathLike
from faceshell.media.files import check_output, existing_file
from faceshell.media.images import encode_image, is_image
from faceshell.splats.formats import READ
from faceshell.talking.appearance import Geometry, filmed_geometry, fit_face, place, still_geometry
from faceshell.talking.driver import Design, Driver, load_driver
from faceshell.talking.features import load_extractor
from faceshell.talking.footage import Footage, framed, read_footage
from faceshell.talking.head import Head
from faceshell.talking.rehearsal import close_up, rehearse
from faceshell.talking.roster import JUDGES
from faceshell.talking.teaching.lessons import Lesson, varied
from faceshell.talking.teaching.loop import Heard, listen, teach, teach_new
from faceshell.talking.tracking import extent, follow_face

DEFAULT_DRIVER = "whisper"
PRACTICE_FRAMES = 3000  # of the person's speech in disguises, so that a few seconds are not learned by heart


def fit_head(
    source: PathLike | Avatar,
    output: PathLike | None = None,
    *,
    driver: PathLike = DEFAULT_DRIVER,
    on_event: Callable[[Stage], object] = lambda event: None,
) -> Head:
    """Fit a head to a video of someone speaking, or rig a photo or a splat. Writes it to `output`, if given.

    `driver` is a bundled driver or a driver's file. With a video it may also name a Whisper, wav2vec2 or HuBERT
    model, for which a driver is then trained on that video alone.
    """
    file = source.source if isinstance(source, Avatar) else existing_file(source).absolute()
    if output is not None:
        check_output(output, suffix=".head", inputs=[file] if file else [])
    pretrained = (DRIVERS / f"{driver}.safetensors").is_file() or Path(driver).suffix == ".safetensors"
    voice = load_driver(driver) if pretrained else Design(str(driver))
    if isinstance(voice, Driver) and voice.design in JUDGES.values():
        raise FaceShellError(f"{driver} judges protection, so no head may use it; name mel, whisper or wav2vec2.")
    if isinstance(source, Avatar) or is_still(Path(source)):
        if isinstance(voice, Design):
            raise FaceShellError(f"There is no driver called {driver}; name mel, whisper, wav2vec2 or a driver's file.")
        on_event(Stage("Rigging the face"))
        head = _rig_still(source, voice)
    else:
        head = _fit_video(Path(source), voice, on_event)
    head = replace(head, source=file)
    if output is not None:
        head.save(output)
    return head


def is_still(file: Path) -> bool:
    return is_image(file) or file.suffix.lower() in READ


def build_head(geometry: Geometry, meshes: Array, pictures: Array, driver: Driver) -> Head:
    shots = place(geometry, meshes, pictures)
    plates = [encode_image(picture, "JPEG", quality=92) for picture in pictures]
    return Head(fit_face(geometry, shots, pictures), shots, plates, driver)


def head_from(footage: Footage, driver: Driver) -> Head:
    head = build_head(filmed_geometry(footage.meshes), footage.meshes, footage.pictures, driver)
    return replace(head, notes=footage.notes)


def adapt(voice: Driver | Design, speech: Lesson) -> Driver:
    """A driver for one person: a pretrained one taught a little further, or a new one of some design."""
    design = voice.design if isinstance(voice, Driver) else voice
    plain = listen(design.extractor, [speech])
    disguised = listen(design.extractor, varied([[speech]], PRACTICE_FRAMES, np.random.default_rng(0)))
    heard = Heard.joined([plain] * -(-PRACTICE_FRAMES // (2 * len(plain.shapes))) + [disguised])
    if isinstance(voice, Design):
        return teach_new(voice, heard, steps=400)
    return teach(copy.deepcopy(voice), heard, steps=30 + len(speech.shapes) // 5, rate=5e-4)


def _fit_video(file: Path, voice: Driver | Design, on_event: Callable[[Stage], object]) -> Head:
    if isinstance(voice, Design):
        load_extractor(voice.features, None)  # a wrong name is met before the work
    on_event(Stage("Tracking the face"))
    footage = read_footage(file)
    on_event(Stage("Learning the voice"))
    driver = adapt(voice, footage.speech) if footage.speech else voice
    if isinstance(driver, Design):
        raise FaceShellError(f"The lips in {file.name} do not follow its sound; use a bundled driver.")
    on_event(Stage("Fitting the Gaussians"))
    return head_from(footage, driver)


def _rig_still(source: PathLike | Avatar, driver: Driver) -> Head:
    """A photo or a splat takes generic mouth motion, unless it has a rig of its own."""
    if not isinstance(source, Avatar) and is_image(Path(source)):
        photo, mesh = read_portrait(source)
        centre, size = extent(mesh)
        picture, _ = framed(photo, mesh, centre, 0.8 * size)  # closer than a video, as it cannot move
    else:
        avatar = source if isinstance(source, Avatar) else load_avatar(source)
        if rehearsed := rehearse(avatar):
            pictures, meshes = rehearsed
            head = build_head(filmed_geometry(meshes), meshes, pictures, driver)
            return replace(head, shots=head.shots[:1], plates=head.plates[:1])
        picture = close_up(avatar)
    found = follow_face([picture] * 3)[-1]  # each look starts from the last, and fits the lips better
    if np.isnan(found).any():
        raise FaceShellError("The face is too unclear to rig; use a sharper picture of it from the front.")
    return build_head(still_geometry(found), found[None], picture[None], driver)
