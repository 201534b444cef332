"""Decoy images in the avatar tab: uploaded, or generated in the avatar's pose."""

import secrets
from collections.abc import Iterator
from html import escape
from typing import Any

import gradio as gr

from faceshell import models
from faceshell.avatar.attributes import ATTRIBUTES, check_labels, wanted
from faceshell.avatar.diffusion import generate_decoy
from faceshell.media.files import write_file
from faceshell.media.images import encode_image
from faceshell.ui import worker
from faceshell.ui.live import QUIET, Updates
from faceshell.ui.session import Session, alive

DOWNLOAD = sum(each.megabytes for each in (models.OPENPOSE, models.CONTROLNET, models.DIFFUSION)) / 1000  # GB
ABOUT = (
    "Text decoys are used unless there is an image. Generating one draws the decoys above in this head's pose; "
    f"it downloads about {DOWNLOAD:.0f} GB once, and takes minutes without a GPU."
)


class DecoyPanel:
    def __init__(self) -> None:
        with gr.Accordion("Decoy images, in place of text", open=False, elem_id="decoy-images"):
            self.note = gr.HTML(escape(ABOUT), elem_classes="hint", elem_id="decoy-note")
            with gr.Row():
                self.generate = gr.Button("Generate an image", size="sm", min_width=120)
                self.discard = gr.Button("Use text instead", size="sm", visible=False, min_width=120)
            with gr.Row(visible=False) as self.shown:
                picture = {"interactive": False, "format": "png", "buttons": [], "min_width": 120}
                self.pose, self.image = gr.Image(label="Pose map", **picture), gr.Image(label="Decoy", **picture)
            self.files = gr.File(label="Or your own", file_count="multiple", height=130, elem_id="pictures")
        self.controls = [self.generate, self.discard, self.files]
        self.outputs = [self.note, self.shown, self.pose, self.image]

    def connect(self, session: gr.State, table: list[gr.Dropdown]) -> None:
        """`table` holds the guesses, then the decoys."""
        outputs = [*self.outputs, self.generate, self.discard]
        self.generate.click(self._generate, [session, *table], outputs, **QUIET)
        gr.on([self.discard.click, self.files.upload], self._discard, session, outputs, **QUIET)

    def cleared(self) -> Updates:
        return {
            self.note: escape(ABOUT),
            self.shown: gr.update(visible=False),
            self.discard: gr.update(visible=False),
            self.generate: gr.update(value="Generate an image", interactive=True),
        }

    def _discard(self, session: Session | None) -> Updates:
        if session is not None:
            session.decoy_image = None
        return self.cleared()

    def _generate(self, session: Session | None, *table: Any) -> Iterator[Updates]:
        if session is None:
            yield {self.note: "Choose an avatar first."}
            return
        guesses, decoys = (dict(zip(ATTRIBUTES, table[start:], strict=False)) for start in (0, len(ATTRIBUTES)))
        yield {self.note: "Generating…", self.generate: gr.update(interactive=False)}
        try:
            labels = worker.run(check_labels, wanted(guesses, decoys), allow_keep=False)
            pose, image = worker.run(generate_decoy, alive(session).avatar, labels, secrets.randbits(32))
        except gr.Error as error:
            yield {self.note: error.message, self.generate: gr.update(interactive=True)}
            return
        session.decoy_image = write_file(session.path("decoy.png"), encode_image(image))
        yield {
            self.note: "Training will aim at this image.",
            self.shown: gr.update(visible=True),
            self.pose: pose,
            self.image: image,
            self.discard: gr.update(visible=True),
            self.generate: gr.update(value="Generate again", interactive=True),
        }
