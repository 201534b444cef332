"""What a written file does to drivers: those that it was optimised against, and those that it was not."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from faceshell.audio.metrics import Quality
from faceshell.audio.openings import Baseline
from faceshell.audio.pictures import faces_picture, spectrogram_picture
from faceshell.audio.pieces import Piece
from faceshell.audio.recipe import AS_WRITTEN, ROUTES
from faceshell.audio.result import AudioProtection, Written
from faceshell.media import Array, PathLike
from faceshell.media.sound import RATE, downmix, resample
from faceshell.report import Cell, Summary, Table, Tone, save_report
from faceshell.talking.driver import Driver
from faceshell.talking.roster import JUDGES

OUTCOMES: list[tuple[float, str, Tone]] = [
    (0.35, "shut", "good"),
    (0.75, "weakened", "partial"),
    (np.inf, "gets through", "bad"),
]
PLANTED = "A false cue against training follows the lips in {:.0%} of the frames. In our benchmark, on one speaker, {}."
FINDINGS = {
    "both": "it misled a new log-mel driver, but hardly one on Whisper; 8 kHz resampling or noise undid it",
    "training": "it misled a new log-mel driver, and weakened one that listens to Whisper",
}
NOT_PLANTED = "Nothing in it hinders training a generator; that takes the default recipe and a video of moving lips."


class Take(NamedTuple):
    """One version of the excerpt that is judged."""

    sound: Array  # [samples, channels]
    rate: int
    shapes: Mapping[str, Tensor] = {}  # by driver

    @property
    def speech(self) -> Array:  # mono at 16 kHz
        return downmix(resample(self.sound, self.rate, RATE))


@dataclass(frozen=True, eq=False)
class AudioVerdict:
    protection: AudioProtection
    written: Written
    drivers: Mapping[str, Driver]
    excerpt: Piece
    clean: Take
    takes: Mapping[str, Take]  # by channel
    baselines: Mapping[str, Baseline]  # by driver
    opening_left: Mapping[str, Mapping[str, float]]  # by driver, then channel
    quality: Quality  # of the worst piece
    mouth: Mapping[str, float]  # M-LMD, M-SSIM and M-PSNR of the head

    def average(self, *, seen: bool, channel: str = "mp3") -> float:
        values = [each[channel] for name, each in self.opening_left.items() if (name not in JUDGES) == seen]
        return float(np.nanmean(values)) if np.isfinite(values).any() else np.nan

    @property
    def lips_followed(self) -> float:
        """The share of the video's frames that carry the false cue against training."""
        lips = self.protection.lips
        return 0.0 if lips is None else float(np.isfinite(lips[:, 0]).mean())

    def _optimised_against(self, driver: str) -> bool:
        return driver not in JUDGES and self.protection.options.against != "training"

    def to_dict(self) -> dict[str, Any]:
        def known(values: Mapping[str, float]) -> dict[str, float | None]:
            return {name: None if np.isnan(value) else value for name, value in values.items()}

        options, rate = self.protection.options, self.excerpt.track.rate
        return {
            "strength": options.strength,
            "recipe": options.recipe if isinstance(options.recipe, str) else "custom",
            "against": options.against,
            "lips_followed": self.lips_followed,
            "seed": options.seed,
            "steps": self.protection.steps,
            "finished": self.protection.finished,
            "excerpt": [each / rate for each in self.excerpt.heard],
            "metrics": known({**self.quality._asdict(), **self.mouth}),
            "opening_left": {
                kind: known({channel: self.average(seen=kind == "seen", channel=channel) for channel in ROUTES})
                for kind in ("seen", "unseen")
            },
            "drivers": {
                name: {
                    "features": driver.design.features,
                    "seen": self._optimised_against(name),
                    "opening_left": known(self.opening_left[name]),
                }
                for name, driver in self.drivers.items()
            },
        }

    def summary(self) -> Summary:
        seen, unseen = (self.average(seen=each) for each in (True, False))
        headline = (
            f"Drivers that took no part still open the mouth {max(unseen, 0):.0%} as wide; "
            f"those optimised against, {max(seen, 0):.0%}."
        )
        rows = [
            [
                Cell(name),
                Cell(driver.title),
                Cell("yes" if self._optimised_against(name) else "no"),
                *(_cell(self.opening_left[name][channel]) for channel in ROUTES),
            ]
            for name, driver in sorted(self.drivers.items(), key=lambda pair: pair[0] not in JUDGES)
        ]
        start, stop = self.to_dict()["excerpt"]
        sound = ", ".join(
            f"{name} {'not measurable' if np.isnan(value) else format(value, form)}"
            for name, value, form in zip(
                ("PESQ", "STOI", "SNR in dB"), self.quality, (".2f", ".3f", ".1f"), strict=True
            )
        )
        whole, share = len(self.protection.changes) == 1, self.lips_followed
        paragraphs = [
            "Figures are the opening left: 1 is no effect, and 0 a shut mouth. The headline is after 64 kbit/s MP3. "
            "A forger's generator took no part either, so expect the first rows.",
            f"Sound, as written{'' if whole else ', at its worst'}: {sound}.",
            f"The head's mouth, protected against clean: M-LMD {self.mouth['m_lmd']:.1f} px, "
            f"M-SSIM {self.mouth['m_ssim']:.2f}, M-PSNR {self.mouth['m_psnr']:.1f} dB.",
            PLANTED.format(share, FINDINGS[self.protection.options.against]) if share else NOT_PLANTED,
            "These drivers are our own: the large public 3D generators were not run. The voice can still be cloned.",
        ]
        if not whole:
            paragraphs.insert(1, f"All of it is protected; the drivers heard {start:.0f} s to {stop:.0f} s of it.")
        if not self.protection.finished:
            paragraphs.insert(0, "Training was stopped early; a full run protects more.")
        if self.protection.options.against == "training":
            headline = f"This is protected against training alone: drivers still open the mouth {unseen:.0%} as wide."
        if np.isnan([seen, unseen]).any():
            headline = "The drivers hear no speech in this recording, so there is no mouth to shut."
        return Summary(
            headline, paragraphs, [Table(["Driver", "Listens to", "Optimised against", *ROUTES.values()], rows)]
        )

    @functools.cached_property
    def spectrograms(self) -> Array:
        return spectrogram_picture(self.clean.speech, self.takes[AS_WRITTEN].speech)

    def save_report(self, folder: PathLike) -> Path:
        """Write report.html and report.json into a folder, and return the page's path."""
        name = next(iter(self.drivers))
        faces = faces_picture(self.protection.head, self.clean.shapes[name], self.takes[AS_WRITTEN].shapes[name])
        galleries = [{"The head where it opens widest": faces}, {"The change beside the mask": self.spectrograms}]
        return save_report(folder, self.protection.clean.source, self.to_dict(), self.summary(), galleries)


def _cell(left: float) -> Cell:
    if np.isnan(left):
        return Cell("-", "no speech", "muted")
    return next(Cell(f"{left:.2f}", note, tone) for most, note, tone in OUTCOMES if left <= most)
