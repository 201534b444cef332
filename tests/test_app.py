"""The app as a visitor meets it: a real server, in real Chromium."""

import io
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pesq
import pytest
import soundfile
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import faceshell
from faceshell import models
from faceshell.data import SPEECH
from faceshell.face.landmarks import find_largest_face
from faceshell.media.sound import RATE, read_sound

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="there is no Chromium on the PATH")
PATIENCE = 180_000  # ms; the first run downloads models and compiles kernels
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def address(tmp_path_factory, tiny_diffusion):
    environment = os.environ | {"PYTHONUNBUFFERED": "1", "GRADIO_TEMP_DIR": str(tmp_path_factory.mktemp("gradio"))}
    environment[models.FOLDER_VARIABLE] = str(tiny_diffusion)
    command = [sys.executable, "-m", "faceshell", "app"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=environment, cwd=tmp_path_factory.mktemp("elsewhere")
    ) as server:
        try:
            yield next(found[0] for line in server.stdout if (found := re.search(r"http://127\.0\.0\.1:\d+", line)))
        finally:
            server.kill()


@pytest.fixture
def page(address):
    flags = ["--enable-unsafe-swiftshader", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=flags).new_page()
        page.set_default_timeout(PATIENCE)
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        yield page
    assert [url for url in requests if not url.startswith((address, "data:", "blob:"))] == []


def download(page, path):
    with page.expect_download() as event:
        page.locator("#download").click()
    event.value.save_as(path)
    return faceshell.load_avatar(path)


def test_upload_train_stop_and_download(page, james, tmp_path):
    page.locator("#input input[type=file]").set_input_files(james.source)
    expect(page.get_by_label("Gender: decoy")).to_have_value("woman")
    page.get_by_label("Age: decoy").click()
    page.get_by_role("option", name="leave alone").click()
    page.get_by_role("button", name="Start").click()

    held_out = page.locator("#views img").nth(5)
    expect(page.locator("#status")).to_contain_text("s left")
    expect(held_out).not_to_have_attribute("src", held_out.get_attribute("src"))
    expect(page.locator("#curves")).to_contain_text("SFace")
    page.get_by_role("button", name="Stop").click()

    expect(page.locator("#status")).to_contain_text("Stopped early")
    expect(page.locator("#verdict")).to_contain_text("Judges now answer with the decoy")
    expect(page.locator("#verdict tr", has_text="Age")).to_contain_text("keep")
    best = download(page, tmp_path / "best.ply")
    np.testing.assert_array_equal(best.gaussians.means, james.gaussians.means)
    screenshot = np.array(Image.open(io.BytesIO(page.locator("#viewer").screenshot())).convert("RGB"))
    assert find_largest_face(screenshot) is not None

    page.locator("#iteration input[type=number]").fill("0")
    expect(page.locator("#download")).to_contain_text("(step 0)")
    expect(page.locator("#verdict")).to_contain_text("have not seen this iteration")
    first = download(page, tmp_path / "first.ply")
    np.testing.assert_array_equal(first.gaussians.means, best.gaussians.means)
    assert (first.gaussians.sh != best.gaussians.sh).any()

    page.get_by_label("Format").click()
    page.get_by_role("option", name="SPZ").click()
    expect(page.locator("#download")).to_contain_text("protected SPZ")
    assert len(download(page, tmp_path / "best.spz").gaussians) == len(best.gaussians)
    assert (tmp_path / "best.spz").stat().st_size < (tmp_path / "best.ply").stat().st_size / 3


def test_a_bad_file_is_explained_and_an_example_then_loads(page, tmp_path):
    (file := tmp_path / "notes.ply").write_text("hello")
    page.locator("#input input[type=file]").set_input_files(file)
    expect(page.locator("#status")).to_contain_text("notes.ply is not a Gaussian splat")
    expect(page.get_by_role("button", name="Start")).to_be_disabled()
    page.get_by_role("button", name="Hat and glasses").click()
    expect(page.get_by_label("Age: models see")).to_have_value("old")
    expect(page.get_by_role("button", name="Start")).to_be_enabled()
    page.get_by_label("Age: models see").click()
    page.get_by_role("option", name="young").click()
    expect(page.get_by_label("Age: decoy")).to_have_value("old")

    page.get_by_role("button", name="Decoy images").click()
    page.get_by_role("button", name="Generate an image").click()
    expect(pictures := page.locator("#decoy-images img")).to_have_count(2)
    first = pictures.nth(1).get_attribute("src")
    page.get_by_role("button", name="Generate again").click()
    expect(pictures.nth(1)).not_to_have_attribute("src", first)
    page.get_by_role("button", name="Use text instead").click()
    expect(pictures.locator("visible=true")).to_have_count(0)


