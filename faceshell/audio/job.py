"""The whole job in one call: read, train, write and judge."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from faceshell.audio.recipe import AudioOptions
from faceshell.errors import FaceShellError
from faceshell.events import Event, Progress, Stage
from faceshell.media import PathLike
from faceshell.media.recording import check_speech, load_recording
from faceshell.media.remux import check_rewrite
from faceshell.report import check_report

if TYPE_CHECKING:
    from faceshell.audio.result import AudioProtection
    from faceshell.audio.verdict import AudioVerdict
    from faceshell.talking.head import Head

UNFINISHED = "It was stopped before all of the sound was protected, so there is no result; let it run longer."


def protect_audio(
    source: PathLike,
    output: PathLike | None = None,
    *,
    head: "PathLike | Head | None" = None,
    report: PathLike | None = None,
    on_event: "Callable[[Event[AudioProtection | None]], object]" = lambda event: None,
    should_stop: Callable[[], bool] = lambda: False,
    **choices: Any,
) -> "AudioVerdict":
    """Protect a sound or video file, write it to `output`, and return the verdict on what was written.

    `choices` are the fields of `AudioOptions`. `report` names a folder for the verdict as HTML and JSON. Once
    `should_stop()` is true, training ends; that gives a result only if it has reached the last piece.
    """
    options = AudioOptions(**choices)
    on_event(Stage("Reading the sound"))
    recording = load_recording(source)
    check_speech(recording)
    if output is not None:
        check_rewrite(recording, output)
    check_report(report, [source])

    on_event(Stage("Loading the models"))
    # Imported only now, so that bad input is refused without waiting for torch.
    from faceshell.audio.judging import fetch_judges, judge_audio
    from faceshell.audio.protect import train_audio
    from faceshell.talking.head import Head, load_head

    face = head if head is None or isinstance(head, Head) else load_head(head)
    fetch_judges()
    best = None
    for event in train_audio(recording, options, face):
        on_event(event)
        best = event.best if isinstance(event, Progress) else best
        if should_stop():
            break
    if best is None:
        raise FaceShellError(UNFINISHED)

    on_event(Stage("Writing the file"))
    with tempfile.TemporaryDirectory() as folder:
        written = best.save(output or Path(folder, "protected.mkv"))
    on_event(Stage("Asking the drivers"))
    verdict = judge_audio(best, written)
    if report is not None:
        verdict.save_report(report)
    return verdict
