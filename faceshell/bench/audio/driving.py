"""Driving a head with protected sound: the verdict's figures, more channels, CDPAM, and the time of a step."""

import functools
import importlib.util
import runpy
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from faceshell.audio.channel import CHANNELS, CLEAN_UPS
from faceshell.audio.openings import mouth_shapes
from faceshell.audio.pieces import voices_of
from faceshell.audio.recipe import AS_WRITTEN, RECIPES, AudioOptions
from faceshell.audio.training import Trainer
from faceshell.audio.verdict import AudioVerdict
from faceshell.bench.sheets import Row
from faceshell.media import Array
from faceshell.media.sound import RATE, resample
from faceshell.talking.features import FRAME
from faceshell.talking.lips import projected_gap
from faceshell.talking.roster import JUDGES, SURROGATES

CDPAM_RATE = 22_050  # Hz
ATTACKED = {design.features for design in SURROGATES.values()}
FURTHER: dict[str, Callable[[Array], Array]] = {  # channels, beyond the verdict's
    "opus": lambda sound: CHANNELS["opus"](sound[:, None], RATE)[:, 0],
    "late": lambda sound: np.roll(sound, FRAME // 2),
}


def figures(verdict: AudioVerdict, seconds: float, *, timing: bool, cleaned: bool) -> Row:
    clean, written = verdict.clean.speech, verdict.takes[AS_WRITTEN].speech
    left, length = (
        {name: dict(each) for name, each in verdict.opening_left.items()},
        verdict.protection.clean.tracks[0].seconds,
    )

    def gaps(sound: Array) -> dict[str, Array]:
        shapes = mouth_shapes(verdict.drivers, sound)
        return {name: projected_gap(verdict.protection.head, each).numpy() for name, each in shapes.items()}

    for channel, through in (FURTHER | (CLEAN_UPS if cleaned else {"8khz": CLEAN_UPS["8khz"]})).items():
        # What a clean-up does to the clean sound is no credit to the protection.
        before = gaps(through(clean)) if channel in CLEAN_UPS else {}
        for name, after in gaps(through(written)).items():
            baseline = verdict.baselines[name]
            left[name][channel] = baseline._replace(gaps=before.get(name, baseline.gaps)).opening_left(after)
    row: Row = {"task": "driving", "sound_seconds": length, "steps": verdict.protection.steps or None}
    row["work_per_second"] = seconds / length
    for channel in next(iter(left.values())):
        for kind in ("seen", "unseen"):
            row[f"{kind}_{channel}"] = float(
                np.mean([left[name][channel] for name in left if (name in JUDGES) == (kind == "unseen")])
            )
    row["unseen_attacked"] = float(np.mean([left[name]["mp3"] for name in JUDGES if JUDGES[name].features in ATTACKED]))
    row["seen_worst"] = max(max(each["mp3"], each["aac"]) for name, each in left.items() if name not in JUDGES)
    row |= {name: left[name]["mp3"] for name in left}
    row |= {**verdict.quality._asdict(), "cdpam": cdpam(clean, written), **verdict.mouth, **_levels(clean, written)}
    return row | (_step_times(verdict) if timing else {})


@torch.no_grad()
def cdpam(clean: Array, changed: Array) -> float | None:
    """None without the `bench` extra."""
    if (model := _cdpam()) is None:
        return None
    sounds = (torch.tensor(np.round(32768 * resample(each, RATE, CDPAM_RATE))).float() for each in (clean, changed))
    codes = [torch.nn.functional.normalize(model.base_encoder(each[None, None])[1]) for each in sounds]
    return float(model.model_dist(*codes))


@functools.cache
def _cdpam() -> Any:
    """Its network alone, since the package imports libraries that it does not declare."""
    package = importlib.util.find_spec("cdpam")
    if package is None or package.origin is None:
        return None
    folder = Path(package.origin).parent
    network = runpy.run_path(str(folder / "models.py"))["FINnet"]
    sizes = {"encoder_layers": 16, "encoder_filters": 64, "input_size": 512, "ndim": [16, 6]}
    model = network(dev=torch.device("cpu"), classif_dp=0.05, classif_BN=0, classif_act="no", **sizes)
    # The file is the package's own, and too old a pickle for torch's restricted reader.
    stored = torch.load(folder / "CDPAM_trained/scratchJNDdefault_best_model.pth", "cpu", weights_only=False)
    model.load_state_dict(stored["state"])
    return model.eval()


def _levels(clean: Array, written: Array) -> dict[str, float]:
    """How far the level moved: of the whole, and of the quietest tenth of the frames."""
    before, after = (np.resize(each, (len(each) // FRAME, FRAME)).var(1) + 1e-12 for each in (clean, written))
    quiet = before <= np.quantile(before, 0.1)
    return {
        "loudness_db": float(10 * np.log10(after.sum() / before.sum())),
        "pause_db": float(10 * np.log10(after[quiet].sum() / before[quiet].sum())),
    }


def _step_times(verdict: AudioVerdict) -> dict[str, float]:
    """Milliseconds for a whole step by each route, with the head's driver alone, for each second of sound."""
    head, piece, times = verdict.protection.head, verdict.excerpt, {}
    voices = voices_of(piece.read()[:, :1])
    for name, rendered, repeats in (("fast_step_ms", False, 6), ("rendered_step_ms", True, 1)):
        recipe = replace(RECIPES["paper"], visits=(1, 1, 1), rendered=rendered)
        trainer = Trainer(voices, piece.track.rate, [head.driver], head, AudioOptions(recipe=recipe))
        state, began = trainer.start(np.random.default_rng(0)), time.perf_counter()
        for _ in range(repeats):
            trainer.step(state)
        times[name] = 1000 * (time.perf_counter() - began) / repeats / piece.seconds
    return times
