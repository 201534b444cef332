"""The two jobs as named endpoints. They wait in the page's line, under the page's limits."""

import secrets
from collections.abc import Iterator
from typing import Any

import gradio as gr

from faceshell.audio import recipe as audio
from faceshell.avatar import recipe as avatar
from faceshell.errors import FaceShellError
from faceshell.splats.formats import WRITTEN
from faceshell.ui.host import Host
from faceshell.worker.messages import Order

Answers = Iterator[tuple[str | None, dict[str, Any]]]


class Api:
    def __init__(self, host: Host):
        self.host = host
        with gr.Column(visible=False):
            file, seconds, seed = (
                gr.File(label="File"),
                gr.Number(None, label="Seconds"),
                gr.Number(0, label="Seed", precision=0),
            )
            outputs = [gr.File(label="protected"), gr.JSON(label="verdict")]
            kind = gr.Dropdown(list(WRITTEN), value=None, label="Extension")
            decoys, against = gr.JSON(label="Decoys"), gr.Radio(list(audio.USES), value="both", label="Against")
            for job, strengths, own in (
                (self.protect_avatar, avatar.STRENGTHS, [decoys, kind]),
                (self.protect_audio, audio.STRENGTHS, [against]),
            ):
                inputs = [file, gr.Radio(list(strengths), value="balanced", label="Strength"), seconds, seed, *own]
                gr.Button().click(job, inputs, outputs, api_name=job.__name__)

    def protect_avatar(
        self,
        request: gr.Request,
        file: str,
        strength: str = "balanced",
        seconds: float | None = None,
        seed: int = 0,
        decoys: dict[str, str] | None = None,
        extension: str | None = None,
    ) -> Answers:
        """Protect a splat, a LAM zip or a portrait photo. Returns the protected file and the judges' verdict."""
        if not isinstance(decoys or {}, dict):
            raise gr.Error('The decoys are not an object; write them as {"age": "old"}.', print_exception=False)
        seconds = min(avatar.Recipe.seconds, self.host.limits.training_seconds) if seconds is None else seconds
        choices = {"strength": strength, "seconds": seconds, "seed": seed or 0, "decoys": decoys or {}}
        yield from self._run("avatar", request, file, choices, extension)

    def protect_audio(
        self,
        request: gr.Request,
        file: str,
        strength: str = "balanced",
        seconds: float | None = None,
        seed: int = 0,
        against: str = "both",
    ) -> Answers:
        """Protect the speech in a sound or video file. Returns the protected file and the drivers' verdict."""
        choices = {"strength": strength, "seconds": seconds, "seed": seed or 0, "against": against}
        yield from self._run("audio", request, file, choices, ("example",))

    def _run(self, kind: str, request: gr.Request, file: str | None, *args: Any) -> Answers:
        """Until the end, the verdict holds only a status."""
        if not file:
            raise gr.Error("There is no file; give one.", print_exception=False)
        visit, news = self.host.visit(kind, secrets.token_hex(8), request, file), {"status": ("Waiting to start", "")}
        try:
            for each in self.host.call(Order(visit, "protect", (*args, False)), request):
                news |= each
                yield None, {"status": ". ".join(filter(None, news["status"][:2]))}
        except FaceShellError as error:
            raise gr.Error(str(error), print_exception=False) from None
        finally:
            self.host.worker.forget(visit.page)
        last: dict[str, Any] = news
        yield str(last["file"]), (last["verdict"] or {}).get("record", {}) | {"status": last["status"].title}
