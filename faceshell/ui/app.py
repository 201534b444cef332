"""The page around the tabs, and the server."""

import contextlib
from pathlib import Path

import gradio as gr

from faceshell.avatar.protect import train_avatar
from faceshell.avatar.recipe import Options
from faceshell.data import EXAMPLES
from faceshell.errors import FaceShellError
from faceshell.face.head import load_avatar
from faceshell.media.images import is_image
from faceshell.report import summary_css
from faceshell.splats.formats import READ
from faceshell.splats.limits import MAX_BYTES
from faceshell.ui import worker
from faceshell.ui.audio_tab import AudioTab
from faceshell.ui.avatar_tab import AvatarTab
from faceshell.ui.session import SESSION_SECONDS

INTRODUCTION = """
# FaceShell
Make vision-language models misread your 3D avatar, and keep talking-face generators from using your speech.
"""


def build_app(examples: Path | None = None, judging: Options | None = None) -> gr.Blocks:
    folder = examples or EXAMPLES
    if not folder.is_dir():
        raise FaceShellError(f"There is no folder at {folder}; check the path.")
    files = sorted(path.absolute() for path in folder.iterdir() if path.suffix.lower() in READ or is_image(path))
    with gr.Blocks(title="FaceShell", analytics_enabled=False, delete_cache=(300, SESSION_SECONDS)) as app:
        gr.Markdown(INTRODUCTION, elem_id="introduction")
        with gr.Tab("Avatar"):
            avatar = AvatarTab(files, judging or Options())
        with gr.Tab("Audio"):
            AudioTab(avatar.session)
    return app


def serve(*, port: int | None = None, examples: Path | None = None, judging: Options | None = None) -> None:
    """Serve until interrupted. Gradio binds to loopback unless GRADIO_SERVER_NAME says otherwise, as on a Space."""
    app = build_app(examples, judging)
    theme = gr.themes.Default(
        primary_hue="indigo",
        neutral_hue="slate",
        radius_size="lg",
        font=[gr.themes.LocalFont("IBM Plex Sans", (400, 600, 700)), "system-ui", "sans-serif"],
        font_mono=["ui-monospace", "monospace"],
    )
    try:
        app.launch(
            server_port=port,
            theme=theme,
            css=Path(__file__).with_name("style.css").read_text() + summary_css(),
            max_file_size=MAX_BYTES,
            footer_links=[],
            run_history=False,
            enable_monitoring=False,
            ssr_mode=False,
            prevent_thread_lock=True,
        )
    except (OSError, OverflowError) as error:
        raise FaceShellError("The app could not open its port; choose a free one with --port.") from error
    worker.executor.submit(_warm_up)
    app.block_thread()


def _warm_up() -> None:
    """One step on an example loads the models and compiles the kernels before a visitor needs them."""
    with contextlib.suppress(FaceShellError):  # the visitor is told when they meet it
        for _ in train_avatar(load_avatar(min(EXAMPLES.glob("*.ply"))), Options(steps=1)):
            pass
