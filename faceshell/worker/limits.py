"""How much one visitor may ask of the app."""

import math
from dataclasses import dataclass, replace

from faceshell.media import MOST_MINUTES
from faceshell.splats.limits import MAX_BYTES, MAX_GAUSSIANS

KEPT_SECONDS = 55 * 60  # for which files and results outlast their job; the sweep comes within the hour


@dataclass(frozen=True)
class Limits:
    upload_bytes: int = MAX_BYTES
    gaussians: int = MAX_GAUSSIANS
    sound_seconds: float = 60 * MOST_MINUTES
    training_seconds: float = 600  # of an avatar
    job_seconds: float = math.inf
    stored_bytes: float = math.inf  # for all visitors together
    hosted: bool = False


LOCAL = Limits()
HOSTED = Limits(200 * 10**6, 1_000_000, 60, 120, 600, 10 * 10**9, hosted=True)
ZERO_GPU = replace(HOSTED, sound_seconds=30, training_seconds=40)
