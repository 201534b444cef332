"""What judges make of a protected avatar, and how far it is from the clean one."""

import gc
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from faceshell import models
from faceshell.avatar.attributes import ATTRIBUTES, KEEP, injection
from faceshell.avatar.judges import JUDGES
from faceshell.avatar.metrics import Identity, Lpips, region_psnr
from faceshell.avatar.recipe import REST_ALLOWANCE, STRENGTHS
from faceshell.avatar.result import Protection
from faceshell.avatar.views import View
from faceshell.face.expressions import UNSEEN, playable
from faceshell.face.head import HELD_OUT
from faceshell.media import Array, PathLike, to_bytes
from faceshell.report import Cell, Summary, Table, Tone, save_report
from faceshell.splats.formats import WRITTEN

AMPLIFICATION = 8
LPIPS_MAP_TOP = 0.5  # the distance at the bright end of the map's colours, alike for every run

TONES: dict[str, Tone] = {
    "decoy": "good",
    "changed": "partial",
    "gets through": "bad",
    "decoy already": "muted",
    "left alone": "muted",
}


@dataclass(frozen=True, eq=False)
class Comparison:
    """The held-out view before and after, drawn from the very Gaussians that are exported."""

    metrics: dict[str, float]
    before: Array
    after: Array
    difference: Array
    lpips_map: Array

    @property
    def pictures(self) -> dict[str, Array]:
        return {
            "Before": self.before,
            "After": self.after,
            f"Difference, amplified {AMPLIFICATION} times": self.difference,
            f"LPIPS map, dark 0 to bright {LPIPS_MAP_TOP}": self.lpips_map,
        }


@dataclass(frozen=True)
class Answers:
    """One judge's labels for each attribute."""

    before: dict[str, str]
    after: dict[str, str]
    decoys: dict[str, str]

    def outcome(self, name: str) -> str:
        before, after, decoy = self.before[name], self.after[name], self.decoys[name]
        if after == before:
            return {KEEP: "left alone", before: "decoy already"}.get(decoy, "gets through")
        return "decoy" if after == decoy else "changed"

    @property
    def turned(self) -> tuple[int, int]:
        """How many attributes became the decoy, of how many that could."""
        return injection(self.before, self.after, self.decoys)

    @property
    def injection(self) -> float | None:
        turned, possible = self.turned
        return turned / possible if possible else None

    @property
    def mismatch(self) -> float:
        return sum(self.after[name] != label for name, label in self.before.items()) / len(self.before)


def pooled(answers: Iterable[Answers]) -> tuple[int, int]:
    """How many attributes became the decoy, of how many that could, over several pictures."""
    counts = [each.turned for each in answers]
    return sum(turned for turned, _ in counts), sum(possible for _, possible in counts)


@dataclass(frozen=True, eq=False)
class Posed:
    """The held-out view of a rigged avatar, with an expression that it was not trained on."""

    image: Array
    face_psnr: float
    answers: dict[str, Answers]


