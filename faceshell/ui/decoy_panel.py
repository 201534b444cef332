"""Decoy images in the avatar tab: uploaded, or generated in the avatar's pose."""

from collections.abc import Iterator
from pathlib import Path

import gradio as gr

from faceshell import models
from faceshell.ui.attribute_table import labels_of
from faceshell.ui.live import UPLOAD_HEIGHT, Updates
from faceshell.ui.tab import JobTab
from faceshell.worker.messages import Visit

DOWNLOAD = sum(each.megabytes for each in (models.OPENPOSE, models.CONTROLNET, models.DIFFUSION)) / 1000  # GB
ABOUT = "Text decoys are used unless there is an image."
GENERATING = (
    "Generating one draws the decoys above in this head's pose; "
    f"it downloads about {DOWNLOAD:.0f} GB once, and takes minutes without a GPU."
)


class DecoyPanel:
    def __init__(self, tab: JobTab):
        self.tab, self.generated, offered = tab, gr.State(None), not tab.host.limits.hosted
        with gr.Accordion("Decoy images, in place of text", open=False, elem_id="decoy-images"):
            gr.Markdown(f"{ABOUT} {GENERATING * offered}", elem_classes="hint")
            self.status = gr.HTML(elem_id="decoy-note", elem_classes="aside")
            with gr.Row():
                self.generate = gr.Button("Generate an image", size="sm", visible=offered, min_width=120)
                self.discard = gr.Button("Use text instead", size="sm", visible=False, min_width=120)
            with gr.Row(visible=False) as self.box:
                picture = {"interactive": False, "format": "png", "buttons": [], "min_width": 120}
                self.pose = gr.Image(label="Pose map", **picture)
                self.image = gr.Image(label="Training will aim at this", **picture)
            self.files = gr.File(label="Your own", file_count="multiple", height=UPLOAD_HEIGHT, elem_id="pictures")
        self.controls = [self.generate, self.discard, self.files]
        self.outputs = [self.generated, self.status, self.box, self.pose, self.image]

    def connect(self, table: list[gr.Dropdown]) -> None:
        """`table` holds the guesses, then the decoys."""
        self.tab.on(self.generate.click, self._generate, *table)
        for event in (self.discard.click, self.files.upload):
            self.tab.on(event, lambda _: self.show(None))

    def show(self, pictures: list[Path] | None) -> Updates:
        pose, image = pictures or (None, None)
        return {
            self.generated: image and str(image),
            self.status: "",
            self.box: gr.update(visible=bool(pictures)),
            self.pose: pose,
            self.image: image,
            self.discard: gr.update(visible=bool(pictures)),
            self.generate: gr.update(value="Generate again" if pictures else "Generate an image"),
        }

    def _generate(self, request: gr.Request, visit: Visit | None, *table: str) -> Iterator[Updates]:
        yield from self.tab.job(request, visit, "generate", *labels_of(table), status=self.status)
