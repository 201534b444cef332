"""The audio tab's trial of training: two heads, fitted to the clean and to the protected video, on one new sentence."""

from collections.abc import Iterator

import gradio as gr

from faceshell.ui.live import FILM, Updates
from faceshell.ui.tab import JobTab
from faceshell.worker.messages import Visit


class TrainingPanel:
    def __init__(self, tab: JobTab):
        self.tab = tab
        with gr.Column(visible=False, elem_id="training") as self.box:
            gr.Markdown(
                "### If a forger trains on it\nTwo heads learn from the first three quarters of the video, one from "
                "the original and one from the protected file. Both then speak the rest, from its clean sound."
            )
            with gr.Row(equal_height=False):
                self.video = gr.Video(scale=3, min_width=300, elem_id="trained", **FILM)
                with gr.Column(scale=1, min_width=260):
                    kinds = ["log-mel", "whisper-tiny"]
                    self.features = gr.Radio(kinds, value=kinds[0], label="The forger's driver listens to")
                    self.button = gr.Button("Fit two heads")
                    self.status = gr.HTML(elem_id="training-status")
        self.outputs = [self.box, self.video, self.status]

    def connect(self) -> None:
        self.tab.on(self.button.click, self._fit, self.features)

    def cleared(self, *, visible: bool) -> Updates:
        return {self.box: gr.update(visible=visible), self.video: None, self.status: ""}

    def _fit(self, request: gr.Request, visit: Visit | None, features: str) -> Iterator[Updates]:
        yield from self.tab.job(request, visit, "try_training", features, status=self.status)
