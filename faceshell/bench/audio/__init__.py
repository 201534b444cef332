"""How far protection shuts a mouth or spoils a fit, at what cost in quality and time, beside other methods."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

from faceshell.audio.job import protect_audio
from faceshell.audio.judging import judge_audio
from faceshell.audio.recipe import RECIPES, AudioOptions
from faceshell.bench.audio import driving, fitting, learning
from faceshell.bench.audio.baselines import SOUND_BASELINES, baseline, silence_picture
from faceshell.bench.audio.tables import summarise as summarise
from faceshell.bench.run import Measured, Plan
from faceshell.bench.sheets import Row
from faceshell.errors import check_choice

SILENCER = "silencer"
BASELINES = ["paper", *SOUND_BASELINES, SILENCER]
OURS = [*RECIPES, "default:driving", "default:training"]
CHOICES = ("strength", "seconds", "steps", "seed")


def checked(plan: Plan) -> Plan:
    """With the group of baselines spelt out. A wrong name is refused before any work."""
    methods = list(
        dict.fromkeys(each for name in plan.methods for each in (BASELINES if name == "baselines" else [name]))
    )
    for name in methods:
        check_choice("method", name, [*OURS, *SOUND_BASELINES, SILENCER, "baselines"])
    choices = {name: value for name, value in plan.choices.items() if name in CHOICES}
    AudioOptions(**choices)
    for name in plan.distort or ():
        check_choice("method to clean up", name, [*methods, "none"])
    return replace(plan, methods=methods, choices=choices)


def measure(file: Path, method: str, plan: Plan) -> Measured:
    """A row for driving a head with the protected sound and, for a video, rows for training on it."""
    source, options = fitting.source_of(file), AudioOptions(**plan.choices)
    rows, pictures, filmed = list[Row](), {}, fitting.has_enough_video(source)
    with tempfile.TemporaryDirectory() as folder:
        output, began, cost = Path(folder, "protected.mkv"), time.perf_counter(), Row()
        if method == SILENCER and filmed:
            output = output.with_suffix(".mp4")
            cost, pictures[f"{method}: a frame"] = silence_picture(source, output, options)
        elif method != SILENCER:
            if method in OURS:
                recipe, _, against = method.partition(":")
                verdict = protect_audio(source, output, recipe=recipe, against=against or "both", **plan.choices)
            else:
                protection = baseline(method, source, options)
                verdict = judge_audio(protection, protection.save(output))
            rows.append(
                driving.figures(
                    verdict,
                    time.perf_counter() - began,
                    timing=not (options.seconds or options.steps),
                    cleaned=plan.distorts(method),
                )
            )
            pictures[f"{method}: the change beside the mask"] = verdict.spectrograms
        if filmed and method != SILENCER:
            rows.append(learning.figures(source, output, cleaned=plan.distorts(method)))
        if filmed:
            rows.append(fitting.figures(source, output, same_picture=method != SILENCER) | cost)
    return [{"method": method} | row for row in rows], pictures
