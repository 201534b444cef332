"""Putting a protected avatar before the judges."""

import gc
from dataclasses import replace

from faceshell import models
from faceshell.avatar.answers import Answers
from faceshell.avatar.attributes import injection
from faceshell.avatar.comparison import Comparison
from faceshell.avatar.judges import load_judge, prepare_judges
from faceshell.avatar.judges.reading import Judge
from faceshell.avatar.metrics import Lpips, region_psnr
from faceshell.avatar.recipe import Options
from faceshell.avatar.result import Protection
from faceshell.avatar.verdict import Posed, Verdict
from faceshell.avatar.views import View
from faceshell.face.expressions import UNSEEN, playable
from faceshell.face.head import HELD_OUT


def judge_avatar(protection: Protection, comparison: Comparison | None = None) -> Verdict:
    """Ask each judge about the held-out view, before and after, and about a rig's unseen expressions."""
    comparison, pairs, expressions = comparison or Comparison(protection), [], {}
    for title, expression in playable(UNSEEN, protection.exported.rig).items():
        if view := View.of(protection.clean, HELD_OUT, expression):
            image = view.draw(protection.exported)
            expressions[title] = Posed(image, region_psnr(view, image)["face_psnr"], {})
            pairs.append((view.image, image, expressions[title].answers))
    verdict = Verdict(protection, comparison, {}, expressions)
    for name in protection.options.judges:
        judge = load_judge(name, trust_remote_code=protection.options.trust_remote_code)
        for before, after, answers in [(comparison.before, comparison.after, verdict.answers), *pairs]:
            answers[name] = Answers(judge.read(before), judge.read(after), protection.decoys)
        del judge
        gc.collect()  # one judge in memory at a time
    return verdict


def chosen_by_judge(protection: Protection, name: str, judge: Judge, most_lpips: float) -> Protection:
    """The paper's choice: the iteration that misleads a judge most under a limit on LPIPS, or else the faintest."""
    view, scores = protection.held_out, {}
    lpips, before = Lpips(view.image, view.camera.size), judge.read(view.image)
    for index in range(1, len(protection.checkpoints)):
        image = protection.at(index).held_out_image()
        distance = lpips(image)[0]
        turned = injection(before, judge.read(image), protection.decoys)[0] if distance < most_lpips else -1
        scores[index] = (turned, -distance)
    return replace(protection.at(max(scores, key=scores.__getitem__, default=0)), chosen_by=name)


def fetch_judges(options: Options) -> None:
    """Download what the verdict needs, so that a failure comes before training and not after it."""
    prepare_judges(options.judges, trust_remote_code=options.trust_remote_code)
    models.fetch(models.VGG.name)
