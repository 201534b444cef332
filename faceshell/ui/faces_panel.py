"""The audio tab's two faces: one speaks the original sound, and one the protected."""

from collections.abc import Iterator
from pathlib import Path

import gradio as gr

from faceshell.audio.recipe import AS_WRITTEN, ROUTES
from faceshell.ui.live import FILM, Updates
from faceshell.ui.tab import JobTab
from faceshell.worker.messages import DRIVERS, Visit


class FacesPanel:
    def __init__(self, tab: JobTab):
        self.tab = tab
        with gr.Column(visible=False) as self.box:
            self.video = gr.Video(label="What a forger would get", elem_id="faces", **FILM)
            with gr.Row():
                channels = [(title.removeprefix("After "), name) for name, title in ROUTES.items()]
                drivers = [(title, name) for name, title in DRIVERS.items()]
                self.channel = gr.Radio(
                    channels, value=AS_WRITTEN, label="Channel", info="At 64 kbit/s.", min_width=260
                )
                self.driver = gr.Radio(
                    drivers, value="seen", label="Driver", info="A forger's took no part.", min_width=260
                )
            self.status = gr.HTML(elem_classes="aside")
            self.notes = gr.Textbox(interactive=False, visible=False, label="For fitting the face only")
        self.outputs = [self.box, self.video, self.channel, self.driver, self.status, self.notes]

    def connect(self) -> None:
        for choice in (self.channel, self.driver):
            self.tab.on(choice.input, self._film, self.channel, self.driver, trigger_mode="always_last")

    def hidden(self) -> Updates:
        return {self.box: gr.update(visible=False), self.video: None, self.channel: AS_WRITTEN, self.driver: "seen"}

    def show(self, film: Path) -> Updates:
        return {self.box: gr.update(visible=True), self.video: str(film)}

    def show_saved(self, channel: str = AS_WRITTEN, driver: str = "seen") -> Updates:
        return self.show(self.tab.saved["films"][f"{channel}-{driver}"])

    def show_notes(self, notes: list[str]) -> Updates:
        return {self.notes: gr.update(value="\n".join(notes), visible=bool(notes))}

    def _film(self, request: gr.Request, visit: Visit | None, channel: str, driver: str) -> Iterator[Updates]:
        if visit is None:
            yield self.show_saved(channel, driver)
        else:
            yield from self.tab.job(request, visit, "film", channel, driver, quick=True, status=self.status)
