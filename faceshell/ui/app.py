"""The server."""

import multiprocessing
import os
import shutil
import signal
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

from faceshell.avatar.recipe import Options
from faceshell.data import EXAMPLES, SAVED, SPEECH
from faceshell.errors import FaceShellError
from faceshell.media.images import is_image
from faceshell.report import summary_css
from faceshell.splats.formats import READ
from faceshell.ui.store import SWEEP_SECONDS, Store
from faceshell.worker.client import Worker
from faceshell.worker.limits import HOSTED, KEPT_SECONDS, LOCAL, ZERO_GPU
from faceshell.worker.messages import Settings

if TYPE_CHECKING:
    import gradio as gr

THREADS = 100  # each waiting job or loading page holds one
MOST_PAGES = 500  # whose controls Gradio remembers


def serve(
    *, port: int | None = None, examples: Path | None = None, judging: Options | None = None, hosted: bool = False
) -> None:
    """Serve until interrupted. Gradio binds to loopback unless GRADIO_SERVER_NAME says otherwise, as on a Space."""
    folder = examples or EXAMPLES
    if not folder.is_dir():
        raise FaceShellError(f"There is no folder at {folder}; check the path.")
    found = sorted(path for path in folder.iterdir() if path.suffix.lower() in READ or is_image(path))
    files = {path.resolve(): path.stem.replace("_", " ").capitalize() for path in found}
    store, limits, gpu = Store([*files, SPEECH, SAVED]), HOSTED if hosted or "SPACE_ID" in os.environ else LOCAL, None
    os.environ["GRADIO_TEMP_DIR"] = str(store.folder)
    if (cores := os.environ.get("CPU_CORES", "")).isdigit():  # a Space's share; the worker would see all its host's
        for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
            os.environ.setdefault(name, cores)
    if os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true"):
        from faceshell.ui import zero_gpu

        limits, gpu = ZERO_GPU, zero_gpu.Allowance
    worker = Worker(Settings(store.folder, limits, judging or Options()), gpu)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # which is how a host ends it
    try:
        worker.start()
        page = _launch(worker, store, files, port)
        threading.Thread(target=_sweep, args=(store, page), daemon=True).start()
        page.block_thread()
    finally:
        for child in multiprocessing.active_children():  # the worker, and any fork that ZeroGPU keeps
            child.kill()
            child.join()
        shutil.rmtree(store.folder, ignore_errors=True)


def _launch(worker: Worker, store: Store, examples: dict[Path, str], port: int | None) -> "gr.Blocks":
    """Gradio is imported only now, so that the worker loads its own libraries meanwhile, and never these."""
    import gradio as gr
    from starlette.middleware import Middleware

    from faceshell.ui.guard import Guard
    from faceshell.ui.host import Host
    from faceshell.ui.page import build_page

    gr.set_static_paths(list(store.public))
    gr.utils.diff = _whole_value
    page, limits = build_page(Host(worker, store), examples), worker.settings.limits
    theme = gr.themes.Default(
        primary_hue="indigo",
        neutral_hue="slate",
        radius_size="lg",
        font=[gr.themes.LocalFont("IBM Plex Sans", (400, 700)), "system-ui", "sans-serif"],  # its 600 lacks letters
        font_mono=["ui-monospace", "monospace"],
    ).set(body_text_color_subdued="*neutral_500", block_info_text_color="*neutral_500")  # the stock grey is too faint
    try:
        page.launch(
            server_port=port,
            theme=theme,
            css=Path(__file__).with_name("style.css").read_text() + summary_css(),
            head="".join(f"<script>{file.read_text()}</script>" for file in sorted(Path(__file__).parent.glob("*.js"))),
            app_kwargs={"middleware": [Middleware(Guard, store, limits)]},
            allowed_paths=list(map(str, store.public)),  # a video is checked against these even if it is static
            max_file_size=limits.upload_bytes,
            max_threads=THREADS,
            state_session_capacity=MOST_PAGES,
            footer_links=["api"],
            run_history=False,
            enable_monitoring=False,
            ssr_mode=False,
            mcp_server=False,
            prevent_thread_lock=True,
        )
    except (OSError, OverflowError) as error:
        raise FaceShellError("The app could not open its port; choose a free one with --port.") from error
    return page


def _whole_value(last: object, value: object) -> list[object]:
    """How an output's change is sent during a job.

    Gradio's own way lists edits, which a browser makes to the last message even if it has yet to show that one.
    """
    return [] if value == last else [["replace", [], value]]


def _sweep(store: Store, page: "gr.Blocks") -> None:
    """Besides the files, Gradio's record of each page goes, since it holds the last previews."""
    records = page.state_holder
    while True:
        time.sleep(SWEEP_SECONDS)
        store.sweep(now := time.time())
        with records.lock:
            for name, used in list(records.time_last_used.items()):
                if used.timestamp() + KEPT_SECONDS < now:
                    records.session_data.pop(name, None)
                    del records.time_last_used[name]
