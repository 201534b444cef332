"""What is shown while a protection trains: its status, its views and its curves."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import gradio as gr
import pandas as pd

Updates = dict[Any, Any]
QUIET: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private"}  # for an event listener
UPLOAD_HEIGHT = 170  # pixels; in less, the label covers the icon
FILM: dict[str, Any] = {"show_label": False, "interactive": False, "buttons": ["download"]}  # and none that shares it


def merged(*parts: Updates) -> Updates:
    """Where several change one component, each keeps its say."""
    updates: Updates = {}
    for component, update in (pair for part in parts for pair in part.items()):
        known = updates.get(component)
        updates[component] = known | update if isinstance(known, dict) and isinstance(update, dict) else update
    return updates


def status_html(title: str, detail: str = "", fraction: float | None = 0.0) -> str:
    """A line of status over a bar. With no `fraction`, the bar shows only that work is going on."""
    amount = "" if fraction is None else f' aria-valuenow="{100 * fraction:.0f}"'
    fill = 'class="busy"' if fraction is None else f'style="width: {fraction:.1%}"'
    return (
        f'<div class="status" role="status"><b>{escape(title)}</b><span>{escape(detail)}</span></div>'
        f'<div class="meter" role="progressbar" aria-label="Progress"{amount}><div {fill}></div></div>'
    )


def failure_html(error: Exception) -> str:
    return f'<div class="failed">{status_html("That did not work", str(error))}</div>'


def views_html(images: Mapping[str, str | None]) -> str:
    """From JPEGs in base 64, by caption."""
    figures = []
    for caption, data in images.items():
        picture = f'<img alt="{escape(caption)}" src="data:image/jpeg;base64,{data}">'
        picture = picture if data else '<div class="blank"></div>'
        figures.append(f"<figure>{picture}<figcaption>{escape(caption)}</figcaption></figure>")
    return f'<div class="views">{"".join(figures)}</div>'


def curve_plot(points: Sequence[Sequence[float]], title: str, note: str, limits: Any) -> tuple[gr.LinePlot, gr.HTML]:
    """Lay out a curve over a note. A plot that began empty would leave no room for its labels."""
    with gr.Column(min_width=190, elem_classes="curve"):
        looks = {"label": title, "y_title": " ", "y_lim": limits, "height": 170, "min_width": 0, "buttons": []}
        return gr.LinePlot(curve(points), "step", "value", **looks), gr.HTML(note, elem_classes="hint")


def curve(points: Sequence[Sequence[float]]) -> pd.DataFrame:
    return pd.DataFrame(points, columns=["step", "value"], dtype=float)
