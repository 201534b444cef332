"""A protection from start to end, as one generator of progress events."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from faceshell import loops
from faceshell.avatar import promise
from faceshell.avatar.attributes import KEEP, injection, wanted
from faceshell.avatar.diffusion import Decoy, UnavailableError, generate_decoy
from faceshell.avatar.encoders import load_encoders
from faceshell.avatar.loop import AvatarLoop, Lap
from faceshell.avatar.metrics import Identity, Lpips, load_identity, region_psnr
from faceshell.avatar.recipe import Options
from faceshell.avatar.result import Protection
from faceshell.avatar.shell import Layer, grow_shell, own_colors, scatter_shell
from faceshell.avatar.targets import load_picture, read_attributes, suggest_decoys
from faceshell.avatar.views import View, training_views, view_title
from faceshell.errors import FaceShellError
from faceshell.events import Event, Preview, Progress, Stage
from faceshell.face.head import Avatar
from faceshell.media import Array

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

    yield Stage("Preparing the shell" if options.method == "shell" else "Preparing the colours")
    layer, names = make_layer(avatar, views, options), tuple(each.name for each in encoders)
    loop = AvatarLoop(layer, [*views, held_out], names, guesses, decoys, pictures, options)
    promised = tuple(loop.views[at] for at in promise.covered(loop.views, recipe))
    identity = load_identity(held_out, options.identity_model)
    result = Protection(avatar, options, guesses, decoys, layer, promised, identity, names, decoy)
    yield from _measured(loops.run(loop, should_stop), result, before)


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


def _method(avatar: Avatar, options: Options) -> str:
    """The paper's clamp fades a shell, so it asks for one."""
    usual = "shell" if options.settings.opacity_clamp else options.settings.method
    return options.method or ("recolor" if avatar.rig else usual)


def _measured(laps: Iterable[Lap], saved: Protection, before: dict[str, str]) -> Iterator[Event[Protection]]:
    view, captions = saved.held_out, [view_title(each.angles) for each in saved.views]
    lpips, lpips_due = Lpips(view.image, view.camera.size // 2), 0.0
    for lap in laps:
        yield Preview(dict(zip(captions, lap.images, strict=True)))
        image, (turned, possible) = lap.images[-1], injection(before, lap.answers, saved.decoys)
        metrics = region_psnr(view, image) | {"injection": turned / max(possible, 1)}
        if isinstance(saved.identity, Identity):
            metrics["identity"] = saved.identity(image)
        if lap.seconds >= lpips_due or lap.fraction == 1:
            metrics["lpips"], lpips_due = lpips(image)[0], lap.seconds + LPIPS_SECONDS
        best = saved.adding(lap.checkpoint)
        saved = best if lap.saved else saved
        left = lap.seconds * (1 / lap.fraction - 1) if lap.fraction else None
        yield Progress(lap.checkpoint.step, lap.fraction, left, metrics, best)
