"""Showing what a change does: spectrograms, and two faces side by side."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from faceshell.audio.masking import faintest, masking_threshold, power_of, stft
from faceshell.media import Array
from faceshell.media.sound import RATE
from faceshell.talking.head import Head
from faceshell.talking.talk import marked_frames

CAPTIONS = ("Original sound", "Protected sound")


def side_by_side(head: Head, clean: Tensor, protected: Tensor, captions: tuple[str, str] = CAPTIONS) -> Iterator[Array]:
    left, right = (
        marked_frames(head, each.numpy(), title) for each, title in zip((clean, protected), captions, strict=True)
    )
    return map(np.hstack, zip(left, right, strict=True))


def faces_picture(head: Head, clean: Tensor, protected: Tensor) -> Array:
    widest = int(clean[:, 0].argmax())
    return next(side_by_side(head, clean[widest:][:1], protected[widest:][:1]))


def spectrogram_picture(clean: Array, protected: Array) -> Array:
    """Of 16 kHz mono sounds: the masking threshold, the change, and the change over the threshold."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    sound, change = (power_of(stft(torch.tensor(each))).double().numpy() for each in (clean, protected - clean))
    zero = faintest(float(np.mean(clean**2)))
    mask, change = (10 * np.log10(each / zero + 1e-9) for each in (masking_threshold(sound, zero), change))
    panels = [
        ("Masking threshold: the most that the speech hides", mask, "magma", (-10, 65), "dB SPL"),
        ("The change", change, "magma", (-10, 65), "dB SPL"),
        ("The change against the threshold: blue is below it, red above", change - mask, "RdBu_r", (-20, 20), "dB"),
    ]
    figure = Figure((12, 6.4), 100, layout="constrained")
    for axes, (title, values, colors, (low, high), unit) in zip(figure.subplots(3, sharex=True), panels, strict=True):
        extent = (0, len(clean) / RATE, 0, RATE / 2000)
        shown = axes.imshow(values, colors, aspect="auto", vmin=low, vmax=high, origin="lower", extent=extent)
        axes.set_title(title, loc="left", fontsize=11)
        axes.set_ylabel("kHz")
        figure.colorbar(shown, label=unit, pad=0.01, aspect=10)
    axes.set_xlabel("seconds")
    (canvas := FigureCanvasAgg(figure)).draw()
    return np.array(canvas.buffer_rgba())[..., :3]