def test_choosing_another_avatar_ends_the_run(page):
    page.get_by_role("button", name="Hat and glasses").click()
    page.get_by_role("button", name="Start").click()
    expect(page.locator("#status")).to_contain_text("s left")
    page.get_by_role("button", name="A smile").click()
    expect(page.get_by_label("Expression: models see")).to_have_value("smiling")
    expect(page.locator("#status")).to_contain_text("Ready")
    page.wait_for_timeout(6000)  # a run that went on would report again
    assert "Ready" in page.locator("#status").inner_text()
    expect(page.get_by_role("button", name="Start")).to_be_enabled()


def test_protect_speech_stop_watch_and_download(page, tmp_path):
    page.get_by_role("tab", name="Audio").click()
    status, start = page.locator("#audio-status"), page.get_by_role("button", name="Start").locator("visible=true")
    (bad := tmp_path / "notes.wav").write_text("hello")
    page.locator("#audio-input input[type=file]").set_input_files(bad)
    expect(status).to_contain_text("notes.wav is damaged")
    expect(start).to_be_disabled()

    page.locator("#audio-input").get_by_label("Clear").click()
    soundfile.write(source := tmp_path / "me.flac", clean := read_sound(SPEECH, seconds=2), RATE)
    page.locator("#audio-input input[type=file]").set_input_files(source)
    expect(status).to_contain_text("2.0 s of sound")
    page.get_by_label("The video's speaker").click()
    start.click()
    expect(status).to_contain_text("has no picture")
    page.get_by_label("The example").click()
    start.click()
    expect(status).to_contain_text("s left")
    page.get_by_role("button", name="Stop").locator("visible=true").click()

    expect(status).to_contain_text("Stopped early")
    expect(page.locator("#audio-verdict")).to_contain_text("Drivers that took no part")
    expect(page.locator("#players .waveform-container")).to_have_count(3)
    video = page.locator("#faces video")
    first = video.get_attribute("src")
    page.get_by_label("MP3").click()
    expect(page.locator(f'#faces video:not([src="{first}"])')).to_be_visible()
    video.evaluate("video => { video.muted = true; return video.play(); }")
    page.wait_for_function("document.querySelector('#faces video').currentTime > 0.2")
    assert video.evaluate("video => [video.videoWidth, video.duration]") == [1024, pytest.approx(2, abs=0.05)]

    with page.expect_download() as event:
        page.locator("#audio-download").click()
    assert event.value.suggested_filename == "me-protected.flac"
    assert 3.5 <= pesq.pesq(RATE, clean, soundfile.read(event.value.path())[0], "wb") < 4.5


def test_two_heads_are_fitted_to_a_protected_video(page, data):
    page.get_by_role("tab", name="Audio").click()
    page.locator("#audio-input input[type=file]").set_input_files(data / "video/hdtf/WDA_BobMenendez_000.mp4")
    expect(status := page.locator("#audio-status")).to_contain_text("Ready")
    page.get_by_label("Training", exact=True).click()
    page.get_by_role("button", name="Start").locator("visible=true").click()
    expect(status).to_contain_text("s left")
    page.get_by_role("button", name="Stop").locator("visible=true").click()
    expect(page.locator("#audio-verdict")).to_contain_text("follows the lips in 100% of the frames")
    page.get_by_role("button", name="Fit two heads").click()
    expect(page.locator("#training-status")).to_contain_text("from the protected video")
    page.locator("#trained video").evaluate("video => { video.muted = true; return video.play(); }")
    page.wait_for_function("document.querySelector('#trained video').currentTime > 0.2")
