"""How good a changed sound is, and how far a changed video's mouth is from the clean one's."""

import warnings
from typing import NamedTuple

import numpy as np
import pesq
import pystoi
import torch
from skimage.metrics import structural_similarity
from torch import Tensor

from faceshell.media import Array
from faceshell.media.images import to_bytes
from faceshell.media.sound import RATE
from faceshell.talking.head import Head
from faceshell.talking.mouth import INNER_LIPS, mouth_box

COMPARED_FRAMES = 24
BEST_DECIBELS = 100.0  # stands for no error at all


class Quality(NamedTuple):
    """NaN where there is too little speech to judge."""

    pesq: float  # wide-band
    stoi: float
    snr: float  # dB

    def falls_short(self, least_pesq: float, least_stoi: float) -> bool:
        return self.pesq < least_pesq or self.stoi < least_stoi


def quality(clean: Array, changed: Array) -> Quality:
    """The worst of each measure over sounds [count, samples] at 16 kHz."""
    rows = [[np.nan] * 3]
    for before, after in zip(clean, changed, strict=True):
        with warnings.catch_warnings(action="ignore"):
            heard = pesq.pesq(RATE, before, after, "wb", on_error=pesq.PesqError.RETURN_VALUES)
            understood = pystoi.stoi(before, after, RATE)  # 1e-5 if there is too little
        snr = _decibels(np.mean(before**2), np.mean((after - before) ** 2))
        rows.append([heard if heard > 0 else np.nan, np.nan if understood == 1e-5 else understood, snr])
    return Quality(*np.fmin.reduce(rows).tolist())


def mouth_differences(head: Head, clean: Tensor, changed: Tensor, other: Head | None = None) -> dict[str, float]:
    """M-LMD in pixels, M-SSIM and M-PSNR between frames for two series of mouth shapes [T, 4].

    The changed series drives the `other` head, if there is one.
    """
    takes = [(head, clean), (other or head, changed)]
    before, after = (
        each.face.landmarks(shapes, each.shots[each.shot_numbers(0, len(clean))]) for each, shapes in takes
    )
    similarities, errors = [], []
    for frame in np.unique(np.linspace(0, len(clean) - 1, COMPARED_FRAMES).astype(int)).tolist():
        box = mouth_box(before[frame].numpy())
        pair = [to_bytes(each.render(shapes[frame : frame + 1], frame)[0].numpy()[box]) for each, shapes in takes]
        similarities.append(structural_similarity(*pair, channel_axis=2))
        errors.append(np.mean((pair[0] - pair[1].astype(float)) ** 2))
    return {
        "m_lmd": float(torch.linalg.norm(before - after, dim=2)[:, INNER_LIPS].mean()),
        "m_ssim": float(np.mean(similarities)),
        "m_psnr": _decibels(255**2, np.mean(errors)),
    }


def _decibels(signal: float | np.floating, error: float | np.floating) -> float:
    return min(float(10 * np.log10((signal + 1e-30) / (error + 1e-30))), BEST_DECIBELS)
