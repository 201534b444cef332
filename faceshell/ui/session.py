"""What the app keeps for one visitor."""

import tempfile
import threading
from dataclasses import dataclass, field
from pathlib import Path

import gradio as gr

from faceshell.avatar.head import Avatar
from faceshell.avatar.protect import Protection
from faceshell.avatar.verdict import Verdict


@dataclass
class Session:
    avatar: Avatar
    protection: Protection | None = None  # with the iteration on show chosen
    best: int = 0  # the iteration that training chose
    verdicts: dict[int, Verdict] = field(default_factory=dict)  # by iteration
    stop: threading.Event = field(default_factory=threading.Event)
    # Removed when the session is dropped.
    folder: tempfile.TemporaryDirectory[str] = field(default_factory=lambda: tempfile.TemporaryDirectory("-faceshell"))

    def path(self, name: str) -> Path:
        return Path(self.folder.name, name)


def alive(session: Session | None) -> Session:
    if session is None:
        raise gr.Error("This page has expired; choose the avatar again.", print_exception=False)
    return session
