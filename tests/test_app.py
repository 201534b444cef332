"""The app as visitors meet it: a real server, in real Chromium."""

import io
import re
import shutil

import httpx
import numpy as np
import pesq
import psutil
import pytest
import soundfile
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import faceshell
from faceshell import models
from faceshell.bench.serving import served
from faceshell.data import SPEECH
from faceshell.face.landmarks import find_largest_face
from faceshell.media.sound import RATE, read_sound
from faceshell.media.video import FPS, SOUND_RATE, read_frames, write_video

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="there is no Chromium on the PATH")
FLAGS = ["--enable-unsafe-swiftshader", "--disable-background-networking", "--disable-component-update"]
SANDBOX = "allow-downloads allow-forms allow-modals allow-same-origin allow-scripts"
PATIENCE = 180_000  # ms; the first run downloads models and compiles kernels
expect.set_options(timeout=PATIENCE)
# The server's word that it took an order comes after that order's first news, as on a busy machine or a poor line.
LATE = """window.fetch = ((fetch) => async (url, options) => {
  const response = await fetch(url, options);
  if (String(url).includes("/queue/join")) await new Promise((done) => setTimeout(done, 700));
  return response;
})(window.fetch)"""


@pytest.fixture(scope="module")
def server(tiny_diffusion):
    with served(variables={models.FOLDER_VARIABLE: str(tiny_diffusion)}) as (address, pid):
        yield address, psutil.Process(pid)


@pytest.fixture
def visit(server):
    """Opens the page for a new visitor. None may ask another host for anything, or be refused by this one."""
    with sync_playwright() as playwright:
        browser, requests = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS), []
        refused, hub = [], f"{server[0]}/robots.txt".replace("127.0.0.1", "localhost")

        def opened(*, viewer=False, framed=False, late=False, **options):
            page = browser.new_context(**options).new_page()
            page.set_default_timeout(PATIENCE)
            page.on("request", lambda request: requests.append(request.url))
            page.on("response", lambda response: response.status >= 400 and refused.append(response.url))
            if not viewer:  # which takes seconds of both cores
                page.route("**/saved/avatar/viewer.splat", lambda route: route.abort())
            if late:
                page.add_init_script(LATE)
            if framed:  # by another site, as on the Hub
                page.goto(hub)
                page.set_content(f'<iframe src="{server[0]}" width="1200" height="700" sandbox="{SANDBOX}"></iframe>')
                page = page.frames[1]
            else:
                page.goto(server[0])
            expect(page.locator("#status")).to_contain_text("A saved run")
            return page

        yield opened
    assert [url for url in requests if not url.startswith((server[0], hub, "data:", "blob:"))] == refused == []


def button(page, name):
    return page.get_by_role("button", name=name).locator("visible=true")


def train_until_stopped(page):
    button(page, "Advanced settings").click()
    page.get_by_label("number input for Seconds of training").fill("600")


def download(page, name, path):
    with page.locator(name).page.expect_download() as event:
        page.locator(name).click()
    event.value.save_as(path := path / event.value.suggested_filename)
    return path


def assert_viewer_draws_a_face(page):
    expect(page.locator("#viewer canvas")).to_be_visible()
    for _ in range(30):
        picture = np.array(Image.open(io.BytesIO(page.locator("#viewer").screenshot())).convert("RGB"))
        if find_largest_face(picture) is not None:
            return
        page.wait_for_timeout(500)
    pytest.fail("the viewer shows no face")


def assert_plays(page, name):
    page.locator(f"{name} video").evaluate("video => { video.muted = true; return video.play(); }")
    page.wait_for_function(f"document.querySelector('{name} video').currentTime > 0.2")
    page.locator(f"{name} video").evaluate("video => video.pause()")


def assert_redraws(page, name):
    line = page.locator(f"{name} .mark-line path").first
    expect(line).to_have_attribute("d", re.compile("M"))
    expect(line).not_to_have_attribute("d", line.get_attribute("d"))


def assert_goes_idle(server):
    """Long before the run that was under way would end. `bench app` times it."""
    processes = server[1].children()
    assert any(max(each.cpu_percent(0.3) for each in processes) < 10 for _ in range(25))


