"""The avatar tab: choosing a head and its decoys, and watching it train."""

import html
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr

from faceshell import models
from faceshell.avatar.recipe import JUDGES, RECIPES, STRENGTHS
from faceshell.face.placement import AXES
from faceshell.ui.attribute_table import AttributeTable, labels_of
from faceshell.ui.avatar_result import ResultPanel
from faceshell.ui.decoy_panel import DecoyPanel
from faceshell.ui.host import Host
from faceshell.ui.live import UPLOAD_HEIGHT, Updates, failure_html, merged, status_html, views_html
from faceshell.ui.tab import JobTab
from faceshell.worker.messages import Visit

RECIPE = RECIPES["default"]
CURVES = {  # by metric: title, what it means, and the range of its axis
    "injection": (
        "Injection rate",
        f"Decoys read by the training encoder ({models.SIGLIP.title}), not by a judge.",
        [0, 1],
    ),
    "identity": ("Identity", "Face recognition, before against after. 1 is unchanged.", [0.6, 1]),
    "lpips": ("LPIPS", "Perceptual distance at half size. 0 is unchanged.", [0, None]),
}


class AvatarTab(JobTab):
    kind = "avatar"
    saved_status = status_html("A saved run", "Its result is below. Choose a file or an example to run your own.", 1)
    waiting_status = status_html("Choose an avatar", "Drop in a file, or pick an example.")

    def __init__(self, host: Host, examples: Mapping[Path, str]):
        super().__init__(host)
        self.blank = views_html(dict.fromkeys(self.saved["views"]))
        with gr.Row(equal_height=False):
            with gr.Column(scale=2, min_width=300):
                self._lay_out_input(examples)
                self._lay_out_settings()
            with gr.Column(scale=3, min_width=300):
                self._lay_out_live()
        self.result = ResultPanel(self)
        self._connect_all()

    def opening(self) -> Updates:
        return super().opening() | self.result.as_saved()

    def cleared(self) -> Updates:
        return self.result.hidden() | self._curves({})

    def _lay_out_input(self, examples: Mapping[Path, str]) -> None:
        gr.Markdown("## 1 · Your avatar")
        self.file = gr.File(label="A splat of a head, a LAM zip or a photo", height=UPLOAD_HEIGHT, elem_id="input")
        self._lay_out_examples(examples)
        with gr.Accordion("Face not found? Place it by hand", open=False):
            with gr.Row():
                axis = partial(gr.Dropdown, [("Find it", ""), *AXES], value="", filterable=False, min_width=160)
                text = partial(gr.Textbox, max_length=100, min_width=160)
                self.placement = [
                    axis(label="Up axis"),
                    axis(label="The face looks along"),
                    text(label="Middle of the head", placeholder="x, y, z"),
                    text(label="Forehead to chin", placeholder="in the file's units"),
                ]
            self.again = gr.Button("Look again", size="sm")
        gr.Markdown("## 2 · Decoys")
        self.table = AttributeTable()

    def _lay_out_settings(self) -> None:
        self.decoy_panel, most = DecoyPanel(self), self.host.limits.training_seconds
        promises = ", ".join(f"{name} {least:g} dB" for name, least in STRENGTHS.items())
        strength = gr.Radio(
            [(name.capitalize(), name) for name in STRENGTHS],
            value="balanced",
            label="Strength",
            info=f"Stronger misleads more, and shows more. Least face PSNR: {promises}.",
        )
        with gr.Accordion("Advanced settings", open=False):
            method = gr.Radio(
                [("Recolour the head", "recolor"), ("Add a shell", "shell")],
                value=RECIPE.method,
                label="Method",
                info="A shell leaves the head's own Gaussians as they are, but protects less, and cannot be animated.",
            )
            seconds = gr.Slider(5, most, min(RECIPE.seconds, most), step=5, label="Seconds of training")
            seed = gr.Number(0, label="Seed", precision=0, minimum=0)
            clamp = gr.Checkbox(
                label="Add a shell, and fade it to near-transparency",
                info="As in the paper. Such a shell is easy to strip.",
            )
        self.settings = [strength, method, seconds, seed, clamp]

    def _lay_out_live(self) -> None:
        self._lay_out_buttons()
        if (judges := self.host.worker.settings.judging.judges) != JUDGES:
            from faceshell.avatar.judges.endpoint import Endpoint, is_endpoint  # which brings torch

            for name in filter(is_endpoint, judges):
                gr.HTML(f"<b>{html.escape(Endpoint(name).notice)}</b>", elem_classes="notice")
        with gr.Column(elem_classes="card"):
            self.status = gr.HTML(self.waiting_status, elem_id="status")
            self.views = gr.HTML(self.blank, elem_id="views")
        self._lay_out_curves(CURVES, "curves")
        gr.Markdown(
            "All three curves are measured on the held-out view, which is never trained on.", elem_classes="hint"
        )

    def _connect_all(self) -> None:
        table, decoys, result = self.table, self.decoy_panel, self.result
        shows = {
            "views": lambda images: {self.views: views_html(images)},
            "identity": lambda note: {self.notes["identity"]: html.escape(note)},
            "generated": decoys.show,
        }
        self._connect(
            [self.again, *self.settings, *table.cells, *decoys.controls, *result.controls],
            [self.views, self.notes["identity"], *decoys.outputs, *result.outputs],
            shows | table.shows | result.shows,
        )
        self.on(self.file.change, self._load, self.file, decoys.files, trigger_mode="always_last")
        self.on(self.again.click, self._load, self.file, decoys.files, *self.placement)
        self.on(decoys.files.change, self._suggest, decoys.files, *table.guesses.values())
        self._on_start(self._protect, decoys.generated, decoys.files, *self.settings, *table.cells)
        decoys.connect(table.cells)
        result.connect()

    def _load(
        self, request: gr.Request, _: Visit | None, file: str | None, pictures: list[str] | None, *placement: str
    ) -> Iterator[Updates]:
        try:
            visit, updates = self._begin(request, file, **_told(*placement))
        except ValueError:
            yield {self.status: failure_html(ValueError("The face's height is not a number; write it as 0.18."))}
            return
        emptied = {cell: gr.update(value=None, interactive=False) for cell in self.table.cells}
        yield merged(updates, self.decoy_panel.show(None), emptied, {self.views: self.blank})
        if visit:
            yield from self.job(request, visit, "load", list(map(str, pictures or ())), quick=True)

    def _suggest(
        self, request: gr.Request, visit: Visit | None, pictures: list[str] | None, *guesses: str
    ) -> Iterator[Updates]:
        if visit is None or None in guesses:
            yield gr.skip()
            return
        given = labels_of(guesses)[0], list(map(str, pictures or ()))
        yield from self.job(request, visit, "suggest", *given, quick=True, status=self.decoy_panel.status)

    def _protect(
        self, request: gr.Request, visit: Visit | None, generated: str | None, pictures: list[str] | None, *values: Any
    ) -> Iterator[Updates]:
        strength, method, seconds, seed, clamp, *cells = values
        images = [generated] if generated else list(map(str, pictures or ()))
        choices = dict(zip(("guesses", "decoys"), labels_of(cells), strict=True)) | {
            "decoy_images": images,
            "strength": strength,
            "method": "shell" if clamp else method,
            "recipe": replace(RECIPE, opacity_clamp=clamp),
            "seconds": seconds,
            "seed": seed or 0,
        }
        yield self.cleared()
        yield from self.job(request, visit, "protect", choices, files=images)


def _told(up: str = "", front: str = "", centre: str = "", height: str = "") -> dict[str, Any]:
    told = {"up": up, "front": front, "centre": centre, "face_height": height and float(height)}
    return {name: value for name, value in told.items() if value not in ("", None)}
