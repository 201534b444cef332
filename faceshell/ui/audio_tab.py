"""The audio tab: choosing a recording and a face, and watching the mouth shut."""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import gradio as gr

from faceshell.audio.job import UNFINISHED
from faceshell.audio.judging import fetch_judges
from faceshell.audio.protect import train_audio
from faceshell.audio.recipe import STRENGTHS, USES, AudioOptions
from faceshell.audio.result import AudioProtection
from faceshell.data import HEAD, SPEECH
from faceshell.errors import FaceShellError
from faceshell.events import Progress, Stage
from faceshell.media.recording import check_speech, load_recording
from faceshell.talking.fit import fit_head
from faceshell.talking.head import Head, load_head
from faceshell.ui import worker
from faceshell.ui.audio_result import AudioResultPanel
from faceshell.ui.live import QUIET, Updates, curve, curve_plot, failure_html, status_html
from faceshell.ui.session import AudioSession, Session
from faceshell.ui.tab import JobTab

WAITING = status_html("Choose a recording", "Drop in a file, record yourself, or pick the example.")
FACES = {"example": "The example", "speaker": "The video's speaker", "photo": "A photo", "avatar": "My avatar"}
CURVES: dict[str, tuple[str, str, list[float | None]]] = {  # by metric: title, meaning, and the range of its axis
    "opening": ("Mouth opening", "As a share of the clean one, on the drivers being optimised against.", [0, 1.1]),
    "pesq": ("Sound quality", "Wide-band PESQ. 4.64 is unchanged.", [1, 4.7]),
}


class AudioTab(JobTab):
    def __init__(self, avatar_session: gr.State):
        super().__init__()
        self.avatar_session = avatar_session
        with gr.Row(equal_height=False):
            with gr.Column(scale=2, min_width=340):
                self._lay_out_input()
            with gr.Column(scale=3, min_width=340):
                self._lay_out_live()
        self.result = AudioResultPanel(self.session)
        self._connect()

    def _lay_out_input(self) -> None:
        gr.Markdown("## 1 · Your recording")
        self.file = gr.File(label="A sound or video file", height=130, elem_id="audio-input")
        gr.Examples(
            [[str(SPEECH)]],
            self.file,
            example_labels=["Synthetic speech"],
            cache_examples=False,
            api_visibility="private",
        )
        with gr.Accordion("Record with the microphone", open=False):
            self.microphone = gr.Audio(
                sources=["microphone"], type="filepath", editable=False, show_label=False, elem_id="microphone"
            )
        gr.Markdown("## 2 · Settings")
        self.face = gr.Radio(
            [(title, name) for name, title in FACES.items()],
            value="example",
            label="Face to try it on",
            info="The speaker takes a minute to fit. The avatar is the one in the other tab.",
        )
        self.photo = gr.File(label="A portrait photo", height=130, visible=False, elem_id="audio-photo")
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
            self.status = gr.HTML(WAITING, elem_id="audio-status")
        with gr.Row(elem_id="audio-curves"):
            self.curves = {metric: curve_plot(*about, height=300)[0] for metric, about in CURVES.items()}

    def _connect(self) -> None:
        self.controls = [self.file, self.face, self.photo, self.against, self.strength]
        self.face.change(lambda face: gr.update(visible=face == "photo"), self.face, self.photo, **QUIET)
        self.microphone.stop_recording(lambda recorded: recorded, self.microphone, self.file, **QUIET)
        self._connect_run(load=[self.file], read=[self.avatar_session], shown=[])

    def load(self, file: str | None) -> Iterator[Updates]:
        status = status_html("Reading the sound", fraction=None) if file else WAITING
        unready = {self.session: None, self.status: status, self.start: gr.update(interactive=False)}
        yield self._cleared() | self._running(False) | unready
        if not file:
            return
        try:
            recording = worker.run(load_recording, file)
            worker.run(check_speech, recording)
        except gr.Error as error:
            yield {self.status: failure_html(error)}
            return
        seconds = max(track.seconds for track in recording.tracks)
        yield {
            self.session: AudioSession(recording),
            self.status: status_html("Ready", f"{seconds:.1f} s of sound. Choose a face, then press Start."),
            self.start: gr.update(interactive=True),
        }

    def _run(self, session: AudioSession, values: dict[Any, Any]) -> Generator[Updates, None, str]:
        yield {self.status: status_html("Preparing the face", fraction=None)}
        head = worker.run(_head, session, values[self.face], values[self.photo], values[self.avatar_session])
        options = worker.run(AudioOptions, values[self.strength], against=values[self.against])
        best = yield from self._train(session, head, options)
        if best is None:
            return status_html("Stopped", UNFINISHED)
        writing = status_html("Writing the file, and asking the drivers", fraction=None)
        yield {self.status: writing, self.stop: gr.update(interactive=False)}
        yield from self.result.present(session, best)
        return status_html("Done" if best.finished else "Stopped early", "The result is below.", 1)

    def _train(
        self, session: AudioSession, head: Head, options: AudioOptions
    ) -> Generator[Updates, None, AudioProtection | None]:
        yield {self.status: status_html("Loading the models", "The first run downloads them.", None)}
        worker.run(fetch_judges)
        best, history = None, {}
        for event in worker.stream(train_audio(session.recording, options, head)):
            if isinstance(event, Stage):
                yield {self.status: status_html(event.title, fraction=None)}
            elif isinstance(event, Progress):
                best, history[event.step] = event.best, event.metrics
                curves = {plot: curve(history, metric) for metric, plot in self.curves.items()}
                yield {self.status: status_html("Training", event.describe(), event.fraction), **curves}
            if session.stop.is_set():
                break
        return best


def _head(session: AudioSession, face: str, photo: str | None, avatar_session: Session | None) -> Head:
    if face == "speaker":
        return session.speaker
    if face == "photo":
        if not photo:
            raise FaceShellError("There is no photo yet; drop one in, or choose another face.")
        return fit_head(Path(photo))
    if face == "avatar":
        if avatar_session is None:
            raise FaceShellError("There is no avatar yet; choose one in the Avatar tab, or choose another face.")
        return fit_head(avatar_session.protection.avatar if avatar_session.protection else avatar_session.avatar)
    return load_head(HEAD)
