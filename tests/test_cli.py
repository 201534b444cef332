import json
import os
import pty
import select
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import faceshell
from faceshell.cli import main
from faceshell.data import EXAMPLES

EXAMPLE = min(EXAMPLES.glob("*.ply"))
COMMAND = [sys.executable, "-m", "faceshell"]


def assert_one_sentence(text, cause):
    assert text.startswith("faceshell: ") and text.endswith(".\n") and text.count("\n") == 1
    assert cause in text and "; " in text


def test_lift_then_render(portrait, tmp_path):
    head, picture = tmp_path / "new folder/head.ply", tmp_path / "head.png"
    assert main(["lift", str(portrait), "-o", str(head)]) == 0
    assert main(["render", str(head), "-o", str(picture), "--azimuth", "-25"]) == 0
    np.testing.assert_array_equal(Image.open(picture), faceshell.lift_photo(portrait).render(azimuth=-25))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.ply -o out.ply", "no file at"),
        ("wall.jpg -o out.ply", "No face"),
        ("shoulder.ply -o out.ply", "No face"),
        ("notes.txt -o out.ply", "not a Gaussian splat"),
        ("cut.ply -o out.ply", "cut off"),
        ("head.ply -o out.ply --decoy age=ancient", "not a label of age"),
        ("head.ply -o out.ply --decoy height=tall", "no attribute"),
        ("head.ply -o out.ply --decoy-image notes.txt", "not a readable image"),
        ("head.ply -o out.ply --judge model@http://user:secret@127.0.0.1/v1", "not an endpoint"),
        ("head.ply -o out.ply --seconds 0", "no time"),
        ("head.ply -o head.ply", "never overwritten"),
        ("head.ply -o out.sog", "no format that can be written"),
        ("head.ply -o out.zip", "written as a zip"),
        ("head.ply -o out.ply --up -y --front y", "one line"),
        ("head.ply -o out.ply --report notes.txt", "not a folder"),
    ],
)
def test_bad_input_gets_one_sentence_and_no_file(tmp_path, monkeypatch, capfd, arguments, cause):
    monkeypatch.chdir(tmp_path)
    head = faceshell.load_avatar(EXAMPLE)
    head.save("head.ply")
    faceshell.Avatar(head.gaussians[head.gaussians.means[:, 1] < -0.12][::9], head.frame).save("shoulder.ply")
    Image.effect_noise((300, 200), 40).save("wall.jpg")
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "cut.ply").write_bytes(EXAMPLE.read_bytes()[:100_000])
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["avatar", *arguments.split()]) == 1
    assert_one_sentence(capfd.readouterr().err, cause)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_a_model_that_cannot_be_downloaded(tmp_path):
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    done = subprocess.run(
        [*COMMAND, "avatar", EXAMPLE, "-o", tmp_path / "out.ply"], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert_one_sentence(done.stderr, "could not be downloaded")
    assert not (tmp_path / "out.ply").exists()


def test_help_does_not_load_the_heavy_libraries():
    script = "import sys, faceshell.cli; print({'torch', 'numba', 'gradio', 'mediapipe'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_ctrl_c_keeps_the_best_so_far(tmp_path):
    terminal, child = pty.openpty()
    arguments = [
        "avatar",
        EXAMPLE,
        "-o",
        tmp_path / "out.ply",
        "--seconds",
        "600",
        "--report",
        tmp_path,
        "--decoy",
        "age=keep",
    ]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "200"}
    with subprocess.Popen([*COMMAND, *arguments], stdout=child, stderr=subprocess.PIPE, env=environment) as process:
        screen, interrupted = b"", False
        while process.poll() is None:
            if select.select([terminal], [], [], 0.2)[0]:
                screen += os.read(terminal, 2**16)
            if b"s left" in screen and not interrupted:
                process.send_signal(signal.SIGINT)
                interrupted = True
        assert (process.returncode, process.stderr.read()) == (0, b"")
    record = json.loads((tmp_path / "report.json").read_text())
    assert 0 < record["steps"] < 200
    assert record["decoys"]["age"] == "keep"
    assert record["metrics"]["face_psnr"] >= 36
    assert (faceshell.load_avatar(tmp_path / "out.ply").render() != faceshell.load_avatar(EXAMPLE).render()).any()
