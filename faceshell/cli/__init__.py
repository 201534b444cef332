"""The `faceshell` command: what each verb does, and its exit codes."""

import argparse
import gc
import sys
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import faceshell
from faceshell.avatar.recipe import JUDGES, RECIPES, Options
from faceshell.bench.run import Plan, run_suite
from faceshell.cli.arguments import parser_of_commands
from faceshell.cli.terminal import print_summary, progress_bar
from faceshell.errors import FaceShellError
from faceshell.events import Stage
from faceshell.media.files import check_output, write_file
from faceshell.media.images import encode_image

BAD_INPUT, INTERRUPTED = 1, 130


def run() -> int:
    """The command in a process of its own.

    Importing torch and transformers makes a million objects that live to the end. Looking for garbage among them
    would take seconds, as they load and again on the way out.
    """
    if sys.argv[1:2] not in (["app"], ["bench"], ["drivers"]):  # which run for long enough to need it
        gc.set_threshold(200_000, 50, 1000)
    try:
        return main()
    finally:
        gc.freeze()


def main(argv: Sequence[str] | None = None) -> int:
    args = parser_of_commands().parse_args(argv)
    try:
        VERBS[args.verb](args)
    except FaceShellError as error:
        print(f"faceshell: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


def _placement(args: argparse.Namespace) -> dict[str, Any]:
    names = ("up", "front", "centre", "face_height")
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def _judge_choices(args: argparse.Namespace) -> dict[str, Any]:
    return {"judges": args.judge or JUDGES, "trust_remote_code": args.trust_remote_code}


def _training_choices(args: argparse.Namespace) -> dict[str, Any]:
    names = ("strength", "method", "seconds", "steps", "seed", "identity_model", "generate_decoy")
    decoys = {"decoys": dict(args.decoy), "decoy_images": args.decoy_image}
    return {name: getattr(args, name) for name in names} | decoys | _judge_choices(args)


def _app(args: argparse.Namespace) -> None:
    from faceshell.ui.app import serve

    serve(port=args.port, examples=args.examples, judging=Options(**_judge_choices(args)), hosted=args.hosted)


def _avatar(args: argparse.Namespace) -> None:
    recipe = RECIPES[args.recipe]
    recipe = replace(
        recipe,
        encoders=tuple(args.encoder) if args.encoder else recipe.encoders,
        landmarks_3d=args.landmarks_3d,
        opacity_clamp=args.opacity_clamp or recipe.opacity_clamp,
    )
    stop = threading.Event()
    with progress_bar(stop) as show:
        verdict = faceshell.protect_avatar(
            faceshell.load_avatar(args.input, **_placement(args)) if _placement(args) else args.input,
            args.output,
            report=args.report,
            on_event=show,
            should_stop=stop.is_set,
            guesses=dict(args.guess),
            recipe=recipe,
            **_training_choices(args),
        )
    print_summary(verdict.summary(), args.output, args.report)


def _audio(args: argparse.Namespace) -> None:
    stop = threading.Event()
    choices = {
        name: getattr(args, name)
        for name in ("head", "report", "strength", "against", "recipe", "steps", "seconds", "seed")
    }
    with progress_bar(stop) as show:
        verdict = faceshell.protect_audio(args.input, args.output, on_event=show, should_stop=stop.is_set, **choices)
    print_summary(verdict.summary(), args.output, args.report)


def _render(args: argparse.Namespace) -> None:
    check_output(args.output, suffix=".png", inputs=[args.input])
    try:
        expression = {name: float(weight) for name, weight in args.expression}
    except ValueError as error:
        raise FaceShellError("A blendshape's weight is not a number; write it as jawOpen=0.5.") from error
    image = (
        faceshell.load_avatar(args.input, **_placement(args))
        .posed(expression)
        .render(azimuth=args.azimuth, elevation=args.elevation, size=args.size)
    )
    write_file(args.output, encode_image(image))


def _lift(args: argparse.Namespace) -> None:
    from faceshell.face.head import check_avatar_output

    check_avatar_output(args.output, [args.input])
    faceshell.lift_photo(args.input).save(args.output)


def _fit(args: argparse.Namespace) -> None:
    with progress_bar() as show:
        head = faceshell.fit_head(args.input, args.output, driver=args.driver, on_event=show)
    print(*head.notes, f"Wrote {args.output}", sep="\n")


def _talk(args: argparse.Namespace) -> None:
    with progress_bar() as show:
        show(Stage("Drawing the frames"))
        faceshell.talk(args.head, args.audio, args.output)
    print(f"Wrote {args.output}")


def _drivers(args: argparse.Namespace) -> None:
    from faceshell.talking.teaching.course import train_drivers

    for stage in train_drivers(args.clips, args.output, features=args.features):
        print(stage.title, flush=True)


def _bench(args: argparse.Namespace) -> None:
    encoders = tuple(args.encoder) if args.encoder else None
    plan = Plan(args.output, _training_choices(args), args.recipes, encoders, args.distort, args.shard)
    print_summary(run_suite(args.suite, args.inputs, plan), args.output)


VERBS = {verb.__name__[1:]: verb for verb in (_app, _avatar, _audio, _render, _lift, _fit, _talk, _drivers, _bench)}
