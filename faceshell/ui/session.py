"""What the app keeps for one visitor."""

import functools
import tempfile
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import gradio as gr

from faceshell.audio.verdict import AudioVerdict
from faceshell.avatar.comparison import Comparison
from faceshell.avatar.result import Protection
from faceshell.avatar.verdict import Verdict
from faceshell.errors import FaceShellError
from faceshell.face.head import Avatar
from faceshell.media.recording import Recording
from faceshell.talking.fit import fit_head
from faceshell.talking.head import Head

SESSION_SECONDS = 3600


@dataclass(kw_only=True)
class Visit:
    stop: threading.Event = field(default_factory=threading.Event)
    # Removed when the session is dropped.
    folder: tempfile.TemporaryDirectory[str] = field(default_factory=lambda: tempfile.TemporaryDirectory("-faceshell"))

    def path(self, name: str) -> Path:
        return Path(self.folder.name, name)


@dataclass
class Session(Visit):
    avatar: Avatar
    decoy_image: Path | None = None  # once generated
    protection: Protection | None = None  # with the iteration on show chosen
    best: int = 0  # the iteration that training chose
    compared: tuple[Protection, Comparison] | None = None  # the last one shown
    verdicts: dict[tuple[int, str], Verdict] = field(default_factory=dict)  # by iteration and format


@dataclass
class AudioSession(Visit):
    recording: Recording
    verdict: AudioVerdict | None = None

    @functools.cached_property
    def speaker(self) -> Head:
        if not self.recording.has_picture:
            raise FaceShellError("This recording has no picture; choose another face.")
        return fit_head(self.recording.source)


Kind = TypeVar("Kind", bound=Visit)


def alive(session: Kind | None) -> Kind:
    if session is None:
        raise gr.Error("This page has expired; choose the file again.", print_exception=False)
    return session
