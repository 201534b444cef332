"""The `faceshell` command: arguments, progress bars and exit codes."""

import argparse
import contextlib
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as ProgressBar
from rich.table import Table

import faceshell
from faceshell.audio import recipe as audio_recipe
from faceshell.avatar.attributes import ATTRIBUTES
from faceshell.avatar.recipe import METHODS, RECIPES, STRENGTHS
from faceshell.bench.run import SUITES, run_suite
from faceshell.errors import FaceShellError
from faceshell.events import Event, Progress, Stage
from faceshell.media import check_output, encode_image, write_file
from faceshell.report import Summary
from faceshell.splats.formats import READ, WRITTEN

BAD_INPUT, BAD_USAGE, INTERRUPTED = 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        args.run(args)
    except FaceShellError as error:
        print(f"faceshell: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any):
        super().__init__(**settings)
        self._negative_number_matcher = re.compile(r"-([xyzXYZ]$|[\d.])")  # so that `--up -z` is a value

    def error(self, message: str) -> NoReturn:
        self.exit(BAD_USAGE, f"faceshell: {message}; see `{self.prog} --help`.\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="faceshell", description="Protect a 3D head, and the speech in a video.")
    verbs = parser.add_subparsers(required=True, metavar="COMMAND")

    def verb(run: Any, name: str, purpose: str, **extra: Any) -> argparse.ArgumentParser:
        command = verbs.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.", **extra)
        command.set_defaults(run=run)
        return command

    app = verb(_app, "app", "serve the web app on this machine")
    app.add_argument("--port", type=int, metavar="N", help="default: the first free one from 7860")
    app.add_argument("--examples", type=Path, metavar="DIR", help="offer this folder's splats and photos as examples")

    labels = "\n".join(f"  {name:<12}{', '.join(attribute.labels)}" for name, attribute in ATTRIBUTES.items())
    avatar = verb(
        _avatar,
        "avatar",
        "protect a splat or a portrait photo",
        epilog=f"attributes and labels:\n{labels}\n\nCtrl-C ends training early, and keeps the best result so far.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    render = verb(_render, "render", "draw an avatar on white")
    lift = verb(_lift, "lift", "make an unprotected 3D avatar from a portrait photo")
    for command, output in ((avatar, ", ".join(WRITTEN)), (render, ".png"), (lift, ".ply, or another splat format")):
        command.add_argument("input", type=Path, help="a photo" if command is lift else f"{', '.join(READ)} or a photo")
        command.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help=output)

    pair: dict[str, Any] = {"type": _pair, "action": "append", "default": []}
    avatar.add_argument(
        "--decoy", **pair, metavar="ATTRIBUTE=LABEL|keep", help="default: the label least like the guess"
    )
    avatar.add_argument("--guess", **pair, metavar="ATTRIBUTE=LABEL", help="correct what the encoder reads")
    avatar.add_argument(
        "--decoy-image", type=Path, action="append", default=[], metavar="PHOTO", help="be read as this"
    )
    avatar.add_argument("--recipe", choices=RECIPES, default="default")
    avatar.add_argument("--encoder", action="append", metavar="NAME", help="train against this; repeat for an ensemble")
    avatar.add_argument("--opacity-clamp", action="store_true", help="fade the shell as the paper does")
    avatar.add_argument("--report", type=Path, metavar="DIR", help="write the verdict there as HTML and JSON")
    _add_training_arguments(avatar)

    render.add_argument("--azimuth", type=float, default=0, metavar="DEG", help="to the right of the face's front")
    render.add_argument("--elevation", type=float, default=0, metavar="DEG", help="above it")
    render.add_argument("--size", type=int, default=384, metavar="PIXELS")
    render.add_argument("--expression", **pair, metavar="BLENDSHAPE=WEIGHT", help="of a LAM zip, such as jawOpen=0.5")
    for command in (avatar, render):
        _add_placement_arguments(command)

    audio = verb(
        _audio,
        "audio",
        "protect the speech in a sound or video file",
        epilog="Ctrl-C ends training early. The result so far is kept if every part of the sound has been reached.",
    )
    audio.add_argument("input", type=Path, help="a sound or video file")
    audio.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help="its extension sets its kind")
    promises = ", ".join(f"{name} {least:g}" for name, least in audio_recipe.STRENGTHS.items())
    audio.add_argument("--strength", choices=audio_recipe.STRENGTHS, default="balanced", help=f"least PESQ: {promises}")
    audio.add_argument("--recipe", choices=audio_recipe.RECIPES, default="default")
    audio.add_argument("--head", type=Path, help="a head from `faceshell fit` to shut too (default: the example's)")
    audio.add_argument("--steps", type=int, metavar="N", help="for each piece of sound (default: the recipe's)")
    audio.add_argument("--seed", type=int, default=0, metavar="N")
    audio.add_argument("--report", type=Path, metavar="DIR", help="write the verdict there as HTML and JSON")

    fit = verb(_fit, "fit", "make a talking head from a video, a photo or a splat")
    fit.add_argument("input", type=Path, help="5 s or more of someone speaking, a photo, or a 3DGS PLY")
    fit.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.head")
    fit.add_argument(
        "--driver",
        default="whisper",
        metavar="NAME",
        help="mel, whisper (default), wav2vec2, a driver's file, or a Hub model to train a new driver on",
    )

    talk = verb(_talk, "talk", "make a marked video of a head speaking")
    talk.add_argument("head", type=Path, help="from `faceshell fit`")
    talk.add_argument("audio", type=Path, help="a sound or video file")
    talk.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.mp4")

    drivers = verb(_drivers, "drivers", "train the drivers that turn speech into mouth shapes")
    drivers.add_argument("clips", type=Path, help="a folder of short videos of speech")
    drivers.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    drivers.add_argument(
        "--features", metavar="NAME", help="train one driver, on this Whisper, wav2vec2 or HuBERT model"
    )

    bench = verb(_bench, "bench", "measure protection, talking heads or speed, as CSV and an HTML page")
    bench.add_argument("suite", choices=SUITES)
    bench.add_argument("--recipe", default="default", metavar="NAME")
    bench.add_argument("inputs", nargs="*", type=Path, metavar="INPUT", help="default: the bundled examples")
    bench.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    _add_training_arguments(bench)
    return parser


def _add_training_arguments(command: argparse.ArgumentParser) -> None:
    promises = ", ".join(f"{name} {least:g}" for name, least in STRENGTHS.items())
    command.add_argument("--strength", choices=STRENGTHS, default="balanced", help=f"least face PSNR in dB: {promises}")
    command.add_argument(
        "--method", choices=METHODS, help="add a shell (the default, but for a LAM zip), or change the head's colours"
    )
    length = command.add_mutually_exclusive_group()
    length.add_argument(
        "--seconds", type=float, metavar="N", help=f"of training (default: {RECIPES['default'].seconds:g})"
    )
    length.add_argument("--steps", type=int, metavar="N", help="train for a repeatable number of steps instead")
    command.add_argument("--seed", type=int, default=0, metavar="N")
    command.add_argument(
        "--identity-model", metavar="ONNX", help="an ArcFace or SFace file, or OWNER/REPO/FILE on the Hub"
    )


def _add_placement_arguments(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("placing the head by hand, in the file's coordinates, if it is not found")
    group.add_argument("--up", metavar="AXIS", help="such as z, -y or 0,0.7,0.7")
    group.add_argument("--front", metavar="AXIS", help="where the face looks")
    group.add_argument("--centre", metavar="X,Y,Z", help="the middle of the head")
    group.add_argument("--face-height", type=float, metavar="N", help="forehead to chin")


def _placement(args: argparse.Namespace) -> dict[str, Any]:
    names = ("up", "front", "centre", "face_height")
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def _training_choices(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("strength", "method", "seconds", "steps", "seed", "identity_model")}


def _pair(text: str) -> tuple[str, str]:
    name, equals, label = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write {text!r} as NAME=VALUE, such as age=old")
    return name, label


@contextlib.contextmanager
def _progress(stop: threading.Event | None = None) -> Iterator[Callable[[Event[Any]], None]]:
    """A bar that shows events. Once there is a result to keep, Ctrl-C sets `stop`."""

    def interrupt(*_: object) -> None:
        if stop is not None:
            stop.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a second Ctrl-C gives up

    def show(event: Event[Any]) -> None:
        if isinstance(event, Stage):
            bar.update(task, description=event.title, detail="")
        elif isinstance(event, Progress):
            if stop is not None and not stop.is_set() and event.best is not None:
                signal.signal(signal.SIGINT, interrupt)
            bar.update(task, description="Training", completed=event.fraction, detail=event.describe())

    # On standard output, since standard error is muted for a moment whenever MediaPipe runs.
    columns = (TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[detail]}"))
    with ProgressBar(*columns, transient=True, disable=not sys.stdout.isatty()) as bar:
        task = bar.add_task("", total=1, detail="")
        yield show


def _app(args: argparse.Namespace) -> None:
    from faceshell.ui.app import serve

    serve(port=args.port, examples=args.examples)


def _avatar(args: argparse.Namespace) -> None:
    recipe = RECIPES[args.recipe]
    recipe = replace(
        recipe,
        encoders=tuple(args.encoder or recipe.encoders),
        opacity_clamp=args.opacity_clamp or recipe.opacity_clamp,
    )
    stop = threading.Event()
    with _progress(stop) as show:
        verdict = faceshell.protect_avatar(
            faceshell.load_avatar(args.input, **_placement(args)) if _placement(args) else args.input,
            args.output,
            report=args.report,
            on_event=show,
            should_stop=stop.is_set,
            decoys=dict(args.decoy),
            guesses=dict(args.guess),
            decoy_images=args.decoy_image,
            recipe=recipe,
            **_training_choices(args),
        )
    _print(verdict.summary(), args.output, args.report)


def _audio(args: argparse.Namespace) -> None:
    stop = threading.Event()
    choices = {name: getattr(args, name) for name in ("head", "report", "strength", "recipe", "steps", "seed")}
    with _progress(stop) as show:
        verdict = faceshell.protect_audio(args.input, args.output, on_event=show, should_stop=stop.is_set, **choices)
    _print(verdict.summary(), args.output, args.report)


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
    with _progress() as show:
        head = faceshell.fit_head(args.input, args.output, driver=args.driver, on_event=show)
    print(*head.notes, f"Wrote {args.output}", sep="\n")


def _talk(args: argparse.Namespace) -> None:
    with _progress() as show:
        show(Stage("Drawing the frames"))
        faceshell.talk(args.head, args.audio, args.output)
    print(f"Wrote {args.output}")


def _drivers(args: argparse.Namespace) -> None:
    from faceshell.talking.teaching.course import train_drivers

    for stage in train_drivers(args.clips, args.output, features=args.features):
        print(stage.title, flush=True)


def _bench(args: argparse.Namespace) -> None:
    choices = _training_choices(args) | {"recipe": args.recipe}
    _print(run_suite(args.suite, args.inputs, args.output, choices), args.output)


def _print(summary: Summary, *written: Path | None) -> None:
    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)
    console.print(summary.headline, style="bold")
    for table in summary.tables:
        grid = Table(*table.header, box=None, padding=(0, 2, 0, 0))
        for row in table.rows:
            grid.add_row(*(f"{cell.text} ({cell.note})" if cell.note else cell.text for cell in row))
        console.line()
        console.print(grid)
    console.line()
    for line in [*summary.paragraphs, *(f"Wrote {path}" for path in written if path)]:
        console.print(line, soft_wrap=True)
