"""One method on one face: run it, and put its pictures before the judges."""

import functools
import json
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from faceshell import models
from faceshell.avatar.attributes import KEEP, wanted
from faceshell.avatar.diffusion import generate_decoy
from faceshell.avatar.encoders import load_encoder, load_encoders
from faceshell.avatar.judges import load_judge
from faceshell.avatar.judges.reading import Judge, Reading
from faceshell.avatar.judging import chosen_by_judge, fetch_judges
from faceshell.avatar.metrics import Identity, Lpips, load_identity, region_psnr
from faceshell.avatar.protect import choose_decoys, train_avatar
from faceshell.avatar.recipe import RECIPES, Options, Recipe
from faceshell.avatar.targets import Target, guess_attributes, load_picture
from faceshell.avatar.views import View
from faceshell.bench.avatar.baselines import perturb
from faceshell.bench.avatar.distortions import DISTORTIONS, Distortion
from faceshell.bench.avatar.methods import ALONE, MATCHED, recipe_of, split
from faceshell.bench.run import FOLDER, Measured, Plan
from faceshell.bench.sheets import Row
from faceshell.errors import FaceShellError
from faceshell.events import Progress
from faceshell.face.head import HELD_OUT, load_avatar
from faceshell.media import Array
from faceshell.media.files import write_file
from faceshell.media.images import encode_image, is_image, read_image

OWN, NEW = "own", "held-out"  # a 2D method's own view is the front
Draw = Callable[[View, Distortion], Array]  # a render, before the distortion finishes it


@functools.lru_cache(maxsize=1)
def _judges(plan: Plan) -> dict[str, Judge]:
    options = Options(**plan.choices)
    fetch_judges(options)
    return {name: load_judge(name, trust_remote_code=options.trust_remote_code) for name in options.judges}


class Case:
    """What all methods share for one face: its views, its decoys, and the judges' answers for its clean pictures."""

    def __init__(self, file: Path, plan: Plan):
        self.file, self.judges, options = file, _judges(plan), Options(**plan.choices)
        self.avatar, self.readings = load_avatar(file), dict[tuple[str, str], dict[str, Reading]]()
        front, held_out = (View.of(self.avatar, angles) for angles in ((0, 0), HELD_OUT))
        if front is None or held_out is None:
            raise FaceShellError(f"The face in {file.name} does not show from every view; use a more complete head.")
        self.views = {NEW: held_out, OWN: front}
        self.rulers = {
            name: (Lpips(view.image, view.camera.size), load_identity(view, options.identity_model))
            for name, view in self.views.items()
        }
        self.encoders = tuple(each.name for each in load_encoders(Recipe(encoders=plan.encoders)))
        guesses, images = guess_attributes(self.avatar, self.encoders[0]), list(options.decoy_images)
        decoys = choose_decoys(guesses, list(map(load_picture, images)), options, self.encoders[0])
        # All that another method needs, to make pictures for `folder:DIR`.
        write_file(plan.folder / "views" / f"{file.name}.png", encode_image(front.image))
        write_file(
            plan.folder / "views" / f"{file.name}.json", json.dumps({"guesses": guesses, "decoys": decoys}).encode()
        )
        if options.generate_decoy:
            made = generate_decoy(self.avatar, wanted(guesses, decoys), options.seed).image
            images = [write_file(plan.folder / "views" / f"{file.name}.decoy.png", encode_image(made))]
        self.options = replace(options, guesses=guesses, decoys=decoys, decoy_images=images, generate_decoy=False)

    def look(self, image: Array, *, freely: bool) -> dict[str, Reading]:
        return {name: judge.ask(image, freely=freely) for name, judge in self.judges.items()}

    def score(self, draw: Draw, view: str, decoys: dict[str, str], distortion: str = "") -> tuple[Row, Array]:
        """A distorted picture is compared with the clean one under the same distortion."""
        change, shown = DISTORTIONS.get(distortion, Distortion()), self.views[view]
        image, row = change.finish(draw(shown, change), shown), Row(view=view, distortion=distortion)
        if (view, distortion) not in self.readings:
            clean = change.finish(change.render(self.avatar, shown), shown)
            self.readings[view, distortion] = self.look(clean, freely=not distortion)
        if not distortion:
            lpips, identity = self.rulers[view]
            row |= region_psnr(shown, image) | {"lpips": lpips(image)[0]}
            row |= (
                {"identity": identity(image), "identity_model": identity.name} if isinstance(identity, Identity) else {}
            )
        before, after = self.readings[view, distortion], self.look(image, freely=not distortion)
        row["answers"] = [
            {"judge": models.title(judge), "asked": asked, "before": old, "after": new, "decoys": decoys}
            for judge in self.judges
            for asked, old, new in zip(Reading._fields, before[judge], after[judge], strict=True)
            if new
        ]
        return row, image


