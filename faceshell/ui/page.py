"""The page around the tabs."""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import gradio as gr

from faceshell.ui.api import Api
from faceshell.ui.audio_tab import AudioTab
from faceshell.ui.avatar_tab import AvatarTab
from faceshell.ui.host import Host
from faceshell.ui.live import QUIET, status_html
from faceshell.worker.limits import Limits

INTRODUCTION = """
# FaceShell
Make vision-language models misread your 3D avatar, and keep talking-face generators from using your speech.
"""


def build_page(host: Host, examples: Mapping[Path, str]) -> gr.Blocks:
    """`examples` are avatars, with their labels."""
    with gr.Blocks(title="FaceShell", analytics_enabled=False) as page:
        gr.Markdown(INTRODUCTION, elem_id="introduction")
        gr.Markdown(_terms(host.limits), elem_classes="hint", elem_id="terms")
        with gr.Accordion("How it works, and what it does not protect against", open=False, elem_id="about"):
            gr.Markdown(Path(__file__).with_name("about.md").read_text("utf-8"))
        with gr.Tab("Avatar"):
            avatar = AvatarTab(host, examples)
        with gr.Tab("Audio"):
            audio = AudioTab(host, avatar.visit)
        warming = gr.HTML(elem_id="warming")
        Api(host)

        def warm() -> Iterator[str]:
            while status := host.worker.warming:
                yield status_html(*status)
                time.sleep(0.5)
            yield ""

        def leave(request: gr.Request) -> None:
            host.worker.forget(str(request.session_hash))

        for tab in (avatar, audio):
            page.load(tab.opening, outputs=tab.outputs, **QUIET)
        page.load(warm, outputs=warming, **QUIET)
        page.unload(leave)
    return page.queue(default_concurrency_limit=None)  # the worker keeps the line


def _terms(limits: Limits) -> str:
    if not limits.hosted:
        return "Your files stay on the machine that serves this page, and are deleted within an hour."
    return (
        "Your files are sent to this server, where no other visitor can fetch them, and are deleted within an hour. "
        f"It takes up to {limits.upload_bytes // 10**6} MB, and {limits.sound_seconds:g} s of sound. "
        "To keep your face and voice to yourself, run FaceShell on your own machine."
    )
