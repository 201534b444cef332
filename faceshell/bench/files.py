"""How much of a protection outlasts clean-ups, conversions and a rig's expressions."""

import resource
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from faceshell import models
from faceshell.avatar.answers import Answers, pooled
from faceshell.avatar.job import protect_avatar
from faceshell.avatar.judges import load_judge
from faceshell.avatar.verdict import Verdict
from faceshell.face.head import load_avatar
from faceshell.media import Array
from faceshell.splats.gaussians import Gaussians

ROUND = 1.2  # the ratio of longest to shortest radius under which a Gaussian counts as round
SIZE_BIN = 0.1  # of the log of the mean radius
CONVERSIONS = (".splat", ".spz")


def _commonest_size(gaussians: Gaussians) -> Array:
    bins = np.round(gaussians.log_scales.mean(1) / SIZE_BIN)
    sizes, counts = np.unique(bins, return_counts=True)
    return bins == sizes[counts.argmax()]


# Each takes some Gaussians and the clean head's count, and gives the rows that it keeps.
CLEAN_UPS: dict[str, Callable[[Gaussians, int], Array | slice]] = {
    "first rows": lambda each, count: slice(count),
    "last rows": lambda each, count: slice(-count, None),
    "opacity 0.05": lambda each, count: each.opacities >= 0.05,
    "opacity 0.1": lambda each, count: each.opacities >= 0.1,
    "not round": lambda each, count: np.ptp(each.log_scales, axis=1) > np.log(ROUND),
    "rarer sizes": lambda each, count: ~_commonest_size(each),
}


def measure(file: Path, choices: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Array]]:
    began = time.perf_counter()
    avatar = load_avatar(file)
    row: dict[str, Any] = {"gaussians": len(avatar.gaussians), "load_seconds": time.perf_counter() - began}
    with tempfile.TemporaryDirectory() as folder:
        verdict = protect_avatar(avatar, Path(folder, "out.zip" if avatar.rig else "out.ply"), **choices)
    row |= {"seconds": time.perf_counter() - began, "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}
    row |= verdict.comparison.metrics | _differences_left(verdict)

    protection, view = verdict.protection, verdict.protection.held_out
    converted = {kind: view.draw(protection.avatar.stored_as(kind)) for kind in CONVERSIONS}
    for name, answers in verdict.answers.items():
        judge, title = load_judge(name, trust_remote_code=protection.options.trust_remote_code), models.title(name)
        counts = {"": answers.turned}
        for kind, image in converted.items():
            counts[f" as {kind}"] = Answers(answers.before, judge.read(image), answers.decoys).turned
        if verdict.expressions:
            counts[" on expressions"] = pooled(each.answers[name] for each in verdict.expressions.values())
        for case, (turned, possible) in counts.items():
            row[f"{title}{case} turned"], row[f"{title}{case} of"] = turned, possible
    pictures = {"before": view.image, "after": verdict.comparison.after} | converted
    return row, pictures | {title: each.image for title, each in verdict.expressions.items()}


def headline(rows: list[dict[str, Any]]) -> str:
    least = min(row[name] for row in rows for name in CLEAN_UPS)
    return f"At least {least:.0%} of the difference from the clean render outlasts each clean-up."


def _differences_left(verdict: Verdict) -> dict[str, float]:
    """The RMS difference between the two files' renders after each clean-up, against that before it."""
    clean, protected = verdict.protection.clean, verdict.protection.avatar

    def difference(keep: Callable[[Gaussians, int], Array | slice]) -> float:
        before, after = (
            verdict.protection.held_out.draw(replace(each, gaussians=each.gaussians[keep(each.gaussians, count)]))
            for each in (clean, protected)
        )
        return float(np.sqrt(np.mean((after.astype(float) - before) ** 2)))

    count = len(clean.gaussians)
    whole = difference(lambda each, count: slice(None))
    return {name: difference(keep) / whole for name, keep in CLEAN_UPS.items()}
