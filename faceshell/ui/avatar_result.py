"""The avatar tab's result: the verdict, the comparisons, the saved iterations and the download."""

from collections.abc import Iterator
from typing import Any

import gradio as gr

from faceshell.avatar.recipe import Recipe
from faceshell.splats.formats import WRITTEN
from faceshell.ui.live import QUIET, Updates
from faceshell.ui.tab import JobTab
from faceshell.ui.verdict_card import VerdictCard
from faceshell.worker.messages import Visit

PANEL = 420  # pixels high
LPIPS = {True: "Spatial LPIPS: brighter is more visible", False: "Spatial LPIPS: it comes with the verdict"}


class ResultPanel:
    def __init__(self, tab: JobTab):
        self.tab, self.splat = tab, gr.State(None)
        with gr.Column(visible=False, elem_id="result") as self.box:
            with gr.Row(elem_classes="heading"):
                self.heading = gr.Markdown()
                looks = {"container": False, "filterable": False, "scale": 0, "min_width": 180}
                self.kind = gr.Dropdown(_kinds(rigged=True), label="Format", elem_id="format", **looks)
                self.download = gr.DownloadButton(variant="primary", elem_id="download", scale=0, min_width=300)
            self.card = VerdictCard(
                tab, "", "Ask the judges about this file", "The judges have not seen this iteration in this format."
            )
            most = Recipe.iterations + 1  # a run that is stopped has one more
            self.iteration = gr.Slider(0, most, step=1, label="Saved iteration", elem_id="iteration", buttons=[])
            panel = {"interactive": False, "height": PANEL, "min_width": 280}
            picture = panel | {"format": "png", "buttons": ["fullscreen"]}
            with gr.Row():
                self.slider = gr.ImageSlider(label="Before and after", max_height=PANEL, elem_id="compare", **picture)
                self.viewer = gr.Model3D(label="In 3D: drag, or press Q and E", elem_id="viewer", **panel)
            with gr.Row():
                self.difference = gr.Image(**picture)
                self.lpips_map = gr.Image(**picture)
        self.controls = [self.card.ask, self.iteration, self.kind]
        self.outputs = [self.box, self.heading, self.download, self.slider, self.splat, self.difference]
        self.outputs += [self.lpips_map, *self.card.outputs]
        self.shows = {
            "file": lambda file: {self.box: gr.update(visible=True), self.download: gr.update(value=str(file))},
            "iteration": self._iteration,
            "pictures": self._pictures,
            "lpips_map": lambda file: {self.lpips_map: gr.update(value=file, label=LPIPS[bool(file)])},
            "viewer": lambda file: {self.splat: str(file)},
            "verdict": self.card.show,
        }

    def connect(self) -> None:
        self.tab.on(self.iteration.input, self._step_to, self.iteration, trigger_mode="always_last")
        self.tab.on(self.kind.input, self._convert, self.kind, trigger_mode="always_last")
        self.card.connect()
        # The viewer stays blank for good if any other update reaches it while it loads, so it has an event to itself.
        self.splat.change(lambda file: file, self.splat, self.viewer, trigger_mode="always_last", **QUIET)

    def hidden(self) -> Updates:
        return {self.box: gr.update(visible=False), self.splat: None}

    def as_saved(self) -> Updates:
        """A saved run holds one iteration, in one format."""
        fixed = {each: gr.update(visible=False) for each in (self.iteration, self.kind)}
        return fixed | {self.heading: "## 4 · Result of the saved run"}

    def _step_to(self, request: gr.Request, visit: Visit | None, index: float | None) -> Iterator[Updates]:
        yield from self.tab.job(request, visit, "step_to", int(index or 0), quick=True, status=self.card.status)

    def _convert(self, request: gr.Request, visit: Visit | None, kind: str) -> Iterator[Updates]:
        yield from self.tab.job(request, visit, "convert", kind, quick=True, status=self.card.status)

    def _iteration(self, about: dict[str, Any]) -> Updates:
        step, kind, best = about["step"], about["kind"], about["best_step"]
        note = f"Showing step {step}; the training encoder rates step {best} best. The download follows this."
        updates = {
            self.download: gr.update(label=f"Download protected {WRITTEN[kind]} (step {step})"),
            self.iteration: gr.update(info=note),
        }
        if about["new"]:  # later, the controls may be ahead of the news
            updates[self.iteration] |= {"maximum": about["count"] - 1, "value": about["index"], "visible": True}
            updates[self.kind] = gr.update(choices=_kinds(about["rigged"]), value=kind, visible=True)
            updates[self.heading] = gr.update(value="## 4 · Result")
        return updates

    def _pictures(self, pictures: dict[str, Any]) -> Updates:
        label = f"Difference, amplified {pictures['amplification']} times"
        return {
            self.slider: (str(pictures["before"]), str(pictures["after"])),
            self.difference: gr.update(value=pictures["difference"], label=label),
        }


def _kinds(rigged: bool) -> list[tuple[str, str]]:
    return [(title, kind) for kind, title in WRITTEN.items() if rigged or kind != ".zip"]
