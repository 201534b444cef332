"""The app as a public server: its API on a pretend ZeroGPU, its limits, and whose files are whose."""

import base64
import os
import time
from pathlib import Path

import httpx
import numpy as np
import pesq
import psutil
import pytest
import soundfile
import torch
import zero_gpu
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError

from faceshell.bench.serving import served
from faceshell.data import SPEECH
from faceshell.media.sound import RATE, read_sound
from faceshell.ui.store import Store

pytestmark = pytest.mark.skipif(not torch.version.cuda, reason="`spaces` needs a CUDA build of torch")
TOKEN = f"a.{base64.urlsafe_b64encode(b'{}').decode()}.c"  # by which the Hub names a visitor


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    """Once it is ended, it must leave no process and no file."""
    files = {"GRADIO_TEMP_DIR": str(folder := tmp_path_factory.mktemp("space"))}
    with zero_gpu.scheduler() as (scheduler, variables), served(zero_gpu.APP, variables | files) as (address, pid):
        yield address, scheduler
        children = psutil.Process(pid).children()
    psutil.wait_procs(children, 10)
    left = [each for each in children if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
    assert left == list(folder.glob("faceshell-*")) == []


@pytest.fixture
def client(space, tmp_path):
    client = Client(space[0], verbose=False, download_files=tmp_path, headers={"x-ip-token": TOKEN})
    yield client
    client.close()


@pytest.fixture
def speech(tmp_path):
    soundfile.write(file := tmp_path / "me.wav", read_sound(SPEECH, start=0.3, seconds=1), RATE)
    return file


def visitor(address):
    browser = httpx.Client(base_url=address, trust_env=False)
    browser.get("/")
    return browser


def test_only_the_two_jobs_are_offered(client):
    assert set(client.view_api(return_format="dict")["named_endpoints"]) == {"/protect_avatar", "/protect_audio"}


def test_training_runs_in_slices_on_the_visitors_quota_and_keeps_its_result_when_that_ends(space, client, speech):
    scheduler = space[1]
    scheduler.slices_left = 3
    file, verdict = client.predict(handle_file(speech), api_name="/protect_audio")
    assert (verdict["status"], verdict["steps"], Path(file).name) == ("Stopped early", 9, "me-protected.wav")
    assert 3.5 <= pesq.pesq(RATE, soundfile.read(speech)[0], soundfile.read(file)[0], "wb") < 4.6

    routes = [route for route, _ in scheduler.calls]
    assert routes == ["/startup-report", "/schedule", "/allow", "/release", *["/schedule", "/release"] * 2, "/schedule"]
    asked = {(each["token"], each["durationSeconds"]) for route, each in scheduler.calls if route == "/schedule"}
    assert asked == {(TOKEN, "30")}
    with pytest.raises(AppError, match="exceeded your ZeroGPU quota"):
        client.predict(handle_file(speech), api_name="/protect_audio")


def test_limits_hold_through_the_api(client, james, tmp_path):
    soundfile.write(long := tmp_path / "long.flac", np.resize(read_sound(SPEECH), 40 * RATE), RATE)
    with pytest.raises(AppError, match=r"long\.flac lasts over 30 s"):
        client.predict(handle_file(long), api_name="/protect_audio")
    with pytest.raises(AppError, match="at most 40 s"):
        client.predict(handle_file(james.source), seconds=41, api_name="/protect_avatar")
    with pytest.raises(AppError, match="not a label of age"):
        client.predict(handle_file(james.source), decoys={"age": "ancient"}, api_name="/protect_avatar")


def test_an_upload_over_the_limit_is_refused_whether_or_not_it_says_its_size(space):
    def form():
        for _ in range(2):  # each file is under the limit
            yield b'--b\r\nContent-Disposition: form-data; name="files"; filename="a.wav"\r\n\r\n'
            yield from [bytes(10**6)] * 101
            yield b"\r\n"
        yield b"--b--\r\n"

    kind = {"content-type": "multipart/form-data; boundary=b"}
    for content in (form(), b"".join(form())):
        assert visitor(space[0]).post("/gradio_api/upload", content=content, headers=kind).status_code == 413


def test_a_visitor_cannot_fetch_or_use_anothers_file(space, speech):
    owner, other, nobody = visitor(space[0]), visitor(space[0]), httpx.Client(base_url=space[0], trust_env=False)
    [path] = owner.post("/gradio_api/upload", files={"files": ("me.wav", speech.read_bytes())}).json()
    assert owner.get(f"/gradio_api/file={path}").content == speech.read_bytes()
    assert other.get(f"/gradio_api/file={SPEECH}").content == SPEECH.read_bytes()

    def start(browser, file):
        data = [{"path": file, "meta": {"_type": "gradio.FileData"}}, "balanced", 0, 0, "both"]
        return browser.post("/gradio_api/call/protect_audio", json={"data": data}).status_code

    assert start(owner, path) == 200
    for browser in (other, nobody):
        assert browser.get(f"/gradio_api/file={path}").status_code == 403
        assert browser.get(f"/gradio_api/file/{path}").status_code == 404
        assert start(browser, path) == 403
    for foreign in (str(speech), f"{space[0]}/config"):  # on the server's disk; to be fetched by it
        assert owner.get(f"/gradio_api/file={foreign}").status_code == start(owner, foreign) == 403


def test_files_go_within_the_hour_unless_a_job_holds_them(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path))
    store = Store([])
    old, busy, new = (store.new_folder("me") / "head.ply" for _ in range(3))
    for file in (old, busy, new):
        file.write_text("x")
    os.utime(new, (later := time.time() + 3500, later))
    with store.holding(busy.parent):
        store.sweep(later)
    assert [file.exists() for file in (old, busy, new)] == [False, True, True]
    store.sweep(later + 3500)
    assert not list(store.folder.iterdir()) and not store.permits(str(new), "me")
    assert store.folder.stat().st_mode & 0o077 == 0
