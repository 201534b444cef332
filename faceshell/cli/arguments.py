"""The command's arguments and help."""

import argparse
import re
from pathlib import Path
from typing import Any, NoReturn

from faceshell.audio import recipe as audio_recipe
from faceshell.avatar.attributes import ATTRIBUTES
from faceshell.avatar.recipe import METHODS, RECIPES, STRENGTHS
from faceshell.bench.run import SUITES
from faceshell.splats.formats import READ, WRITTEN

BAD_USAGE = 2


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any):
        super().__init__(**settings)
        self._negative_number_matcher = re.compile(r"-([xyzXYZ]$|[\d.])")  # so that `--up -z` is a value

    def error(self, message: str) -> NoReturn:
        self.exit(BAD_USAGE, f"faceshell: {message}; see `{self.prog} --help`.\n")


def parser_of_commands() -> argparse.ArgumentParser:
    parser = _Parser(prog="faceshell", description="Protect a 3D head, and the speech in a video.")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="COMMAND")

    def verb(name: str, purpose: str, **extra: Any) -> argparse.ArgumentParser:
        return verbs.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.", **extra)

    app = verb("app", "serve the web app on this machine")
    app.add_argument("--port", type=int, metavar="N", help="default: the first free one from 7860")
    app.add_argument("--examples", type=Path, metavar="DIR", help="offer this folder's splats and photos as examples")
    app.add_argument("--hosted", action="store_true", help="hold visitors to a public server's limits, as on a Space")

    labels = "\n".join(f"  {name:<12}{', '.join(attribute.labels)}" for name, attribute in ATTRIBUTES.items())
    avatar = verb(
        "avatar",
        "protect a splat or a portrait photo",
        epilog=f"attributes and labels:\n{labels}\n\nCtrl-C ends training early, and keeps the best result so far.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    render = verb("render", "draw an avatar on white")
    lift = verb("lift", "make an unprotected 3D avatar from a portrait photo")
    for command, output in ((avatar, ", ".join(WRITTEN)), (render, ".png"), (lift, ".ply, or another splat format")):
        command.add_argument("input", type=Path, help="a photo" if command is lift else f"{', '.join(READ)} or a photo")
        command.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help=output)

    avatar.add_argument("--guess", **PAIRS, metavar="ATTRIBUTE=LABEL", help="correct what the encoder reads")
    avatar.add_argument("--recipe", choices=RECIPES, default="default")
    avatar.add_argument("--3d-landmarks", dest="landmarks_3d", action="store_true", help="the paper's appendix's loss")
    avatar.add_argument("--opacity-clamp", action="store_true", help="fade the shell as the paper does")
    avatar.add_argument("--report", type=Path, metavar="DIR", help="write the verdict there as HTML and JSON")
    _add_training_arguments(avatar)

    render.add_argument("--azimuth", type=float, default=0, metavar="DEG", help="to the right of the face's front")
    render.add_argument("--elevation", type=float, default=0, metavar="DEG", help="above it")
    render.add_argument("--size", type=int, default=384, metavar="PIXELS")
    render.add_argument("--expression", **PAIRS, metavar="BLENDSHAPE=WEIGHT", help="of a LAM zip, such as jawOpen=0.5")
    for command in (avatar, render):
        _add_placement_arguments(command)

    audio = verb(
        "audio",
        "protect the speech in a sound or video file",
        epilog="Ctrl-C ends training early. The result so far is kept if every part of the sound has been reached.",
    )
    audio.add_argument("input", type=Path, help="a sound or video file")
    audio.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help="its extension sets its kind")
    promises = ", ".join(f"{name} {least:g}" for name, least in audio_recipe.STRENGTHS.items())
    audio.add_argument("--strength", choices=audio_recipe.STRENGTHS, default="balanced", help=f"least PESQ: {promises}")
    audio.add_argument(
        "--against", choices=audio_recipe.USES, default="both", help="training needs a video of the lips"
    )
    audio.add_argument("--recipe", choices=audio_recipe.RECIPES, default="default")
    audio.add_argument("--head", type=Path, help="a head from `faceshell fit` to shut too (default: the example's)")
    audio.add_argument("--steps", type=int, metavar="N", help="for each piece of sound (default: the recipe's)")
    audio.add_argument("--seconds", type=float, metavar="N", help="train for this long instead")
    audio.add_argument("--seed", type=int, default=0, metavar="N")
    audio.add_argument("--report", type=Path, metavar="DIR", help="write the verdict there as HTML and JSON")

    fit = verb("fit", "make a talking head from a video, a photo or a splat")
    fit.add_argument("input", type=Path, help="5 s or more of someone speaking, a photo, or a 3DGS PLY")
    fit.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.head")
    fit.add_argument(
        "--driver",
        default="whisper",
        metavar="NAME",
        help="mel, whisper (default), wav2vec2, a driver's file, or a Hub model to train a new driver on",
    )

    talk = verb("talk", "make a marked video of a head speaking")
    talk.add_argument("head", type=Path, help="from `faceshell fit`")
    talk.add_argument("audio", type=Path, help="a sound or video file")
    talk.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.mp4")

    drivers = verb("drivers", "train the drivers that turn speech into mouth shapes")
    drivers.add_argument("clips", type=Path, help="a folder of short videos of speech")
    drivers.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    drivers.add_argument(
        "--features", metavar="NAME", help="train one driver, on this Whisper, wav2vec2 or HuBERT model"
    )

    bench = verb("bench", "measure protection, talking heads or speed, as CSV and an HTML page")
    bench.add_argument("suite", choices=SUITES)
    bench.add_argument(
        "--recipes",
        "--recipe",
        type=_names,
        default=["default"],
        metavar="A,B",
        help="recipes, baselines and ablations",
    )
    bench.add_argument(
        "--distort",
        type=_names,
        metavar="A,B|none",
        help="distort these ones' renders, or clean up their sound (default: the first)",
    )
    bench.add_argument("--shard", type=_shard, default=(1, 1), metavar="K/N", help="take every Nth input from the Kth")
    bench.add_argument("inputs", nargs="*", type=Path, metavar="INPUT", help="default: the bundled examples")
    bench.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    _add_training_arguments(bench)
    for command in (app, avatar, bench):
        _add_judge_arguments(command)
    return parser


