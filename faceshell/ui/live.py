"""What is shown while a protection trains: its status, its views and its curves."""

import base64
from collections.abc import Mapping
from html import escape, unescape
from typing import Any

import gradio as gr
import pandas as pd

from faceshell.media import Array
from faceshell.media.images import encode_image

Updates = dict[Any, Any]
QUIET: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private"}  # for an event listener


def status_html(title: str, detail: str = "", fraction: float | None = 0.0) -> str:
    """A line of status over a bar. With no `fraction`, the bar shows only that work is going on."""
    amount = "" if fraction is None else f' aria-valuenow="{100 * fraction:.0f}"'
    fill = 'class="busy"' if fraction is None else f'style="width: {fraction:.1%}"'
    return (
        f'<div class="status" role="status"><b>{escape(title)}</b><span>{escape(detail)}</span></div>'
        f'<div class="meter" role="progressbar" aria-label="Progress"{amount}><div {fill}></div></div>'
    )


def failure_html(error: gr.Error) -> str:
    return f'<div class="failed">{status_html("That did not work", unescape(error.message))}</div>'


def views_html(images: Mapping[str, Array | None]) -> str:
    """Pictures go inline, so that they change without flicker and leave no files behind."""
    figures = []
    for caption, image in images.items():
        if image is None:
            picture = '<div class="blank"></div>'
        else:
            data = base64.b64encode(encode_image(image, "JPEG", quality=92, subsampling=0)).decode()
            picture = f'<img alt="{escape(caption)}" src="data:image/jpeg;base64,{data}">'
        figures.append(f"<figure>{picture}<figcaption>{escape(caption)}</figcaption></figure>")
    return f'<div class="views">{"".join(figures)}</div>'


def curve_plot(title: str, note: str, limits: Any, height: int = 170) -> tuple[gr.LinePlot, gr.HTML]:
    """Lay out an empty curve over a note."""
    with gr.Column(min_width=190, elem_classes="curve"):
        looks = {"label": title, "y_title": " ", "y_lim": limits, "height": height, "min_width": 0, "buttons": []}
        return gr.LinePlot(curve({}, ""), "step", "value", **looks), gr.HTML(note, elem_classes="hint")


def curve(history: Mapping[int, Mapping[str, float]], metric: str) -> pd.DataFrame:
    """One metric by step, from the steps that measured it."""
    points = [(step, round(metrics[metric], 4)) for step, metrics in history.items() if metric in metrics]
    return pd.DataFrame(points, columns=["step", "value"], dtype=float)
