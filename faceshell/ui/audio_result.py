"""The audio tab's result: the two faces, the players, the spectrograms, the verdict and the download."""

from collections.abc import Iterator

import gradio as gr
import soundfile

from faceshell.audio.judging import judge_audio
from faceshell.audio.pictures import CAPTIONS, side_by_side
from faceshell.audio.result import AudioProtection
from faceshell.audio.verdict import AS_WRITTEN, ROUTES, AudioVerdict
from faceshell.media.remux import FORMATS
from faceshell.media.sound import downmix, resample
from faceshell.media.video import SOUND_RATE, write_video
from faceshell.report import summary_html
from faceshell.ui import worker
from faceshell.ui.live import QUIET, Updates
from faceshell.ui.session import AudioSession, alive
from faceshell.ui.training_panel import TrainingPanel

UNSEEN = "whisper-judge"
PLAYERS = ("Before", "After", "The difference alone")


class AudioResultPanel:
    def __init__(self, session: gr.State):
        with gr.Column(visible=False, elem_id="audio-result") as self.box:
            with gr.Row(elem_classes="heading"):
                gr.Markdown("## 4 · Result")
                self.download = gr.DownloadButton(
                    "Download the protected file", variant="primary", elem_id="audio-download", scale=0, min_width=340
                )
            with gr.Row(equal_height=False):
                self.video = gr.Video(
                    label="What a forger would get",
                    show_label=False,
                    interactive=False,
                    scale=3,
                    min_width=340,
                    elem_id="faces",
                )
                with gr.Column(scale=1, min_width=260):
                    channels = [("None", AS_WRITTEN), ("MP3", "mp3"), ("AAC", "aac")]
                    self.channel = gr.Radio(channels, value=AS_WRITTEN, label="Channel", info="Codecs at 64 kbit/s.")
                    drivers = [("Optimised against", "seen"), ("Took no part", "unseen")]
                    self.driver = gr.Radio(drivers, value="seen", label="Driver", info="A forger's took no part.")
                    self.notes = gr.Textbox(interactive=False, visible=False, label="For fitting the face only")
            with gr.Row(elem_id="players"):
                self.players = [gr.Audio(label=name, interactive=False, buttons=[], min_width=300) for name in PLAYERS]
            with gr.Column(elem_classes="card"):
                self.verdict = gr.HTML(elem_id="audio-verdict")
                self.report = gr.DownloadButton("Download the report", size="sm", elem_id="audio-report")
            self.training = TrainingPanel(session)
            self.spectrograms = gr.Image(show_label=False, interactive=False, format="png", buttons=["fullscreen"])
        self.outputs = [
            self.box, self.download, self.video, self.channel, self.driver, self.notes, *self.players, self.verdict,
            self.report, self.spectrograms, *self.training.outputs,
        ]  # fmt: skip
        for choice in (self.channel, self.driver):
            inputs = [session, self.channel, self.driver]
            choice.input(_faces, inputs, self.video, trigger_mode="always_last", **QUIET | {"show_progress": "minimal"})

    def hidden(self) -> Updates:
        return {self.box: gr.update(visible=False), self.video: None, **dict.fromkeys(self.players)}

    def present(self, session: AudioSession, best: AudioProtection) -> Iterator[Updates]:
        source = best.clean.source
        suffix = source.suffix if source.suffix.lower() in FORMATS else ".mkv" if best.clean.has_picture else ".flac"
        file = session.path(f"{source.stem[:60]}-protected{suffix}")
        session.verdict = verdict = worker.run(judge_audio, best, worker.run(best.save, file))
        before, after = verdict.clean.sound, verdict.takes[AS_WRITTEN].sound
        sounds = [session.path(f"{name}.wav") for name in PLAYERS]
        for path, sound in zip(sounds, (before, after, after - before), strict=True):
            soundfile.write(path, sound.clip(-1, 1), verdict.clean.rate)
        yield {
            self.box: gr.update(visible=True),
            self.download: str(file),
            self.verdict: summary_html(verdict.summary()),
            self.report: str(worker.run(verdict.save_report, session.folder.name)),
            self.spectrograms: verdict.spectrograms,
            self.channel: AS_WRITTEN,
            self.driver: "seen",
            **self.training.cleared(visible=best.lips is not None),
            self.notes: gr.update(value="\n".join(best.head.notes), visible=bool(best.head.notes)),
            **dict(zip(self.players, map(str, sounds), strict=True)),
        }
        yield {self.video: _faces(session, AS_WRITTEN, "seen")}


def _faces(session: AudioSession | None, channel: str, driver: str) -> str:
    verdict = alive(session).verdict
    if verdict is None:
        raise gr.Error("There is no result yet; press Start.", print_exception=False)
    return worker.run(_film, verdict, channel, driver == "seen", str(alive(session).path("faces.mp4")))


def _film(verdict: AudioVerdict, channel: str, seen: bool, path: str) -> str:
    name, take = next(iter(verdict.drivers)) if seen else UNSEEN, verdict.takes[channel]
    caption = f"Protected, {ROUTES[channel][0].lower()}{ROUTES[channel][1:]}"
    frames = side_by_side(
        verdict.protection.head, verdict.clean.shapes[name], take.shapes[name], (CAPTIONS[0], caption)
    )
    return str(write_video(path, frames, resample(downmix(take.sound), take.rate, SOUND_RATE)))
