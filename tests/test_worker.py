"""The app's worker: its time limit, a crash, and what it leaves behind."""

import contextlib
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from faceshell import FaceShellError, models
from faceshell.data import SPEECH
from faceshell.worker import client
from faceshell.worker.job import GRACE, Job
from faceshell.worker.limits import HOSTED
from faceshell.worker.messages import Ended, Order, Visit


def test_a_job_ends_at_the_time_limit_and_a_crashed_worker_is_replaced(monkeypatch):
    with client.working(limits=replace(HOSTED, job_seconds=0.01), warm_up=False) as worker:
        order = Order(Visit("audio", "page", worker.settings.folder / "a", SPEECH), "protect", ({},))
        with contextlib.closing(worker.call(order)) as waiting:
            next(waiting)
            worker.process.kill()
            with pytest.raises(FaceShellError, match="crashed"):
                list(waiting)
        with pytest.raises(FaceShellError, match=r"limit of 0\.01 s"):
            list(worker.call(order))
        monkeypatch.setattr(client, "MOST_JOBS", 0)
        with pytest.raises(FaceShellError, match="line is full"):
            next(worker.call(order))


@pytest.mark.parametrize("delivered", [False, True])
def test_a_result_outlasts_the_time_limit(delivered):
    job = Job(None, (sent := []).append, None)
    job.keeps = True
    if delivered:
        job.deliver(file="protected.ply")
    job.hold_to(600, 599 + GRACE)
    assert job.stopping and not job.ended
    job.hold_to(600, 601 + GRACE)
    assert sent[-1] == Ended(stopped=True) if delivered else "limit of 600 s" in sent[-1].error


def test_the_files_go_even_if_the_server_is_killed(tmp_path):
    (folder := tmp_path / "files").mkdir()
    (folder / "me.wav").write_text("x")
    script = f"""
import os, pathlib
from faceshell.worker import client, messages
client.Worker(messages.Settings(pathlib.Path({str(folder)!r}), warm_up=False)).start()
os._exit(1)
"""
    subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE)  # until the worker, too, lets go of the pipe
    assert not folder.exists()


def test_the_server_does_not_load_the_workers_libraries():
    script = "import sys, faceshell.ui.page; print({'torch', 'numba', 'mediapipe', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_download_reports_its_progress(tmp_path):
    from huggingface_hub.file_download import http_get

    (tmp_path / "weights").write_bytes(bytes(3000))
    seen, handler = [], partial(SimpleHTTPRequestHandler, directory=tmp_path)
    token = models.watcher.set(lambda *told: seen.append(told))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, (tmp_path / "copy").open("wb") as copy:
        threading.Thread(target=server.handle_request).start()
        http_get(f"http://127.0.0.1:{server.server_port}/weights", copy, tqdm_class=models._bar(models.BLIP.name))
    models.watcher.reset(token)
    assert seen[-1] == ("BLIP-VQA", 3000, 3000)
