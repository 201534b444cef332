"""Where a training step's time goes, and the encoder against stock transformers."""

import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from faceshell import models
from faceshell.avatar.encoders import load_encoder
from faceshell.avatar.loop import make_trainer
from faceshell.avatar.pixels import resize
from faceshell.avatar.protect import make_layer
from faceshell.avatar.recipe import Options
from faceshell.avatar.shell import grow_shell
from faceshell.avatar.targets import Target, guess_attributes, suggest_decoys
from faceshell.avatar.training import TOLERANCE, Trainer
from faceshell.avatar.views import training_views
from faceshell.face.head import Avatar, load_avatar
from faceshell.media import Array
from faceshell.splats.compiled import CompiledView
from faceshell.splats.raster import Trainable, rasterize

BASE, SHELL = 20_000, 50_000  # Gaussians in the rendering measure, whatever the input holds
REPEATS = 26


def measure(file: Path, choices: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Array]]:
    options, avatar = Options(**choices), load_avatar(file)
    views = training_views(avatar, options.settings)
    guesses = guess_attributes(avatar)
    target = Target(load_encoder(models.SIGLIP.name), guesses, suggest_decoys(guesses))
    trainer = make_trainer(make_layer(avatar, views[:-1], options), views, [target], options)
    return {"draw_ms": _median_ms(avatar.render)} | _rendering(avatar) | _step(trainer), {}


def headline(rows: list[dict[str, Any]]) -> str:
    return (
        f"Rendering {BASE:,} base and {SHELL:,} shell Gaussians forward and backward takes at most "
        f"{max(row['render_ms'] for row in rows):.1f} ms; the encoder takes at least "
        f"{min(row['encoder_share'] for row in rows):.0%} of a step."
    )


def _median_ms(work: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - began))
    return median(times)


def _rendering(avatar: Avatar) -> dict[str, float]:
    """A small head has fewer Gaussians to cover than the measure asks for, so they are covered several times."""
    camera, rng = avatar.frame.camera(), np.random.default_rng(0)
    visibility = rasterize(avatar.gaussians, camera).visibility
    rows = np.argsort(-visibility)[:BASE]
    base = avatar.gaussians[rows]
    layer = grow_shell(base, visibility[rows], avatar.frame, SHELL, rng)
    again = np.resize(np.arange(len(layer.trainable.rows)), SHELL)
    head = base + layer.gaussians[layer.trainable.rows[again]]
    trainable = Trainable(len(base) + np.arange(SHELL), layer.trainable.lowest[again], layer.trainable.highest[again])

    began = time.perf_counter()
    view = CompiledView(head, camera, trainable, tolerance=TOLERANCE)
    compile_ms = 1000 * (time.perf_counter() - began)
    tint, opacities = (
        torch.zeros(SHELL, 3, requires_grad=True),
        torch.tensor(head.opacities[-SHELL:], requires_grad=True),
    )
    render_ms = _median_ms(lambda: view(tint, opacities).sum().backward())
    return {"compile_ms": compile_ms, "fragments": len(view.fragments.slots), "render_ms": render_ms}


def _step(trainer: Trainer) -> dict[str, float]:
    """Real steps, with the clock read as each enters and leaves the encoder in both directions."""
    target, state, marks = trainer.targets[0], trainer.start(), []
    embed = target.encoder.embed_image

    def timed(image: torch.Tensor, patches: torch.Tensor | None, **options: bool) -> torch.Tensor:
        marks.append(time.perf_counter())
        image.register_hook(lambda _: marks.append(time.perf_counter()))
        return embed(image, patches, **options)

    with patch.object(target.encoder, "embed_image", timed):
        began = time.perf_counter()
        for _ in range(REPEATS):
            trainer.step(state, progress=0.5)
        step_ms = 1000 * (time.perf_counter() - began) / REPEATS
    encoder_ms = 1000 * (sum(marks[1::2]) - sum(marks[::2])) / REPEATS

    stock = models.pretrained("SiglipVisionModel", target.encoder.name).requires_grad_(False)
    image = resize(trainer.views[0].clean(), target.encoder.size)[None].requires_grad_()
    stock_ms = _median_ms(lambda: stock(image).pooler_output.sum().backward())
    return {
        "step_ms": step_ms,
        "encoder_ms": encoder_ms,
        "encoder_share": encoder_ms / step_ms,
        "stock_encoder_ms": stock_ms,
    }
