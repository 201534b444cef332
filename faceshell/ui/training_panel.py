"""The audio tab's trial of training: two heads, fitted to the clean and to the protected video, on one new sentence."""

from collections.abc import Iterator

import gradio as gr
import torch

from faceshell.audio.learning import VICTIMS, Trial
from faceshell.audio.pictures import side_by_side
from faceshell.errors import FaceShellError
from faceshell.media.sound import RATE, resample
from faceshell.media.video import SOUND_RATE, write_video
from faceshell.ui import worker
from faceshell.ui.live import QUIET, Updates, failure_html, status_html
from faceshell.ui.session import AudioSession, alive

CAPTIONS = ("Fitted to the original", "Fitted to the protected video")
TRUSTED = 0.5  # the least lip sync from the clean video at which the trial says anything


class TrainingPanel:
    def __init__(self, session: gr.State):
        with gr.Column(visible=False, elem_id="training") as self.box:
            gr.Markdown(
                "### If a forger trains on it\nTwo heads learn from the first three quarters of the video, one from "
                "the original and one from the protected file. Both then speak the rest, from its clean sound."
            )
            with gr.Row(equal_height=False):
                self.video = gr.Video(show_label=False, interactive=False, scale=3, min_width=300, elem_id="trained")
                with gr.Column(scale=1, min_width=260):
                    self.features = gr.Radio(list(VICTIMS), value="log-mel", label="The forger's driver listens to")
                    self.button = gr.Button("Fit two heads")
                    self.status = gr.HTML(elem_id="training-status")
        self.outputs = [self.box, self.video, self.status]
        self.button.click(self.show, [session, self.features], [self.video, self.status], **QUIET)

    def cleared(self, *, visible: bool) -> Updates:
        return {self.box: gr.update(visible=visible), self.video: None, self.status: ""}

    def show(self, session: AudioSession | None, features: str) -> Iterator[Updates]:
        yield {self.video: None, self.status: status_html("Fitting", "The first time takes about a minute.", None)}
        try:
            video, before, after = worker.run(_film, alive(session), features)
        except gr.Error as error:
            yield {self.status: failure_html(error)}
            return
        detail = f"{before:.2f} from the original, and {after:.2f} from the protected video, where 1 is perfect."
        if before < TRUSTED:
            detail += " Even the original taught too little for this to mean much; try 30 s of video or more."
        yield {self.video: video, self.status: status_html("Lip sync", detail, 1)}


def _film(session: AudioSession, features: str) -> tuple[str, float, float]:
    verdict = session.verdict
    if verdict is None or verdict.protection.lips is None:
        raise FaceShellError("There is no video protected against training yet; press Start.")
    clean = session.recording.tracks[0]
    trial = Trial.of(clean, verdict.protection.lips)
    before, after = (trial.run(track, VICTIMS[features]) for track in (clean, verdict.written.tracks[clean]))
    frames = side_by_side(session.speaker, torch.tensor(before.shapes), torch.tensor(after.shapes), CAPTIONS)
    video = write_video(session.path("trained.mp4"), frames, resample(trial.new.sound, RATE, SOUND_RATE))
    return str(video), before.sync, after.sync