def test_each_tab_opens_on_a_saved_run_on_a_dark_phone(visit, tmp_path):
    page = visit(viewer=True, color_scheme="dark", viewport={"width": 360, "height": 740})
    expect(page.locator("body.dark #verdict")).to_contain_text("Judges now answer with the decoy")
    expect(page.locator("#views img")).to_have_count(6)
    assert_viewer_draws_a_face(page)
    page.get_by_role("group", name="Before and after").press("ArrowRight")
    expect(page.locator("#compare img").last).to_have_attribute("style", re.compile(r"inset\(0px 0px 0px (59|6\d)"))
    assert len(faceshell.load_avatar(download(page, "#download", tmp_path)).gaussians) > 50_000
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.get_by_role("tab", name="Audio").click()
    expect(page.locator("#audio-result")).to_contain_text("Result of the saved run")
    page.get_by_label("Took no part").click()
    expect(page.locator('#faces video[src$="none-unseen.mp4"]')).to_be_visible()
    assert_plays(page, "#faces")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_upload_train_stop_and_download_an_avatar(visit, james, tmp_path):
    page = visit()
    page.locator("#input input[type=file]").set_input_files(james.source)
    expect(page.get_by_label("Gender: decoy")).to_have_value("woman")
    expect(button(page, "Start")).to_be_enabled()
    page.get_by_label("Age: decoy").click()
    page.get_by_role("option", name="leave alone").click()
    train_until_stopped(page)
    button(page, "Start").click()

    held_out = page.locator("#views img").nth(5)
    expect(page.locator("#status")).to_contain_text("s left")
    expect(held_out).not_to_have_attribute("src", held_out.get_attribute("src"))
    assert_redraws(page, "#curves")
    expect(page.locator("#curves")).to_contain_text("SFace")
    expect(page.locator("#curves .mark-line path[d^=M]")).to_have_count(3)
    button(page, "Stop").click()

    expect(page.locator("#status")).to_contain_text("Stopped early")
    best = faceshell.load_avatar(download(page, "#download", tmp_path))
    np.testing.assert_array_equal(best.gaussians.means, james.gaussians.means)
    assert_viewer_draws_a_face(page)
    button(page, "Ask the judges").click()
    expect(page.locator("#verdict")).to_contain_text("Judges now answer with the decoy")
    expect(page.locator("#verdict tr", has_text="Age")).to_contain_text("keep")

    page.locator("#iteration input[type=number]").fill("0")
    expect(page.locator("#download")).to_contain_text("(step 0)")
    expect(page.locator("#verdict")).to_contain_text("have not seen this iteration")
    first = faceshell.load_avatar(plain := download(page, "#download", tmp_path))
    np.testing.assert_array_equal(first.gaussians.means, best.gaussians.means)
    assert (first.gaussians.sh != best.gaussians.sh).any()

    page.get_by_label("Format").click()
    page.get_by_role("option", name="SPZ").click()
    expect(page.locator("#download")).to_contain_text("protected SPZ")
    assert len(faceshell.load_avatar(packed := download(page, "#download", tmp_path)).gaussians) == len(best.gaussians)
    assert packed.stat().st_size < plain.stat().st_size / 3

    picture = page.locator("#compare img").first.get_attribute("src")
    assert page.request.get(picture).status == 200
    assert page.context.browser.new_context().request.get(picture).status == 403


def test_a_bad_file_is_explained_and_an_example_then_loads_by_keyboard(visit, tmp_path):
    page = visit()
    (file := tmp_path / "a & b.ply").write_text("hello")
    page.locator("#input input[type=file]").set_input_files(file)
    expect(page.locator("#status")).to_contain_text("b.ply is not a Gaussian splat")
    expect(button(page, "Start")).to_be_disabled()
    button(page, "A smile").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_contain_text("Ready")
    expect(page.get_by_label("Age: models see")).to_have_value("old")
    page.get_by_label("Age: models see").click()
    page.get_by_role("option", name="young").click()
    expect(page.get_by_label("Age: decoy")).to_have_value("old")

    button(page, "Decoy images").click()
    button(page, "Generate an image").click()
    expect(pictures := page.locator("#decoy-images img")).to_have_count(2)
    button(page, "Use text instead").click()
    expect(pictures.locator("visible=true")).to_have_count(0)

    button(page, "Face not found?").click()
    page.get_by_label("Middle of the head").fill("<i>here</i>")
    page.get_by_label("Forehead to chin").fill("1")
    button(page, "Look again").click()
    expect(page.locator("#status")).to_contain_text("<i>here</i>")


