import contextlib
import csv
import itertools
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import soundfile
import tiny
import torch
from PIL import Image

from faceshell import ATTRIBUTES, Options, Recipe
from faceshell.audio.masking import power_of, stft
from faceshell.audio.perturbation import Perturbation
from faceshell.audio.recipe import AudioOptions
from faceshell.avatar.encoders import load_encoder
from faceshell.avatar.pixels import resize
from faceshell.avatar.recipe import RECIPES
from faceshell.avatar.targets import Target
from faceshell.avatar.views import View
from faceshell.bench import speed, statistics
from faceshell.bench.audio import baselines as sound_baselines
from faceshell.bench.audio.driving import cdpam
from faceshell.bench.avatar import methods, scoring
from faceshell.bench.avatar.baselines import BASELINES, perturb
from faceshell.bench.avatar.distortions import DISTORTIONS
from faceshell.cli import main
from faceshell.data import EXAMPLES, SPEECH
from faceshell.face.landmarks import find_landmarks
from faceshell.media.sound import RATE, read_sound
from faceshell.media.video import SOUND_RATE, read_frames, write_video
from faceshell.talking.mouth import lip_gap
from faceshell.talking.tracking import follow_face

LABELS = {name: next(iter(attribute.labels)) for name, attribute in ATTRIBUTES.items()}
DECOYS = {name: ATTRIBUTES[name].labels[label].unlike for name, label in LABELS.items()}


def rows_of(file):
    return list(csv.DictReader(file.read_text().splitlines()))


def test_intervals_match_worked_examples():
    assert statistics.rate([(40, 130), (41, 133)]) == "0.31 (0.26 to 0.37)"  # Newcombe 1998: 81 of 263
    assert statistics.mean([1, 2, 3, None, np.nan]) == "2.00 ± 2.48"  # t is 4.303 for two degrees of freedom
    assert statistics.rate([(0, 0)]) == statistics.mean([]) == "-"


@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_gains_on_its_target_within_its_limit(james, tiny_clip, name):
    view, target = View.of(james, (0, 0)), Target(load_encoder(tiny_clip), LABELS, DECOYS)
    change, _ = perturb(name, view, [target], Options(steps=12), matched=False)

    def score(image):
        small = resize(image, 64)
        if name != "v-attack":
            return target.encoder.embed_image(small) @ target.anchor
        values, labels = target.encoder.embed_values(small), target.encoder.labels
        return sum((values @ (labels[each][at] - labels[each][0])).mean() for each, at in target.indices.items())

    if name != "noise":
        assert change.abs().max() <= BASELINES[name].limit + 1e-6 and score(view.clean() + change) > score(view.clean())
        change, _ = perturb(name, view, [target], Options(steps=12), matched=True)
    assert 36.1 < -10 * view.errors(change)[0].log10() < 37


def test_every_ablation_and_distortion_changes_something(james):
    plain = {base: methods.recipe_of(base, ("a", "b")) for base in RECIPES}
    for name in set(methods.ABLATIONS) - {"one-attribute", "50k"}:
        assert any(methods.recipe_of(f"{base}:{name}", ("a", "b")) != recipe for base, recipe in plain.items())
    view = View.of(james, (0, 0))
    for name, change in DISTORTIONS.items():
        image = np.array(Image.fromarray(change.finish(change.render(james, view), view)).resize((384, 384)))
        assert np.abs(image - view.image.astype(float)).mean() > 0.2
        assert (np.ptp(find_landmarks(image)[:, 1]) > 280) == (name == "tight crop")


def test_the_avatar_benchmark_is_sharded_resumed_and_scores_a_folder(james, data, tiny_clip, tmp_path, monkeypatch):
    monkeypatch.setitem(RECIPES, "default", Recipe(views=((0, 0),), wide_views=(), shell_size=2000))
    monkeypatch.setattr(scoring, "Lpips", lambda clean, size, real=scoring.Lpips: real(clean, 32))
    (first := tmp_path / "=1+1.ply").symlink_to(james.source)
    inputs, out, theirs = [str(first), str(data / "heads/nyx.ply")], tmp_path / "out", tmp_path / "theirs"
    shared = [
        "--steps",
        "1",
        "--encoder",
        tiny_clip,
        "--judge",
        tiny.judge("blip-2", tmp_path / "judge"),
        "-o",
        str(out),
    ]
    command = ["bench", "avatar", *inputs, "--recipes", "noise,default:one-attribute", *shared]
    assert main([*command, "--shard", "1/2"]) == 0
    rows = rows_of(out / "avatar.csv")
    assert {row["input"] for row in rows} == {"'=1+1.ply"} and [row["distortion"] for row in rows[2:12]] == [
        *DISTORTIONS
    ]
    assert float(rows[0]["face_psnr"]) == pytest.approx(36.1, abs=0.2) and float(rows[-1]["face_psnr"]) > 36
    answers = [row for row in rows_of(out / "avatar_answers.csv") if row["method"] != "noise"]
    assert len(answers) == 14 and {row["attribute"] for row in answers if row["decoy"] != "keep"} == {"gender"}

    assert main([*command, "--shard", "2/2"]) == 0
    with patch("faceshell.bench.avatar.measure", side_effect=AssertionError):
        assert main(command) == 0
    assert len(rows_of(out / "avatar.csv")) == 2 * len(rows)
    assert (out / "avatar.html").read_text().count("data:image/png") == 6

    theirs.mkdir()
    Image.open(out / "views/nyx.ply.png").point(lambda level: max(level - 5, 0)).save(theirs / "nyx.png")
    assert main(["bench", "avatar", inputs[1], "--recipes", f"folder:{theirs}", "--distort", "none", *shared]) == 0
    own, _ = rows_of(out / "avatar.csv")
    assert own["method"] == "folder:theirs" and float(own["face_psnr"]) == pytest.approx(20 * np.log10(51), abs=0.05)