def _add_judge_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--judge",
        action="append",
        metavar="NAME",
        help="a transformers image-text model, or MODEL@URL, to which renders are then sent; repeat for several",
    )
    command.add_argument("--trust-remote-code", action="store_true", help="let a judge run the code in its repository")


def _add_training_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("--decoy", **PAIRS, metavar="ATTRIBUTE=LABEL|keep", help="default: the least like the guess")
    pictures = command.add_mutually_exclusive_group()
    pictures.add_argument(
        "--decoy-image", type=Path, action="append", default=[], metavar="PHOTO", help="be read as this"
    )
    pictures.add_argument("--generate-decoy", action="store_true", help="make that picture with a diffusion model")
    command.add_argument(
        "--encoder", action="append", metavar="NAME", help="train against this; repeat for an ensemble"
    )
    promises = ", ".join(f"{name} {least:g}" for name, least in STRENGTHS.items())
    command.add_argument("--strength", choices=STRENGTHS, default="balanced", help=f"least face PSNR in dB: {promises}")
    command.add_argument(
        "--method", choices=METHODS, help="change the head's colours (the default), or add a shell over them"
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


def _pair(text: str) -> tuple[str, str]:
    name, equals, label = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write {text!r} as NAME=VALUE, such as age=old")
    return name, label


PAIRS: dict[str, Any] = {"type": _pair, "action": "append", "default": []}


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)/(\d+)", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise argparse.ArgumentTypeError(f"write {text!r} as K/N, such as 1/4")
    return int(found[1]), int(found[2])