@dataclass(frozen=True, eq=False)
class Verdict:
    protection: Protection
    comparison: Comparison
    answers: dict[str, Answers]  # by the judge's model name
    expressions: dict[str, Posed] = field(default_factory=dict)

    @property
    def gets_through(self) -> dict[str, list[str]]:
        """The attributes that some judge reads as it did before, each with those judges."""
        readers = {
            name: [judge for judge, answers in self.answers.items() if answers.outcome(name) == "gets through"]
            for name in ATTRIBUTES
        }
        return {name: judges for name, judges in readers.items() if judges}

    def summary(self) -> Summary:
        protection, metrics = self.protection, self.comparison.metrics
        leaks = [
            f"{ATTRIBUTES[name].title.lower()} ({', '.join(map(models.title, judges))})"
            for name, judges in self.gets_through.items()
        ]
        least = STRENGTHS[protection.options.strength]
        identity = protection.identity
        paragraphs = [
            f"Still gets through: {'; '.join(leaks)}."
            if leaks
            else "No attribute with a decoy got through to these judges.",
            f"Face PSNR {metrics['face_psnr']:.1f} dB (promised: {least:g}); hair, neck and clothes "
            f"{metrics['rest_psnr']:.1f} dB (promised: {least - REST_ALLOWANCE:g});"
            f" LPIPS (VGG16) {metrics['lpips']:.3f}.",
            f"Identity {metrics['identity']:.2f} by {identity.name}, where 1 is the same picture."
            if isinstance(identity, Identity)
            else f"Identity was not measured: {identity}",
            f"This is step {protection.step}, on the held-out view. The judges took no part in training or in "
            "choosing the step; other models, and other views, may give other answers.",
        ]
        if self.expressions:
            counts = {
                judge: pooled(each.answers[judge] for each in self.expressions.values()) for judge in self.answers
            }
            paragraphs.insert(
                1,
                f"On expressions that it was not trained on ({', '.join(self.expressions)}), judges answer with the "
                f"decoy: {_tally(counts)} attributes. Face PSNR is "
                f"{min(each.face_psnr for each in self.expressions.values()):.1f} dB or more.",
            )
        if protection.rounded:
            paragraphs.append(
                f"{WRITTEN[protection.kind]} changes this head's looks by itself, so the figures compare with the "
                "unprotected head in that format."
            )
        rows = [
            [Cell(attribute.title), Cell(protection.decoys[name])]
            + [
                cell
                for each in self.answers.values()
                for cell in (
                    Cell(each.before[name]),
                    Cell(each.after[name], each.outcome(name), TONES[each.outcome(name)]),
                )
            ]
            for name, attribute in ATTRIBUTES.items()
        ]
        columns = [f"{models.title(judge)} {when}" for judge in self.answers for when in ("before", "after")]
        counts = {judge: each.turned for judge, each in self.answers.items()}
        headline = f"Judges now answer with the decoy: {_tally(counts)} attributes."
        return Summary(headline, paragraphs, [Table(["Attribute", "Decoy", *columns], rows)])

    def to_dict(self) -> dict[str, Any]:
        protection, options = self.protection, self.protection.options
        return {
            "strength": options.strength,
            "method": options.method,
            "seed": options.seed,
            "encoders": list(options.settings.encoders),
            "steps": protection.checkpoints[-1].step,
            "chosen_step": protection.step,
            "view": dict(zip(("azimuth", "elevation"), HELD_OUT, strict=True)),
            "guesses": protection.guesses,
            "decoys": protection.decoys,
            "metrics": {"identity": None} | self.comparison.metrics,
            "identity_model": protection.identity.name if isinstance(protection.identity, Identity) else None,
            "judges": _record(self.answers),
            "expressions": {
                title: {"face_psnr": each.face_psnr, "judges": _record(each.answers)}
                for title, each in self.expressions.items()
            },
            "gets_through": self.gets_through,
        }

    def galleries(self) -> list[dict[str, Array]]:
        posed = {f"After, {title}": each.image for title, each in self.expressions.items()}
        return [self.comparison.pictures, *[posed] * bool(posed)]

    def save_report(self, folder: PathLike) -> Path:
        """Write report.html and report.json into a folder, and return the page's path."""
        source = self.protection.clean.source
        return save_report(folder, source, self.to_dict(), self.summary(), self.galleries())


def _tally(counts: dict[str, tuple[int, int]]) -> str:
    return ", ".join(f"{models.title(judge)} on {turned} of {possible}" for judge, (turned, possible) in counts.items())


def _record(answers: dict[str, Answers]) -> dict[str, Any]:
    return {
        judge: {
            "injection": each.injection,
            "mismatch": each.mismatch,
            "attributes": {
                name: {
                    "before": each.before[name],
                    "decoy": decoy,
                    "after": each.after[name],
                    "outcome": each.outcome(name),
                }
                for name, decoy in each.decoys.items()
            },
        }
        for judge, each in answers.items()
    }


def compare(protection: Protection) -> Comparison:
    view, after = protection.held_out, protection.held_out_image()
    distance, spatial = Lpips(view.image, view.camera.size)(after)
    metrics = region_psnr(view, after) | {"lpips": distance}
    if isinstance(protection.identity, Identity):
        metrics["identity"] = protection.identity(after)
    difference = to_bytes(0.5 + AMPLIFICATION * (after.astype(np.float32) - view.image) / 255)
    heat = cv2.applyColorMap(to_bytes(spatial / LPIPS_MAP_TOP), cv2.COLORMAP_INFERNO)[..., ::-1].copy()
    return Comparison(metrics, view.image, after, difference, heat)


def judge_avatar(protection: Protection, comparison: Comparison | None = None) -> Verdict:
    """Ask each judge about the held-out view, before and after, and about a rig's unseen expressions."""
    comparison, pairs, expressions = comparison or compare(protection), [], {}
    for title, expression in playable(UNSEEN, protection.exported.rig).items():
        if view := View.of(protection.clean, HELD_OUT, expression):
            image = view.draw(protection.exported)
            expressions[title] = Posed(image, region_psnr(view, image)["face_psnr"], {})
            pairs.append((view.image, image, expressions[title].answers))
    verdict = Verdict(protection, comparison, {}, expressions)
    for name, load in JUDGES.items():
        judge = load()
        for before, after, answers in [(comparison.before, comparison.after, verdict.answers), *pairs]:
            answers[name] = Answers(judge.read(before), judge.read(after), protection.decoys)
        del judge
        gc.collect()  # one judge in memory at a time
    return verdict


def fetch_judges() -> None:
    """Download what the verdict needs, so that a failure comes before training and not after it."""
    for name in (*JUDGES, models.VGG.name):
        models.fetch(name)