def test_visitors_queue_and_a_run_ends_with_its_file_or_its_page(server, visit, james):
    first, second = visit(late=True), visit()
    first.locator("#input input[type=file]").set_input_files(james.source)
    expect(first.locator("#status")).to_contain_text("Ready")
    train_until_stopped(first)
    button(first, "Start").dblclick()  # which is one job
    expect(first.locator("#status")).to_contain_text("s left")

    for page in (first, second):
        page.get_by_role("tab", name="Audio").click()
        button(page, "Synthetic speech").click()  # which is read during the run
        button(page, "Start").click()
        expect(status := page.locator("#audio-status")).to_contain_text("Waiting: number 1 in line")
        button(page, "Stop").click()
        expect(status).to_contain_text("Stopped")
    button(second, "Start").click()
    expect(status).to_contain_text("in line")

    first.get_by_role("tab", name="Avatar").click()
    button(first, "A smile").click()
    expect(status).to_contain_text("Training")
    expect(first.locator("#status")).to_contain_text("Ready")
    expect(first.get_by_label("Expression: models see")).to_have_value("smiling")
    second.close()
    assert_goes_idle(server)
    assert "Ready" in first.locator("#status").inner_text()


def test_protect_speech_stop_watch_and_download_in_another_sites_frame(visit, tmp_path):
    page = visit(framed=True)
    page.get_by_role("tab", name="Audio").click()
    status, start = page.locator("#audio-status"), button(page, "Start")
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
    expect(status).to_contain_text("Training")
    assert_redraws(page, "#audio-curves")
    button(page, "Stop").click()

    expect(status).to_contain_text("The result is below")
    assert (file := download(page, "#audio-download", tmp_path)).name == "me-protected.flac"
    assert 3.5 <= pesq.pesq(RATE, clean, soundfile.read(file)[0], "wb") < 4.5
    if "Stopped early" in status.inner_text():  # a quick machine may have finished
        button(page, "Ask the drivers").click()
    expect(page.locator("#audio-verdict")).to_contain_text("Drivers that took no part")
    expect(page.locator("#players .waveform-container")).to_have_count(3)
    page.get_by_label("MP3").click()
    expect(video := page.locator('#faces video[src$="mp3-seen.mp4"]')).to_be_visible()
    assert_plays(page, "#faces")
    assert video.evaluate("video => [video.videoWidth, video.duration]") == [1024, pytest.approx(2, abs=0.05)]
    assert httpx.get(video.get_attribute("src"), trust_env=False).status_code == 403


def test_two_heads_are_fitted_to_a_protected_video(visit, data, tmp_path):
    page, source = visit(), data / "video/hdtf/WDA_BobMenendez_000.mp4"
    frames = (frame[::2, ::2].copy() for frame in read_frames(source, stop=5 * FPS + 2))
    clip = write_video(tmp_path / "clip.mp4", frames, read_sound(source, rate=SOUND_RATE))
    page.get_by_role("tab", name="Audio").click()
    page.locator("#audio-input input[type=file]").set_input_files(clip)
    expect(status := page.locator("#audio-status")).to_contain_text("Ready")
    page.get_by_label("Training", exact=True).click()
    button(page, "Start").click()
    expect(status).to_contain_text("Training")
    button(page, "Stop").click()
    expect(status).to_contain_text("Stopped early")
    button(page, "Fit two heads").click()
    expect(page.locator("#training-status")).to_contain_text("from the protected video")
    assert_plays(page, "#trained")
