"""What judges make of a protected avatar."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from faceshell import models
from faceshell.avatar.answers import Answers, pooled
from faceshell.avatar.attributes import ATTRIBUTES, NO_ANSWER
from faceshell.avatar.comparison import Comparison
from faceshell.avatar.diffusion import Decoy
from faceshell.avatar.metrics import Identity
from faceshell.avatar.recipe import REST_ALLOWANCE, STRENGTHS
from faceshell.avatar.result import Protection
from faceshell.face.head import HELD_OUT
from faceshell.media import Array, PathLike
from faceshell.report import Cell, Summary, Table, Tone, save_report
from faceshell.splats.formats import WRITTEN

TONES: dict[str, Tone] = {
    "decoy": "good",
    "changed": "partial",
    "gets through": "bad",
    "decoy already": "muted",
    "left alone": "muted",
    NO_ANSWER: "muted",
}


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
        face, rest = (
            f" (promised: {each:g})" * protection.options.settings.promised for each in (least, least - REST_ALLOWANCE)
        )
        role = "The judges took no part in training or in choosing the step"
        if protection.chosen_by:
            role = f"{models.title(protection.chosen_by)} chose it, so its answers flatter the result"
        identity = protection.identity
        paragraphs = [
            f"Still gets through: {'; '.join(leaks)}."
            if leaks
            else "No attribute with a decoy got through in these judges' answers.",
            f"Face PSNR {metrics['face_psnr']:.1f} dB{face}; hair, neck and clothes "
            f"{metrics['rest_psnr']:.1f} dB{rest};"
            f" LPIPS (VGG16) {metrics['lpips']:.3f}.",
            f"Identity {metrics['identity']:.2f} by {identity.name}, where 1 is the same picture."
            if isinstance(identity, Identity)
            else f"Identity was not measured: {identity}",
            f"This is step {protection.step}, on the held-out view. {role}; "
            "other models, and other views, may give other answers.",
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
        if refused := sum(each.outcome(name) == NO_ANSWER for each in self.answers.values() for name in ATTRIBUTES):
            paragraphs.insert(1, f"Questions that went unanswered are not counted either way: {refused} in all.")
        if isinstance(protection.decoy, str):
            paragraphs.append(f"Text stood in for the decoy image. {protection.decoy}")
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
            "encoders": list(protection.encoders),
            "chosen_by": protection.chosen_by,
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
        decoy = self.protection.decoy
        made = {"Pose map": decoy.pose, "Decoy image": decoy.image} if isinstance(decoy, Decoy) else {}
        return [each for each in (self.comparison.pictures, posed, made) if each]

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