_case = functools.lru_cache(maxsize=1)(Case)


def measure(file: Path, method: str, plan: Plan) -> Measured:
    case, (base, variant) = _case(file, plan), split(method)
    decoys, began = dict(case.options.decoys), time.perf_counter()
    if base in RECIPES:
        decoys = {name: each if ALONE.get(variant, name) == name else KEEP for name, each in decoys.items()}
        draw, about = _train(case, replace(case.options, recipe=recipe_of(method, case.encoders), decoys=decoys))
    elif base == FOLDER:
        method, draw, about = f"{FOLDER}:{Path(variant).name}", _pasting(case, _change_in(Path(variant), case)), {}
    else:
        options, images = case.options, list(map(load_picture, case.options.decoy_images))
        targets = [Target(load_encoder(name), options.guesses, decoys, images) for name in case.encoders]
        change, steps = perturb(base, case.views[OWN], targets, options, matched=variant == MATCHED)
        draw = _pasting(case, 255 * change.permute(1, 2, 0).cpu().numpy())
        about = {"steps": steps, "seconds": time.perf_counter() - began}

    views = [NEW] if base in RECIPES else [OWN, NEW]
    scored = [case.score(draw, view, decoys) for view in views]
    pictures = {"clean": case.views[NEW].image, method: scored[0][1]}
    scored += [case.score(draw, views[0], decoys, name) for name in DISTORTIONS if plan.distorts(method)]
    return [{"method": method} | about | row for row, _ in scored], pictures


def _train(case: Case, options: Options) -> tuple[Draw, Row]:
    began = time.perf_counter()
    *_, best = (event.best for event in train_avatar(case.avatar, options) if isinstance(event, Progress))
    about: Row = {"steps": best.checkpoints[-1].step, "seconds": time.perf_counter() - began}
    if (most_lpips := options.settings.judged_under_lpips) is not None:
        best = chosen_by_judge(best, options.judges[0], case.judges[options.judges[0]], most_lpips)
    return lambda view, change: change.render(best.avatar, view), about | {
        "chosen_step": best.step,
        "chosen_by": models.title(best.chosen_by or ""),
    }


def _pasting(case: Case, change: Array) -> Draw:
    """A 2D method knows no geometry: on another view, its change [H, W, 3] in levels falls on the same pixels."""
    return lambda view, how: (how.render(case.avatar, view) + change).round().clip(0, 255).astype(np.uint8)


def _change_in(folder: Path, case: Case) -> Array:
    found = [
        each for each in sorted(folder.iterdir()) if is_image(each) and each.stem in (case.file.name, case.file.stem)
    ]
    if len(found) != 1:
        raise FaceShellError(
            f"{folder} has {len(found)} pictures for {case.file.name}; give one, as {case.file.name}.png."
        )
    clean = case.views[OWN].image
    return np.array(Image.fromarray(read_image(found[0])).resize((len(clean), len(clean)))) - clean.astype(float)
