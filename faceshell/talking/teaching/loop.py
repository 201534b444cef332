"""The one loop that trains a driver, from nothing or onwards from what it knows."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from faceshell.talking.driver import Design, Driver
from faceshell.talking.features import Extractor
from faceshell.talking.mouth import SPREAD
from faceshell.talking.teaching.lessons import Lesson

SPAN, BATCH = 48, 16  # frames in an excerpt; excerpts in a step
EMPHASIS = (1.0, 0.3, 0.3, 0.3)  # on each shape


class Heard(NamedTuple):
    features: Tensor  # [frames, layers, channels], in half precision to save memory
    shapes: Tensor  # [frames, 4]

    @classmethod
    def joined(cls, parts: Iterable["Heard"]) -> "Heard":
        return cls(*(torch.cat(each) for each in zip(*parts, strict=True)))


@torch.no_grad()
def listen(extractor: Extractor, lessons: Iterable[Lesson]) -> Heard:
    return Heard.joined(
        Heard(extractor(torch.from_numpy(sound)).half(), torch.from_numpy(shapes)) for sound, shapes in lessons
    )


def teach_new(design: Design, heard: Heard, *, steps: int, seed: int = 0) -> Driver:
    sample = design.read(heard.features[:: -(-len(heard.features) // 4000)]).float()
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        driver = Driver(design, *sample.shape[1:])
    driver.mean, driver.deviation = sample.mean(0), sample.std(0) + 0.05 * sample.std(0).median() + 1e-4
    return teach(driver, heard, steps=steps, rate=3e-3, seed=seed)


def teach(driver: Driver, heard: Heard, *, steps: int, rate: float, seed: int = 0) -> Driver:
    """Train in place on random excerpts. Both the shapes and their changes from frame to frame count."""
    driver.train().requires_grad_()
    optimizer = torch.optim.AdamW(driver.parameters(), rate, betas=(0.9, 0.98), weight_decay=0.05, fused=True)
    weights, span = torch.tensor(EMPHASIS).sqrt() / torch.tensor(SPREAD), min(SPAN, len(heard.shapes))
    with torch.random.fork_rng(), torch.enable_grad():
        torch.manual_seed(seed)
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = rate * min((step + 1) / 20, 0.5 + 0.5 * np.cos(np.pi * step / steps))
            rows = torch.randint(len(heard.shapes) - span + 1, (BATCH, 1)) + torch.arange(span)
            wanted = heard.shapes[rows]
            errors = (driver(heard.features[rows].float()) - wanted.nan_to_num()) * weights * wanted.isfinite()
            optimizer.zero_grad()
            (errors.square().mean() + errors.diff(dim=1).square().mean()).backward()
            torch.nn.utils.clip_grad_norm_(driver.parameters(), 1.0)
            optimizer.step()
    return driver.eval().requires_grad_(False)
