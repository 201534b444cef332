"""The avatar tab's orders."""

import functools
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from faceshell.avatar.attributes import check_labels, wanted
from faceshell.avatar.comparison import AMPLIFICATION, Comparison
from faceshell.avatar.diffusion import generate_decoy
from faceshell.avatar.job import check_kind
from faceshell.avatar.judging import fetch_judges, judge_avatar
from faceshell.avatar.metrics import Identity
from faceshell.avatar.protect import train_avatar
from faceshell.avatar.recipe import MAX_DECOY_IMAGES, RECIPES, Options, Recipe
from faceshell.avatar.result import Protection
from faceshell.avatar.targets import guess_attributes, load_picture, suggest_decoys
from faceshell.avatar.verdict import Verdict
from faceshell.avatar.views import view_title
from faceshell.data import EXAMPLES
from faceshell.errors import FaceShellError, check_choice
from faceshell.events import Progress
from faceshell.face.head import HELD_OUT, Avatar, load_avatar
from faceshell.media.files import write_file
from faceshell.splats.formats import WRITTEN
from faceshell.splats.packed import encode_splat
from faceshell.worker.desk import BaseDesk, held, previews
from faceshell.worker.job import Job
from faceshell.worker.messages import News, Status
from faceshell.worker.viewer import posed_for_viewer


def warm_up() -> Iterator[object]:
    yield (avatar := load_avatar(min(EXAMPLES.glob("*.ply"))))
    yield from train_avatar(avatar, Options(steps=1, recipe=Recipe(views=((0, 0),), wide_views=())))


class Desk(BaseDesk):
    shown: Comparison | None = None  # of the iteration and format on show
    best_step = 0  # that training chose
    verdicts: dict[tuple[int, str], Verdict]  # by iteration and format

    @functools.cached_property
    def avatar(self) -> Avatar:
        avatar, most = load_avatar(self.source, **self.visit.placement), self.settings.limits.gaussians
        if len(avatar.gaussians) > most:
            raise FaceShellError(f"{self.source.name} is over this server's limit of {most:,} Gaussians; crop it.")
        return avatar

    def load(self, job: Job, pictures: Sequence[str] = ()) -> None:
        job.status("Finding the face")
        angles = (*RECIPES["default"].views, HELD_OUT)
        views = previews({view_title((a, e)): self.avatar.render(azimuth=a, elevation=e) for a, e in angles})
        job.tell(views=views, status=Status("Reading the attributes"))
        job.tell(guesses=(guesses := guess_attributes(self.avatar)))
        self.suggest(job, guesses, pictures)
        job.tell(ready=True, status=Status("Ready", "Check the decoys, then press Start.", 0))

    def suggest(self, job: Job, guesses: Mapping[str, str], pictures: Sequence[str]) -> None:
        job.tell(decoys=suggest_decoys(guesses, list(map(load_picture, pictures[:MAX_DECOY_IMAGES]))))

    def generate(self, job: Job, guesses: Mapping[str, str], decoys: Mapping[str, str]) -> None:
        if self.settings.limits.hosted:
            raise FaceShellError("This server does not generate images; give one of your own.")
        job.status("Generating")
        labels = check_labels(wanted(guesses, decoys), allow_keep=False)
        pose, image = generate_decoy(self.avatar, labels, secrets.randbits(32))
        job.tell(generated=[self._picture("pose", pose), self._picture("decoy", image)])

    def protect(self, job: Job, choices: Mapping[str, Any], kind: str | None = None, pictures: bool = True) -> None:
        """`choices` are fields of Options. A run that is stopped frees the processor, so its verdict waits."""
        options, most = replace(self.settings.judging, **choices), self.settings.limits.training_seconds
        if (options.seconds or options.settings.seconds) > most:
            raise FaceShellError(f"This server trains for at most {most:g} s; ask for less.")
        job.status("Finding the face")
        kind = kind or (".zip" if self.avatar.rig and options.method != "shell" else ".ply")
        check_choice("format", kind, WRITTEN)
        check_kind(self.avatar, kind, options)
        job.status("Loading the models")
        fetch_judges(options)
        self.shown = None
        best, ending = self._train(job, train_avatar(self.avatar, options, lambda: job.stopping), _describe)
        self.best_step, self.verdicts = best.step, {}
        self._show(job, best.meant_for(kind), new=True, pictures=pictures)
        if not job.stopping:
            self.judge(job, pictures)
        job.tell(status=ending)

    def step_to(self, job: Job, index: int) -> None:
        shown = held(self.shown).protection
        self._change(job, shown.at(min(max(index, 0), len(shown.checkpoints) - 1)))

    def convert(self, job: Job, kind: str) -> None:
        self._change(job, held(self.shown).protection.meant_for(kind))

    def judge(self, job: Job, pictures: bool = True) -> None:
        shown = held(self.shown)
        job.status("Asking the judges")
        if pictures:
            job.tell(lpips_map=self._picture("lpips", shown.lpips_map))
        verdict = self.verdicts[shown.protection.chosen, shown.protection.kind] = judge_avatar(shown.protection, shown)
        job.tell(verdict=self._verdict(verdict))

    def _change(self, job: Job, protection: Protection) -> None:
        self._show(job, protection)
        job.tell(lpips_map=self._picture("lpips", held(self.shown).lpips_map))

    def _show(self, job: Job, protection: Protection, *, new: bool = False, pictures: bool = True) -> None:
        file = protection.avatar.save(self._output(protection.kind))
        self.shown = shown = Comparison(protection)
        verdict = self.verdicts.get((protection.chosen, protection.kind))
        about = {"step": protection.step, "best_step": self.best_step, "kind": protection.kind, "new": new}
        about |= {
            "index": protection.chosen,
            "count": len(protection.checkpoints),
            "rigged": bool(protection.clean.rig),
        }
        news: News = {"file": file, "iteration": about, "verdict": verdict and self._verdict(verdict)}
        if pictures:
            paths = {name: self._picture(name, getattr(shown, name)) for name in ("before", "after", "difference")}
            posed = encode_splat(posed_for_viewer(protection.exported))
            news |= {"pictures": paths | {"amplification": AMPLIFICATION}, "lpips_map": None}
            news["viewer"] = write_file(self._place("viewer") / "viewer.splat", posed)
        job.deliver(**news)


def _describe(event: Progress[Protection]) -> News:
    detail, identity = f"{event.describe()} · face PSNR {event.metrics['face_psnr']:.1f} dB", event.best.identity
    note = f"{identity.name}. 1 is unchanged." if isinstance(identity, Identity) else f"Not measured: {identity}"
    return {"status": Status("Training", detail, event.fraction), "identity": note}
