"""A protection from start to end, as one generator of progress events."""

import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace

import numpy as np

from faceshell.avatar.attributes import KEEP, injection, wanted
from faceshell.avatar.diffusion import Decoy, UnavailableError, generate_decoy
from faceshell.avatar.encoders import load_encoders
from faceshell.avatar.metrics import Identity, Lpips, load_identity, region_psnr
from faceshell.avatar.projected import ProjectedTrainer
from faceshell.avatar.published import PublishedTrainer
from faceshell.avatar.recipe import Options
from faceshell.avatar.result import Checkpoint, Protection
from faceshell.avatar.shell import Layer, grow_shell, own_colors, scatter_shell
from faceshell.avatar.targets import Target, load_picture, read_attributes, suggest_decoys
from faceshell.avatar.training import Trainer
from faceshell.avatar.views import View, training_views, view_title
from faceshell.errors import FaceShellError
from faceshell.events import Event, Preview, Progress, Stage
from faceshell.face.head import Avatar
from faceshell.media import Array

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
    encoders = load_encoders(recipe)
    before = read_attributes(encoders[0], encoders[0].look(held_out.image))
    guesses = before | dict(options.guesses)
    decoys = choose_decoys(guesses, pictures, options, encoders[0].name)
    decoy: Decoy | str | None = None
    if options.generate_decoy or (recipe.wants_picture and not pictures):
        yield Stage("Generating the decoy image")
        try:
            decoy = generate_decoy(avatar, wanted(guesses, decoys), options.seed, should_stop)
            pictures = [decoy.image]
        except UnavailableError as error:
            if options.generate_decoy:
                raise
            decoy = str(error)
    targets = [Target(each, guesses, decoys, pictures) for each in encoders]

    yield Stage("Preparing the shell" if options.method == "shell" else "Preparing the colours")
    trainer = make_trainer(make_layer(avatar, views, options), [*views, held_out], targets, options)
    identity = load_identity(held_out, options.identity_model)
    promised = tuple(trainer.views[at] for at in trainer.promised)
    names = tuple(each.name for each in encoders)
    result = Protection(avatar, options, guesses, decoys, trainer.layer, promised, identity, names, decoy)
    yield from _train(trainer, result, before, should_stop)


def choose_decoys(guesses: dict[str, str], pictures: Sequence[Array], options: Options, encoder: str) -> dict[str, str]:
    """The user's, and a suggestion for each attribute that they left open."""
    settled = options.decoys.keys() == guesses.keys()
    decoys = suggest_decoys(guesses, () if settled else pictures, encoder) | dict(options.decoys)
    if all(decoys[name] in (KEEP, guess) for name, guess in guesses.items()):
        raise FaceShellError("Every decoy is what models already see; choose a decoy that differs.")
    return decoys


def make_layer(avatar: Avatar, views: Sequence[View], options: Options) -> Layer:
    visibility = np.mean([view.visibility for view in views], axis=0)
    if _method(avatar, options) == "recolor":
        return own_colors(avatar.gaussians, visibility, avatar.rig)
    rng = np.random.default_rng(options.seed)
    if options.settings.scattered:
        return scatter_shell(avatar.gaussians, avatar.frame, options.settings.shell_size, rng)
    return grow_shell(avatar.gaussians, visibility, avatar.frame, options.settings.shell_size, rng)


def make_trainer(layer: Layer, views: Sequence[View], targets: Sequence[Target], options: Options) -> Trainer:
    return (PublishedTrainer if options.settings.published else ProjectedTrainer)(layer, views, targets, options)


def _method(avatar: Avatar, options: Options) -> str:
    """The paper's clamp fades a shell, so it asks for one."""
    usual = "shell" if options.settings.opacity_clamp else options.settings.method
    return options.method or ("recolor" if avatar.rig else usual)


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
        values, images = trainer.within_promise(state, fraction)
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
            count = options.settings.iterations
            saved, next_save = best, (int(fraction * count + 1e-9) + 1) / count
        yield Progress(state.step, fraction, state.seconds * (1 / fraction - 1) if fraction else None, metrics, best)
        if fraction == 1 or stopping:
            return

        while True:
            trainer.step(state, fraction)
            state.seconds = time.monotonic() - began
            fraction, stopping = options.fraction(state.step, state.seconds), should_stop()
            if stopping or fraction >= next_save or time.monotonic() >= preview_due:
                break
