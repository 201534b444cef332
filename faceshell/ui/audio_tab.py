"""The audio tab: choosing a recording and a face, and watching the mouth shut."""

from collections.abc import Iterator

import gradio as gr

from faceshell.audio.recipe import STRENGTHS, USES
from faceshell.data import SPEECH
from faceshell.ui.audio_result import AudioResultPanel
from faceshell.ui.faces_panel import FacesPanel
from faceshell.ui.host import Host, visitor_of
from faceshell.ui.live import QUIET, UPLOAD_HEIGHT, Updates, status_html
from faceshell.ui.tab import JobTab, Shows
from faceshell.worker.messages import Visit

FACES = {"example": "The example", "speaker": "The video's speaker", "photo": "A photo", "avatar": "My avatar"}
CURVES: dict[str, tuple[str, str, list[float | None]]] = {  # by metric: title, meaning, and the range of its axis
    "opening": ("Mouth opening", "As a share of the clean one, on the drivers being optimised against.", [0, 1.1]),
    "pesq": ("Sound quality", "Wide-band PESQ. 4.64 is unchanged.", [1, 4.7]),
}


class AudioTab(JobTab):
    kind = "audio"
    saved_status = status_html("A saved run", "Its result is below. Choose a recording to run your own.", 1)
    waiting_status = status_html("Choose a recording", "Drop in a file, record yourself, or pick the example.")

    def __init__(self, host: Host, avatar_visit: gr.State):
        super().__init__(host)
        with gr.Row(equal_height=False):
            with gr.Column(scale=2, min_width=300):
                self._lay_out_input()
            with gr.Column(scale=3, min_width=300):
                self._lay_out_live()
        self.result = AudioResultPanel(self)
        self._connect_all(avatar_visit)

    def opening(self) -> Updates:
        return super().opening() | self.faces.show_saved() | {self.result.heading: "## 4 · Result of the saved run"}

    def cleared(self) -> Updates:
        return self.result.hidden() | self.faces.hidden() | self._curves({})

    def _lay_out_input(self) -> None:
        gr.Markdown("## 1 · Your recording")
        self.file = gr.File(label="A sound or video file", height=UPLOAD_HEIGHT, elem_id="audio-input")
        self._lay_out_examples({SPEECH: "Synthetic speech"})
        with gr.Accordion("Record with the microphone", open=False):
            self.microphone = gr.Audio(
                sources=["microphone"],
                type="filepath",
                editable=False,
                buttons=[],
                show_label=False,
                elem_id="microphone",
            )
        gr.Markdown("## 2 · Settings")
        self.face = gr.Radio(
            [(title, name) for name, title in FACES.items()],
            value="example",
            label="Face to try it on",
            info="The speaker takes up to a minute to fit. The avatar is the one in the other tab.",
        )
        self.photo = gr.File(label="A portrait photo", height=UPLOAD_HEIGHT, visible=False, elem_id="audio-photo")
        self.against = gr.Radio(
            [(name.capitalize(), name) for name in USES],
            value="both",
            label="Protect against",
            info="Driving a face with this sound, or training a generator on it, which needs a video of the lips.",
        )
        promises = ", ".join(f"{name} {least:g}" for name, least in STRENGTHS.items())
        self.strength = gr.Radio(
            [(name.capitalize(), name) for name in STRENGTHS],
            value="balanced",
            label="Strength",
            info=f"Stronger shuts the mouth more, and is easier to hear. Least PESQ: {promises}.",
        )

    def _lay_out_live(self) -> None:
        self._lay_out_buttons()
        with gr.Column(elem_classes="card"):
            self.status = gr.HTML(self.waiting_status, elem_id="audio-status")
        self._lay_out_curves(CURVES, "audio-curves")
        self.faces = FacesPanel(self)

    def _connect_all(self, avatar_visit: gr.State) -> None:
        settings = [self.face, self.photo, self.against, self.strength]
        shows: Shows = {**self.result.shows, "film": self.faces.show, "notes": self.faces.show_notes}
        self._connect([*settings, *self.result.controls], [*self.faces.outputs, *self.result.outputs], shows)
        self.face.change(lambda face: gr.update(visible=face == "photo"), self.face, self.photo, **QUIET)
        self.microphone.stop_recording(self._recorded, self.microphone, self.file, **QUIET)
        self.on(self.file.change, self._load, self.file, trigger_mode="always_last")
        self._on_start(self._protect, avatar_visit, *settings)
        self.faces.connect()
        self.result.connect()

    def _recorded(self, request: gr.Request, file: str | None) -> str | None:
        """Gradio may have converted it into a new file."""
        return file and str(self.host.store.grant(file, visitor_of(request)))

    def _load(self, request: gr.Request, _: Visit | None, file: str | None) -> Iterator[Updates]:
        visit, updates = self._begin(request, file)
        yield updates
        if visit:
            yield from self.job(request, visit, "load", quick=True)

    def _protect(
        self, request: gr.Request, visit: Visit | None, avatar: Visit | None, face: str, photo: str | None, *values: str
    ) -> Iterator[Updates]:
        choices = dict(zip(("against", "strength"), values, strict=True))
        yield self.cleared()
        yield from self.job(request, visit, "protect", choices, (face, photo and str(photo), avatar), files=[photo])
