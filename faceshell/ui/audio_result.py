"""The audio tab's result: the download, the players, the verdict and the spectrograms."""

from pathlib import Path

import gradio as gr

from faceshell.ui.live import Updates
from faceshell.ui.tab import JobTab
from faceshell.ui.training_panel import TrainingPanel
from faceshell.ui.verdict_card import VerdictCard

PLAYERS = ("Before", "After", "The difference alone")


class AudioResultPanel:
    def __init__(self, tab: JobTab):
        self.tab = tab
        with gr.Column(visible=False, elem_id="audio-result") as self.box:
            with gr.Row(elem_classes="heading"):
                self.heading = gr.Markdown()
                self.download = gr.DownloadButton(
                    "Download the protected file", variant="primary", elem_id="audio-download", scale=0, min_width=300
                )
            with gr.Row(visible=False, elem_id="players") as self.sounds:
                self.players = [gr.Audio(label=name, interactive=False, buttons=[], min_width=280) for name in PLAYERS]
            self.card = VerdictCard(
                tab, "audio-", "Ask the drivers about this file", "The drivers have not heard it yet."
            )
            self.training = TrainingPanel(tab)
            with gr.Column(visible=False) as self.pictures:
                self.spectrograms = gr.Image(show_label=False, interactive=False, format="png", buttons=["fullscreen"])
        self.controls = [self.card.ask, self.training.button]
        self.outputs = [self.box, self.heading, self.download, self.sounds, *self.players, self.pictures]
        self.outputs += [self.spectrograms, *self.card.outputs, *self.training.outputs]
        self.shows = {
            "file": lambda file: {self.box: gr.update(visible=True), self.download: str(file)},
            "verdict": self.card.show,
            "players": self._players,
            "spectrograms": lambda file: {self.pictures: gr.update(visible=True), self.spectrograms: file},
            "filmed": lambda filmed: self.training.cleared(visible=filmed),
            "trial": lambda file: {self.training.video: str(file)},
        }

    def connect(self) -> None:
        self.card.connect()
        self.training.connect()

    def hidden(self) -> Updates:
        boxes = {each: gr.update(visible=False) for each in (self.box, self.sounds, self.pictures)}
        emptied = dict.fromkeys(self.players) | self.training.cleared(visible=False)
        return boxes | emptied | {self.heading: "## 4 · Result"}

    def _players(self, files: list[Path]) -> Updates:
        return {self.sounds: gr.update(visible=True), **dict(zip(self.players, map(str, files), strict=True))}
