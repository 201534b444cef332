"""The `faceshell` command: arguments, progress bars and exit codes."""

import argparse
import signal
import sys
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as ProgressBar
from rich.table import Table

import faceshell
from faceshell.avatar.attributes import ATTRIBUTES
from faceshell.avatar.recipe import METHODS, RECIPES, STRENGTHS, Options
from faceshell.errors import FaceShellError
from faceshell.events import Event, Progress, Stage
from faceshell.media import check_output, encode_image, write_file
from faceshell.report import Summary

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
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_USAGE, f"faceshell: {message}; see `{self.prog} --help`.\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="faceshell", description="Make vision-language models misread a 3D head.")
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
    for command, output in ((avatar, "OUT.ply"), (render, "OUT.png"), (lift, "OUT.ply")):
        command.add_argument("input", type=Path, help="a photo" if command is lift else "a 3DGS PLY or a photo")
        command.add_argument("-o", "--output", type=Path, required=True, metavar=output)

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

    bench = verb(_bench, "bench", "measure protection or speed, as CSV and an HTML page")
    bench.add_argument("suite", choices=["avatar", "speed"])
    bench.add_argument("inputs", nargs="*", type=Path, metavar="INPUT", help="default: the bundled examples")
    bench.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    _add_training_arguments(bench)
    return parser


def _add_training_arguments(command: argparse.ArgumentParser) -> None:
    promises = ", ".join(f"{name} {least:g}" for name, least in STRENGTHS.items())
    command.add_argument("--strength", choices=STRENGTHS, default="balanced", help=f"least face PSNR in dB: {promises}")
    command.add_argument("--method", choices=METHODS, default="shell", help="add a shell, or change the head's colours")
    length = command.add_mutually_exclusive_group()
    length.add_argument(
        "--seconds", type=float, metavar="N", help=f"of training (default: {RECIPES['default'].seconds:g})"
    )
    length.add_argument("--steps", type=int, metavar="N", help="train for a repeatable number of steps instead")
    command.add_argument("--seed", type=int, default=0, metavar="N")
    command.add_argument(
        "--identity-model", metavar="ONNX", help="an ArcFace or SFace file, or OWNER/REPO/FILE on the Hub"
    )


def _training_choices(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("strength", "method", "seconds", "steps", "seed", "identity_model")}


def _pair(text: str) -> tuple[str, str]:
    name, equals, label = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write {text!r} as ATTRIBUTE=LABEL, such as age=old")
    return name, label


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

    def interrupt(*_: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a second Ctrl-C gives up

    # On standard output, since standard error is muted for a moment whenever MediaPipe runs.
    columns = (TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[detail]}"))
    with ProgressBar(*columns, transient=True, disable=not sys.stdout.isatty()) as bar:
        task = bar.add_task("", total=1, detail="")

        def show(event: Event[Any]) -> None:
            if isinstance(event, Stage):
                bar.update(task, description=event.title, detail="")
            elif isinstance(event, Progress):
                if event.step == 0:
                    signal.signal(signal.SIGINT, interrupt)
                bar.update(task, description="Training", completed=event.fraction, detail=event.describe())

        verdict = faceshell.protect_avatar(
            args.input,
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


def _render(args: argparse.Namespace) -> None:
    check_output(args.output, suffix=".png", inputs=[args.input])
    image = faceshell.load_avatar(args.input).render(azimuth=args.azimuth, elevation=args.elevation, size=args.size)
    write_file(args.output, encode_image(image))


def _lift(args: argparse.Namespace) -> None:
    check_output(args.output, suffix=".ply", inputs=[args.input])
    faceshell.lift_photo(args.input).save(args.output)


def _bench(args: argparse.Namespace) -> None:
    from faceshell.bench.run import run_suite

    _print(run_suite(args.suite, args.inputs, args.output, Options(**_training_choices(args))), args.output)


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
