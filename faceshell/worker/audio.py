"""The audio tab's orders."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import soundfile
import torch

from faceshell.audio.judging import fetch_judges, judge_audio
from faceshell.audio.learning import VICTIMS, Trial
from faceshell.audio.pictures import CAPTIONS, side_by_side
from faceshell.audio.protect import train_audio
from faceshell.audio.recipe import AS_WRITTEN, ROUTES, AudioOptions
from faceshell.audio.result import AudioProtection, Written
from faceshell.audio.verdict import AudioVerdict
from faceshell.data import HEAD, SPEECH
from faceshell.errors import FaceShellError
from faceshell.events import Progress
from faceshell.media.recording import Recording, check_speech, load_recording
from faceshell.media.remux import FORMATS, check_rewrite
from faceshell.media.sound import RATE, downmix, resample
from faceshell.media.video import SOUND_RATE, write_video
from faceshell.talking.fit import fit_head
from faceshell.talking.head import Head, load_head
from faceshell.worker.desk import BaseDesk, held
from faceshell.worker.job import Job
from faceshell.worker.messages import News, Status, Visit

UNSEEN = "whisper-judge"  # the driver that stands for a forger's
FITTED_CAPTIONS = ("Fitted to the original", "Fitted to the protected video")
TRUSTED = 0.5  # the least lip sync from the clean video at which a trial says anything


def warm_up() -> Iterator[object]:
    yield from train_audio(load_recording(SPEECH), AudioOptions(steps=1))


class Desk(BaseDesk):
    result: tuple[AudioProtection, Written] | None = None
    verdict: AudioVerdict | None = None

    @functools.cached_property
    def recording(self) -> Recording:
        recording = load_recording(self.source, most_seconds=self.settings.limits.sound_seconds)
        check_speech(recording)
        return recording

    @functools.cached_property
    def speaker(self) -> Head:
        if not self.recording.has_picture:
            raise FaceShellError("This recording has no picture; choose another face.")
        return fit_head(self.source)

    def load(self, job: Job) -> None:
        job.status("Reading the sound")
        seconds = max(track.seconds for track in self.recording.tracks)
        job.tell(ready=True, status=Status("Ready", f"{seconds:.1f} s of sound. Choose a face, then press Start.", 0))

    def prepare_face(self, job: Job, face: str, photo: str | None = None, avatar: Visit | None = None) -> Head:
        job.status("Preparing the face")
        if face == "speaker":
            return self.speaker
        if face == "photo":
            if not photo:
                raise FaceShellError("There is no photo yet; drop one in, or choose another face.")
            return fit_head(Path(photo))
        if face == "avatar":
            if avatar is None:
                raise FaceShellError("There is no avatar yet; choose one in the Avatar tab, or choose another face.")
            desk = self.desk_of(avatar)
            return fit_head(desk.shown.protection.avatar if desk.shown else desk.avatar)
        return load_head(HEAD)

    def protect(
        self, job: Job, choices: Mapping[str, Any], face: tuple[Any, ...] = ("example",), pictures: bool = True
    ) -> None:
        """`choices` are fields of AudioOptions. A run that is stopped frees the processor, so its verdict waits."""
        options, suffix = AudioOptions(**choices), self.source.suffix
        if suffix.lower() not in FORMATS:
            suffix = ".mkv" if self.recording.has_picture or len(self.recording.tracks) > 1 else ".flac"
        check_rewrite(self.recording, self.visit.folder / f"protected{suffix}")
        head = self.prepare_face(job, *face)
        job.status("Loading the models")
        fetch_judges()
        self.result = self.verdict = None
        best, ending = self._train(job, train_audio(self.recording, options, head), _describe)
        job.status("Writing the file")
        self.result = best, best.save(file := self._output(suffix))
        job.deliver(file=file, verdict=None, notes=list(head.notes), filmed=best.lips is not None)
        if not job.stopping:
            self.judge(job, pictures)
        job.tell(status=ending)

    def judge(self, job: Job, pictures: bool = True) -> None:
        job.status("Asking the drivers")
        self.verdict = verdict = judge_audio(*held(self.result))
        job.tell(verdict=self._verdict(verdict))
        if not pictures:
            return
        before, after, folder = verdict.clean.sound, verdict.takes[AS_WRITTEN].sound, self._place("players")
        players = {folder / "before.wav": before, folder / "after.wav": after, folder / "change.wav": after - before}
        for path, sound in players.items():
            soundfile.write(path, sound.clip(-1, 1), verdict.clean.rate)
        job.tell(players=list(players), spectrograms=self._picture("spectrograms", verdict.spectrograms))
        job.status("Drawing the faces")
        self.film(job, AS_WRITTEN, "seen")

    def film(self, job: Job, channel: str, driver: str) -> None:
        verdict = held(self.verdict)
        name, take = next(iter(verdict.drivers)) if driver == "seen" else UNSEEN, verdict.takes[channel]
        captions = (CAPTIONS[0], f"Protected, {ROUTES[channel][0].lower()}{ROUTES[channel][1:]}")
        frames = side_by_side(verdict.protection.head, verdict.clean.shapes[name], take.shapes[name], captions)
        sound = resample(downmix(take.sound), take.rate, SOUND_RATE)
        job.tell(film=write_video(self._place("film") / f"{channel}-{driver}.mp4", frames, sound))

    def try_training(self, job: Job, features: str) -> None:
        """Fit two heads, to the clean and to the protected video, and have both speak one new sentence."""
        (protection, written), clean = held(self.result), self.recording.tracks[0]
        job.status("Fitting", "The first time takes about a minute.")
        trial = Trial.of(clean, held(protection.lips))
        before, after = (trial.run(track, VICTIMS[features]) for track in (clean, written.tracks[clean]))
        frames = side_by_side(self.speaker, torch.tensor(before.shapes), torch.tensor(after.shapes), FITTED_CAPTIONS)
        film = write_video(self._place("trial") / "trained.mp4", frames, resample(trial.new.sound, RATE, SOUND_RATE))
        detail = f"{before.sync:.2f} from the original, and {after.sync:.2f} from the protected video. 1 is perfect."
        if before.sync < TRUSTED:
            detail += " Even the original taught too little for this to mean much; try 30 s of video or more."
        job.tell(trial=film, status=Status("Lip sync", detail, 1))


def _describe(event: Progress[Any]) -> News:
    return {"status": Status("Training", event.describe(), event.fraction)}
