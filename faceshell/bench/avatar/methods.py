"""The methods that the benchmark can name: recipes, their ablations, 2D baselines, and folders of pictures."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from faceshell.avatar.attributes import ATTRIBUTES
from faceshell.avatar.recipe import RECIPES, Options, Recipe
from faceshell.bench.avatar.baselines import BASELINES
from faceshell.bench.run import FOLDER, Plan
from faceshell.errors import FaceShellError, check_choice

MATCHED = "matched"
SAVED_ITERATIONS = 4  # for every recipe, since the paper's has a judge look at each
ABLATIONS: dict[str, dict[str, Any]] = {
    "no-augmentation": {
        "crop": (1, 1),
        "stretch": 0,
        "grey_backgrounds": 0,
        "mirror": 0,
        "jitter": 0,
        "noise": 0,
        "compressed": 0,
    },
    "no-chroma": {"chroma_weight": 0},
    "no-landmarks": {"landmark_weight": 0},
    "3d-landmarks": {"landmarks_3d": True},
    "no-clamp": {"opacity_clamp": False},
    "clamp": {"opacity_clamp": True},
    "one-view": {"views": ((0, 0),), "wide_views": ()},
    "one-encoder": {},
    "one-attribute": {},
    "25k": {"method": "shell", "shell_size": 25_000},
    "50k": {"method": "shell", "shell_size": 50_000},
    "75k": {"method": "shell", "shell_size": 75_000},
    MATCHED: {"promised": True},
}
ALONE = {"one-attribute": "gender"} | {f"only-{name}": name for name in ATTRIBUTES}
GROUPS = {
    "baselines": ["paper", *BASELINES],
    "ablations": [f"paper:{name}" for name in ABLATIONS if name not in ("clamp", "50k", MATCHED)],
}


def split(method: str) -> tuple[str, str]:
    """What is run, and how it is varied. An ablation alone is the paper's."""
    base, _, variant = method.partition(":")
    return ("paper", base) if base in ABLATIONS | ALONE and not variant else (base, variant)


def checked(plan: Plan) -> Plan:
    """With groups spelt out. A wrong name is refused before any work."""
    Options(**plan.choices)
    methods = list(dict.fromkeys(each for name in plan.methods for each in GROUPS.get(name, [name])))
    for base, variant in map(split, methods):
        check_choice("method", base, [*RECIPES, *BASELINES, *GROUPS, FOLDER])
        if base == FOLDER and not (variant and Path(variant).is_dir()):
            raise FaceShellError(f"There is no folder at {variant!r}; write folder:DIR.")
        if base == FOLDER and Path(variant).resolve() == (plan.folder / "views").resolve():
            raise FaceShellError(f"{variant} is where the clean views are written; put the pictures elsewhere.")
        if base != FOLDER and variant:
            check_choice("variant", variant, [*ABLATIONS | ALONE] if base in RECIPES else [MATCHED])
    for name in plan.distort or ():
        check_choice("method to distort", name, [*methods, "none"])
    return replace(plan, methods=methods)


def recipe_of(method: str, encoders: tuple[str, ...]) -> Recipe:
    base, variant = split(method)
    shared: dict[str, Any] = {"iterations": SAVED_ITERATIONS, "wants_picture": False}
    chosen = encoders[:1] if variant == "one-encoder" else encoders
    return replace(RECIPES[base], encoders=chosen, **shared | ABLATIONS.get(variant, {}))
