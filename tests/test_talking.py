"""Fitting, storing, drawing and differentiating a talking head."""

import av
import numpy as np
import pytest
import safetensors.torch
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from scipy.spatial.transform import Rotation

import faceshell
from faceshell.bench.talking import join
from faceshell.cli import main
from faceshell.data import SPEECH
from faceshell.face.detector import detect_lips
from faceshell.media.sound import RATE, read_sound
from faceshell.media.video import read_frames
from faceshell.splats.moving import draw_round
from faceshell.talking import appearance
from faceshell.talking.mouth import INNER_LIPS, lip_gap, measure_shapes, mouth_box, to_face_space
from faceshell.talking.speaker import correlation
from faceshell.talking.tracking import follow_face


def plain_draw(centres, sigmas, colors, opacities, background):
    _, height, width, _ = background.shape
    pixels = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"), -1) + 0.5
    squares = (pixels - centres[:, :, None, None]).square().sum(-1) / (sigmas[..., None, None] ** 2 + 0.3)
    alphas = (opacities[:, None, None] * torch.exp(-squares / 2)).clamp(max=0.99)
    alphas = alphas * (alphas >= 1 / 255)
    light = torch.cumprod(torch.cat([torch.ones_like(alphas[:, :1]), 1 - alphas], 1), 1)
    return torch.einsum("bnhw,bnc->bhwc", alphas * light[:, :-1], colors) + light[:, -1, ..., None] * background


@given(st.integers(0, 10**6))
def test_moving_gaussians_match_a_plain_twin(seed):
    torch.manual_seed(seed)
    centres, colors, opacities = 24 * torch.rand(2, 30, 2) - 3, torch.rand(2, 30, 3), torch.rand(30) * 0.99 + 0.01
    sigmas, background, pull = 2 * torch.rand(2, 30), torch.rand(2, 13, 18, 3), torch.randn(2, 13, 18, 3)
    results = []
    for draw in (draw_round, plain_draw):
        free = [each.clone().requires_grad_() for each in (centres, colors, opacities)]
        image = draw(free[0], sigmas, *free[1:], background)
        results.append([image, *torch.autograd.grad((image * pull).sum(), free)])
    torch.testing.assert_close(*results, atol=2e-3, rtol=1e-3)


@given(st.integers(0, 10**6))
def test_mouth_shapes_ignore_pose_and_size(rigged, seed):
    rng, face = np.random.default_rng(seed), rigged.face
    faces = face.mesh.numpy() + np.tensordot([[0, 0, 0, 0], [0.1, 0, 0, 0.05], [0, 0, 0, 0]], face.mesh_motion, 1)
    posed = faces @ Rotation.random(3, rng).as_matrix() * rng.uniform(50, 300, (3, 1, 1)) + rng.normal(0, 99, (3, 1, 3))
    shapes = measure_shapes(to_face_space(posed))
    np.testing.assert_allclose(shapes[1] - shapes[0], [0.1, 0, 0, 0.05], atol=0.004)


def test_the_detector_finds_mediapipes_lips(data):
    frames = list(read_frames(data / "video/hdtf/WDA_BobMenendez_000.mp4", stop=45))
    meshes = torch.tensor(follow_face(frames)[5::8, :, :2]).float()
    found = detect_lips(torch.tensor(np.stack(frames[5::8])) / 255, meshes, INNER_LIPS)
    assert (found - meshes[:, INNER_LIPS]).norm(dim=2).mean() < 1.5


@pytest.mark.parametrize("route", [faceshell.projected_gap, faceshell.rendered_gap])
def test_each_route_agrees_with_mediapipe_and_reaches_the_waveform(route, rigged):
    driver, wave = faceshell.load_driver("mel"), torch.tensor(read_sound(SPEECH, seconds=1.6), requires_grad=True)
    gaps = route(rigged, shapes := driver.hear(wave))
    assert correlation(gaps.detach().numpy(), lip_gap(follow_face(rigged.frames(shapes.detach().numpy())))) > 0.9

    (slope,) = torch.autograd.grad(gaps.mean(), wave)
    step = 1e-3 * slope / slope.square().sum()
    with torch.no_grad():
        up, down = (route(rigged, driver.hear(wave + sign * step)).mean() for sign in (1, -1))
    assert (up - down) / 2 == pytest.approx(1e-3, rel=0.35)


