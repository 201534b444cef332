"""A protection from start to end, as one generator of progress events."""

import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace

import numpy as np

from faceshell.avatar.attributes import KEEP, injection
from faceshell.avatar.encoders import load_encoder
from faceshell.avatar.metrics import Identity, Lpips, region_psnr
from faceshell.avatar.recipe import Options
from faceshell.avatar.result import Checkpoint, Protection
from faceshell.avatar.shell import Layer, grow_shell, own_colors
from faceshell.avatar.targets import Target, decoys_for, load_picture, read_attributes
from faceshell.avatar.training import State, Trainer
from faceshell.avatar.views import View, training_views, view_title
from faceshell.errors import FaceShellError
from faceshell.events import Event, Preview, Progress, Stage
from faceshell.face.head import Avatar

SAVED_ITERATIONS = 20  # evenly spaced, besides the untrained one
PREVIEW_SECONDS = 2.1  # from one preview until no further step is begun
LPIPS_SECONDS = 5.0


def train_avatar(
    avatar: Avatar, options: Options, should_stop: Callable[[], bool] = lambda: False
) -> Generator[Event[Protection], None, None]:
    """Train a protection; the last `Progress.best` is the result.

    Closing the generator stops it at once. `should_stop` stops it after the step in hand, with one more Progress.
    """
    options = replace(options, method=_method(avatar, options))
    if options.method == "shell":
        avatar = replace(avatar, rig=None)  # a shell has no vertices to ride on
    recipe = options.settings
    pictures = [load_picture(path) for path in options.decoy_images]
    yield Stage("Rendering the views")
    *views, held_out = training_views(avatar, recipe)
    yield Stage("Reading the attributes")
    encoders = [load_encoder(name) for name in recipe.encoders]
    before = read_attributes(encoders[0], encoders[0].look(held_out.image))
    guesses, seen = before | dict(options.guesses), [[each.look(picture) for picture in pictures] for each in encoders]
    decoys = decoys_for(guesses, encoders[0], seen[0]) | dict(options.decoys)
    if all(decoys[name] in (KEEP, guess) for name, guess in guesses.items()):
        raise FaceShellError("Every decoy is what models already see; choose a decoy that differs.")
    targets = [Target(each, guesses, decoys, anchors) for each, anchors in zip(encoders, seen, strict=True)]

    yield Stage("Preparing the shell" if options.method == "shell" else "Preparing the colours")
    trainer = Trainer(make_layer(avatar, views, options), [*views, held_out], targets, options)
    identity: Identity | str
    try:
        identity = Identity(held_out.image, held_out.mesh, options.identity_model)
    except FaceShellError as error:
        if options.identity_model:
            raise
        identity = str(error)
    promised = tuple(trainer.views[at] for at in trainer.promised)
    result = Protection(avatar, options, guesses, decoys, trainer.layer, promised, identity)
    yield from _train(trainer, result, before, should_stop)


def make_layer(avatar: Avatar, views: Sequence[View], options: Options) -> Layer:
    visibility = np.mean([view.visibility for view in views], axis=0)
    if _method(avatar, options) == "recolor":
        return own_colors(avatar.gaussians, visibility, avatar.rig)
    rng = np.random.default_rng(options.seed)
    return grow_shell(avatar.gaussians, visibility, avatar.frame, options.settings.shell_size, rng)


def _method(avatar: Avatar, options: Options) -> str:
    return options.method or ("recolor" if avatar.rig else "shell")


def _train(
    trainer: Trainer, saved: Protection, before: dict[str, str], should_stop: Callable[[], bool]
) -> Generator[Event[Protection], None, None]:
    """Iterations are saved by progress and previews shown by the clock, so a run of fixed steps is repeatable."""
    options, view, target = saved.options, saved.held_out, trainer.targets[0]
    captions = [view_title(each.angles) for each in saved.views]
    lpips = Lpips(view.image, view.camera.size // 2)
    state = trainer.start()
    stopping = should_stop()
    began, fraction, next_save, lpips_due = time.monotonic(), 0.0, 0.0, 0.0
    while True:
        values, images = trainer.within_promise(state)
        preview_due = time.monotonic() + PREVIEW_SECONDS
        yield Preview(dict(zip(captions, images, strict=True)))
        embedding = target.encoder.look(images[-1])
        answers = read_attributes(target.encoder, embedding)
        turned, possible = injection(before, answers, saved.decoys)
        metrics = region_psnr(view, images[-1]) | {"injection": turned / max(possible, 1)}
        if isinstance(saved.identity, Identity):
            metrics["identity"] = saved.identity(images[-1])
        if state.seconds >= lpips_due or fraction == 1:
            metrics["lpips"], lpips_due = lpips(images[-1])[0], state.seconds + LPIPS_SECONDS

        best = saved.adding(Checkpoint(state.step, values, float(target(embedding))))
        if fraction >= next_save:
            saved, next_save = best, (int(fraction * SAVED_ITERATIONS + 1e-9) + 1) / SAVED_ITERATIONS
        yield Progress(state.step, fraction, state.seconds * (1 / fraction - 1) if fraction else None, metrics, best)
        if fraction == 1 or stopping:
            return

        while True:
            trainer.step(state, fraction)
            state.seconds = time.monotonic() - began
            fraction, stopping = _fraction(state, options), should_stop()
            if stopping or fraction >= next_save or time.monotonic() >= preview_due:
                break


def _fraction(state: State, options: Options) -> float:
    if options.steps is not None:
        return min(state.step / options.steps, 1.0)
    return min(state.seconds / (options.seconds or options.settings.seconds), 1.0)
