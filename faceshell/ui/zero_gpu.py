"""Training on a Space's ZeroGPU, in slices. Importing this must come before the launch, as `spaces` demands.

`spaces` forks this process for a slice, and gives only the fork a GPU. The rest of a job stays with the worker.
"""

import importlib
import os
import time
from collections.abc import Generator, Iterator

import gradio as gr
import spaces

from faceshell import loops
from faceshell.devices import GSPLAT_VARIABLE
from faceshell.errors import FaceShellError

DURATION = 30  # seconds that a slice asks for
WORK = 20.0  # after which it hands back; the rest is room for the lap in hand
BUDGET = 100.0  # for one job, of the 120 s that a visitor has each day without an account
USED_UP = "The job has had its share of the GPU."


@spaces.GPU(duration=DURATION)
def _slice(loop: bytes) -> Iterator[bytes | loops.Rest]:
    os.environ[GSPLAT_VARIABLE] = "0"
    yield from loops.run_slice(loop, WORK)


class Allowance:
    """One job's use of the GPU."""

    def __init__(self) -> None:
        self.spent = 0.0

    def __call__(self, loop: bytes) -> Generator[bytes, None, None]:
        preload()
        rest: bytes | None = loop
        while rest is not None:
            if self.spent + DURATION > BUDGET:
                raise FaceShellError(USED_UP)
            loop, rest, began = rest, None, time.monotonic()
            try:
                for message in _slice(loop):
                    if isinstance(message, loops.Rest):
                        rest = message.loop
                    else:
                        yield message
            except gr.Error as error:  # such as a quota that is used up
                raise FaceShellError(f"ZeroGPU says: {error.message!s}") from error
            self.spent += min(time.monotonic() - began, DURATION)  # more was spent in ZeroGPU's own queue


def preload() -> None:
    """Imports that a fork would otherwise make in the visitor's GPU time. They start neither CUDA nor threads."""
    for name in ("avatar", "audio"):
        importlib.import_module(f"faceshell.{name}.loop")
    for name in ("siglip", "whisper", "wav2vec2"):
        importlib.import_module(f"transformers.models.{name}.modeling_{name}")