def test_teeth_appear_behind_lips_that_were_shut(data):
    head = faceshell.fit_head(data / "heads/nyx.ply")
    shut, wide = head.frames(np.array([[0, 0, 0, 0], [0.16, 0, 0, 0.07]]))
    box = mouth_box(follow_face([wide])[0])
    pale = [np.mean(each[box][..., 1] > np.maximum(0.87 * each[box][..., 0], 130)) for each in (shut, wide)]
    assert pale[1] > pale[0] + 0.03
    assert np.mean(wide[box].max(2) < 50) > 0.03 > 0.005 > np.mean(shut[box].max(2) < 50)


def test_fit_and_talk_follow_a_held_out_clip(data, tmp_path, monkeypatch, capsys):
    clips = sorted((data / "video/grid_s1").iterdir())[::8]
    monkeypatch.setattr(appearance, "MOST_STEPS", 60)
    head, video = str(tmp_path / "a man.head"), tmp_path / "né: 1.mp4"
    assert main(["fit", str(join(clips[:2], tmp_path / "six seconds.mp4")), "-o", head]) == 0
    assert main(["talk", head, str(clips[2]), "-o", str(video)]) == 0
    assert capsys.readouterr().err == ""

    frames = list(read_frames(video))
    assert correlation(lip_gap(follow_face(frames)), lip_gap(follow_face(read_frames(clips[2])))) > 0.75
    assert correlation(read_sound(video), read_sound(clips[2])) > 0.99
    marks = np.stack(frames)[:, 472:500, 170:342].mean(3)
    assert ((marks > 220).mean((1, 2)) > 0.03).all()
    assert ((marks < 70).mean((1, 2)) > 0.5).all()
    with av.open(f"file:{video}") as container:
        picture, sound = container.streams
        assert (picture.name, picture.pix_fmt, picture.average_rate, picture.frames) == ("h264", "yuv420p", 25, 75)
        assert sound.name == "aac"
    assert video.read_bytes().index(b"moov") < video.read_bytes().index(b"mdat")


def test_a_saved_head_draws_and_hears_the_same(rigged, tmp_path):
    again, sound = faceshell.load_head(rigged.save(tmp_path / "a.head")), read_sound(SPEECH, seconds=0.3)
    shapes = rigged.driver.predict(sound)
    np.testing.assert_array_equal(again.driver.predict(sound), shapes)
    torch.testing.assert_close(*(each.render(torch.tensor(shapes)) for each in (again, rigged)), atol=2 / 255, rtol=0)
    with pytest.raises(faceshell.FaceShellError, match="never overwritten"):
        again.save(tmp_path / "a.head")


@pytest.fixture(scope="module")
def stored(rigged, tmp_path_factory):
    file = rigged.save(tmp_path_factory.mktemp("head") / "a.head")
    with safe_open(file, "pt") as opened:
        return file, safetensors.torch.load_file(file), opened.metadata()


def test_any_missing_short_or_broken_part_is_refused(stored, tmp_path):
    file, tensors, about = stored
    versions = [file.read_bytes()[:-100], b"\x80\x04K\x01."]
    for name, tensor in tensors.items():
        versions.append(safetensors.torch.save({key: each for key, each in tensors.items() if key != name}, about))
        versions.append(safetensors.torch.save(tensors | {name: tensor[1:]}, about))
        versions.append(safetensors.torch.save(tensors | {name: tensor * torch.nan}, about))
    for version in versions:
        (tmp_path / "bad.head").write_bytes(version)
        with pytest.raises(faceshell.FaceShellError, match="is not a head, or is damaged"):
            faceshell.load_head(tmp_path / "bad.head")


def test_a_newer_head_says_so(stored, tmp_path):
    safetensors.torch.save_file(stored[1], tmp_path / "new.head", stored[2] | {"version": "2"})
    with pytest.raises(faceshell.FaceShellError, match="newer FaceShell"):
        faceshell.load_head(tmp_path / "new.head")


def test_an_overlong_preview_is_refused(rigged, tmp_path):
    soundfile.write(tmp_path / "long.flac", np.zeros(601 * RATE), RATE)
    with pytest.raises(faceshell.FaceShellError, match="over 10 minutes"):
        faceshell.talk(rigged, tmp_path / "long.flac", tmp_path / "out.mp4")


def test_no_head_takes_a_judge_for_its_driver(portrait):
    with pytest.raises(faceshell.FaceShellError, match="judges protection"):
        faceshell.fit_head(portrait, driver="whisper-judge")
