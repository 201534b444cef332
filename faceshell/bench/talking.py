"""How well, and how fast, a head follows speech. A video's last quarter is held out from fitting."""

import itertools
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from faceshell.data import SPEECH
from faceshell.media import Array
from faceshell.media.images import encode_image
from faceshell.media.sound import read_sound
from faceshell.media.video import FPS, SOUND_RATE, read_frames, write_video
from faceshell.talking.appearance import Geometry, place
from faceshell.talking.driver import load_driver
from faceshell.talking.features import FRAME
from faceshell.talking.fit import DEFAULT_DRIVER, fit_head, is_still
from faceshell.talking.footage import read_footage
from faceshell.talking.head import SIZE, Head
from faceshell.talking.lips import projected_gap, rendered_gap
from faceshell.talking.mouth import align, lip_gap, measure_shapes, mouth_box
from faceshell.talking.speaker import correlation, delayed, synchronise
from faceshell.talking.teaching.course import split_clips
from faceshell.talking.tracking import cut_square, follow_face

JOINED_CLIPS = 9  # of a folder; with GRID's, fitting gets 20 s


def measure(file: Path, choices: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Array]]:
    with tempfile.TemporaryDirectory() as folder:
        if is_still(file):
            head, figures = _timed_fit(file)
            return figures | _routes(head, read_sound(SPEECH)), {}
        return _video(
            join(split_clips(file)[1][:JOINED_CLIPS], Path(folder, "all.mp4")) if file.is_dir() else file, folder
        )


def headline(rows: list[dict[str, Any]]) -> str:
    return f"Heads render at {min(row['frames_per_second'] for row in rows):.0f} frames a second or more."


def join(clips: list[Path], output: Path) -> Path:
    """The clips one after another, with the middle square of each scaled to a head's size."""
    frames, sounds = [], []
    for clip in clips:
        pictures = list(read_frames(clip))
        height, width, _ = pictures[0].shape
        frames += [cut_square(each, np.array([width, height]) / 2, min(width, height), SIZE)[0] for each in pictures]
        sounds.append(np.resize(read_sound(clip, rate=SOUND_RATE), len(pictures) * SOUND_RATE // FPS))
    return write_video(output, frames, np.concatenate(sounds))


def _timed_fit(file: Path) -> tuple[Head, dict[str, Any]]:
    began = time.perf_counter()
    head = fit_head(file)
    return head, {"fit_seconds": time.perf_counter() - began}


def _video(file: Path, folder: str) -> tuple[dict[str, Any], dict[str, Array]]:
    footage, sound = read_footage(file), read_sound(file)
    real, cut = lip_gap(follow_face(read_frames(file))), len(footage.pictures) * 3 // 4
    part = itertools.islice(read_frames(file), cut)
    head, figures = _timed_fit(write_video(Path(folder, "part.mp4"), part, read_sound(file, rate=SOUND_RATE)))

    generic = load_driver(DEFAULT_DRIVER)
    lag, _ = synchronise(generic.predict(sound[: cut * FRAME])[:, 0], real[:cut])
    before, after = (lip_gap(follow_face(head.frames(each.predict(sound)))) for each in (generic, head.driver))
    figures |= {
        "r_as_filmed": correlation(before, real),
        "sync_error_ms": lag * 1000 // FPS,
        "r_in_sync": correlation(delayed(before, lag, np.nan), real),
        "r_held_out_unfitted": correlation(delayed(before, lag, np.nan)[cut:], real[cut:]),
        "r_held_out_fitted": correlation(delayed(after, lag, np.nan)[cut:], real[cut:]),
    }

    mesh, motion, limits = (each.numpy() for each in (head.face.mesh, head.face.mesh_motion, head.face.limits))
    shapes = measure_shapes(align(footage.meshes, mesh)) - measure_shapes(mesh[None])
    shots = place(Geometry(mesh, motion, shapes, limits), footage.meshes, footage.pictures)
    truths, boxes = footage.pictures[cut:], [mouth_box(each) for each in footage.meshes[cut:]]
    plates = truths.copy()
    for plate, box in zip(plates, boxes, strict=True):
        plate[box] = plate[box].mean((0, 1))  # so that none of the real mouth can show through
    blind = Head(head.face, shots[cut:], [encode_image(each, "JPEG") for each in plates], generic)
    drawn = np.stack(list(blind.frames(shapes[cut:])))
    errors = [np.mean((a[box] - b[box].astype(float)) ** 2) for a, b, box in zip(drawn, truths, boxes, strict=True)]
    figures["mouth_psnr"] = float(np.mean(10 * np.log10(255**2 / np.array(errors))))
    strip = np.argsort(shapes[cut:, 0])[np.linspace(0, len(drawn) - 1, 5).astype(int)]
    pictures = {"held-out frames, real above drawn": np.vstack([np.hstack(each[strip]) for each in (truths, drawn)])}
    return figures | _routes(head, sound), pictures


def _routes(head: Head, sound: Array) -> dict[str, float]:
    shapes = head.driver.predict(sound[: 10 * FPS * FRAME])
    began = time.perf_counter()
    frames = list(head.frames(shapes))
    speed = len(frames) / (time.perf_counter() - began)
    seen = lip_gap(follow_face(frames))
    return {
        "frames_per_second": speed,
        "r_rendered_route": correlation(rendered_gap(head, torch.tensor(shapes)).numpy(), seen),
        "r_fast_route": correlation(projected_gap(head, torch.tensor(shapes)).numpy(), seen),
    }