@pytest.mark.parametrize(
    "arguments", ["avatar --recipes best", "avatar --recipes noise:25k", "audio --recipes m-attack"]
)
def test_a_wrong_method_is_refused(arguments, tmp_path, capsys):
    assert main(["bench", *arguments.split(), "-o", str(tmp_path)]) == 1
    assert "choose from" in capsys.readouterr().err


def test_the_steps_benchmark_writes_its_table(tmp_path, monkeypatch):
    monkeypatch.setattr("faceshell.bench.steps.REPEATS", 2)
    monkeypatch.setitem(RECIPES, "default", replace(RECIPES["default"], views=((0, 0),), wide_views=()))
    assert main(["bench", "steps", str(min(EXAMPLES.glob("*.ply"))), "-o", str(tmp_path)]) == 0
    [row] = rows_of(tmp_path / "steps.csv")
    assert 0 < float(row["encoder_share"]) < 1 and row["encoder_share"] in (tmp_path / "steps.html").read_text()


def test_noise_lies_at_the_masking_threshold_and_cdpam_hears_it():
    clean = torch.from_numpy(read_sound(SPEECH, seconds=2))[None]
    noise = sound_baselines._noise(clean, iter(()), np.random.default_rng(0))
    threshold = Perturbation(clean, bandwidth=RATE, free_phase=True).threshold
    by_band = (power_of(stft(noise)).sum(2) / threshold.sum(2))[0, 4:240]
    assert 10 * by_band.log10().abs().median() < 3
    part = slice(RATE, RATE + 4000)
    distances = [cdpam(clean[0, part].numpy(), (clean + gain * noise)[0, part].numpy()) for gain in (0, 0.3, 3)]
    assert distances == sorted(distances) and distances[2] > 2 * distances[0]


def test_the_audio_benchmark_scores_a_baseline_on_every_channel(tmp_path):
    soundfile.write(file := tmp_path / "me.wav", read_sound(SPEECH, start=0.3, seconds=1.5), RATE)
    assert (
        main(["bench", "audio", str(file), "--recipes", "antifake,silencer", "--steps", "3", "-o", str(tmp_path)]) == 0
    )
    [row] = rows_of(tmp_path / "audio.csv")
    assert float(row["snr"]) == pytest.approx(15, abs=0.5)
    assert all(0 < float(row[f"{kind}_{way}"]) < 1.5 for kind in ("seen", "unseen") for way in ("mp3", "opus", "8khz"))


def test_the_silencer_shuts_the_lips_that_a_tracker_sees(data, tmp_path):
    source = data / "video/hdtf/WDA_BobMenendez_000.mp4"
    frames = list(itertools.islice(read_frames(source), 20, 28))
    clip = write_video(tmp_path / "a.mp4", frames, read_sound(source, rate=SOUND_RATE, seconds=1))
    cost, _ = sound_baselines.silence_picture(clip, tmp_path / "b.mp4", AudioOptions(steps=3))
    before, after = (lip_gap(follow_face(read_frames(tmp_path / name))).mean() for name in ("a.mp4", "b.mp4"))
    assert after < 0.8 * before and 24 < cost["face_psnr"] < 45


def test_the_speed_benchmark_times_a_verb_every_way_at_both_sizes(james, tmp_path, monkeypatch):
    monkeypatch.setattr(speed, "VERBS", {"render": speed.VERBS["render"]})
    monkeypatch.setattr(speed, "served", lambda: contextlib.nullcontext(("", 0)))  # test_hosting.py uses a real one
    monkeypatch.setattr(speed, "call_api", lambda *_, **__: None)
    assert main(["bench", "speed", str(james.source), "-o", str(tmp_path)]) == 0
    assert 'class="gallery"' not in (tmp_path / "speed.html").read_text("utf-8")
    rows = rows_of(tmp_path / "speed.csv")
    assert [row["verb"] for row in rows] == ["'--help", "app", "render", "render"]
    assert [row["size"] for row in rows[2:]] == ["20,018 Gaussians", "200,180 Gaussians"]
    assert all(float(row[way]) > 0 for row in rows[2:] for way in speed.WAYS)
