import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import scenes
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from skimage.metrics import peak_signal_noise_ratio

import faceshell
from faceshell import ATTRIBUTES, FaceShellError, Options, Preview, Progress, Recipe, models
from faceshell.avatar.answers import Answers
from faceshell.avatar.encoders import load_encoder
from faceshell.avatar.pixels import blur
from faceshell.avatar.result import Checkpoint
from faceshell.avatar.shell import grow_shell
from faceshell.avatar.targets import Target, suggest_decoys, urgency
from faceshell.avatar.views import training_views
from faceshell.face.landmarks import find_landmarks
from faceshell.face.search import find_head
from faceshell.media.images import read_image
from faceshell.splats.formats import read_file
from faceshell.splats.raster import rasterize

HELD_OUT = {"azimuth": 15, "elevation": 15}
QUICK = Recipe(wide_views=())


def rows(gaussians):
    parts = (
        gaussians.means,
        gaussians.quats,
        gaussians.log_scales,
        gaussians.logits,
        gaussians.sh.reshape(len(gaussians), -1),
    )
    return [row.tobytes() for row in np.column_stack(parts)]


def psnrs(clean, protected):
    """Face and rest, measured without the product's own masks and sums."""
    before, after = clean.render(**HELD_OUT), protected.render(**HELD_OUT)
    hull = cv2.convexHull(find_landmarks(before)[:, :2].round().astype(np.int32))
    face = cv2.fillConvexPoly(np.zeros((384, 384), np.uint8), hull, 1) > 0
    return [peak_signal_noise_ratio(before[part], after[part]) for part in (face, ~face & (before.min(2) < 250))]


def progress(avatar, **choices):
    return [event for event in faceshell.train_avatar(avatar, Options(**choices)) if isinstance(event, Progress)]


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    folder, events = tmp_path_factory.mktemp("run"), []
    source = folder / "<b>née & co.ply"
    faceshell.lift_photo(data / "portraits/london_126_smiling.jpg").save(source)
    verdict = faceshell.protect_avatar(source, folder / "out.ply", report=folder, steps=40, on_event=events.append)
    return faceshell.load_avatar(source), faceshell.load_avatar(folder / "out.ply"), verdict, events, folder


def test_an_unseen_judge_is_misled_and_the_face_is_kept(run):
    clean, protected, verdict, _, _ = run
    assert verdict.answers[models.BLIP.name].turned[0] >= 2
    assert verdict.comparison.metrics["identity"] >= 0.8
    face, rest = psnrs(clean, protected)
    assert 36 <= face < 40
    assert rest >= 32
    assert verdict.comparison.metrics["face_psnr"] == pytest.approx(face, abs=0.1)
    np.testing.assert_array_equal(protected.render(**HELD_OUT), verdict.comparison.after)


def test_the_base_is_frozen_and_the_shell_is_mixed_in(lifted):
    clean, best = lifted, progress(lifted, steps=6, method="shell", recipe=QUICK)[-1].best
    protected = best.avatar
    assert best.checkpoints[-1].loss < best.checkpoints[0].loss - 0.02
    base = set(rows(clean.gaussians))
    is_shell = np.array([row not in base for row in rows(protected.gaussians)])
    assert base <= set(rows(protected.gaussians))
    assert 10_000 < is_shell.sum() <= 50_000
    assert is_shell[:1000].mean() == pytest.approx(is_shell[-1000:].mean(), abs=0.1)
    assert protected.gaussians.opacities[is_shell].min() > 0.1
    for name in ("quats", "log_scales"):  # no copy can be paired with its parent by an equal value
        shell, frozen = (getattr(protected.gaussians, name)[rows] for rows in (is_shell, ~is_shell))
        assert not {row.tobytes() for row in shell} & {row.tobytes() for row in frozen}


@pytest.mark.parametrize("kind", [".spz", ".splat", ".compressed.ply"])
def test_the_promise_holds_in_a_format_that_rounds(run, tmp_path, kind):
    clean, _, verdict, _, _ = run
    protection = verdict.protection.meant_for(kind)
    stored = replace(clean, gaussians=read_file(protection.avatar.save(tmp_path / f"a{kind}")).gaussians)
    face, rest = psnrs(clean, stored)
    assert 36 <= face < verdict.comparison.metrics["face_psnr"] + 1 and rest >= 32
    np.testing.assert_array_equal(stored.render(**HELD_OUT), protection.held_out_image())


def test_a_format_that_drops_harmonics_is_measured_against_itself(james):
    sh = np.concatenate([james.gaussians.sh, np.full((len(james.gaussians), 3, 3), 0.08)], axis=1)
    best = progress(replace(james, gaussians=replace(james.gaussians, sh=sh)), steps=1, recipe=QUICK)[-1].best
    splat = best.meant_for(".splat")
    assert splat.rounded and not best.meant_for(".spz").rounded
    assert psnrs(james, splat.exported)[0] >= 35.5
    np.testing.assert_array_equal(splat.meant_for(".ply").held_out.image, best.held_out.image)


def test_a_format_that_would_ruin_the_head_is_refused_before_training(james, tmp_path):
    tiny = scenes.moved(james.gaussians, Rotation.identity(), 1e-3)  # below SPZ's smallest radius
    with pytest.raises(FaceShellError, match="SPZ cannot hold"):
        faceshell.protect_avatar(replace(james, gaussians=tiny, frame=find_head(tiny)), tmp_path / "a.spz")


def test_a_shell_covers_a_head_of_far_more_gaussians(lifted):
    visibility = rasterize(lifted.gaussians, camera := lifted.frame.camera(size=768)).visibility / 4
    layer = grow_shell(lifted.gaussians, visibility, lifted.frame, 4000, np.random.default_rng(0))
    shown = rasterize(layer.gaussians, camera).visibility
    assert shown[layer.trainable.rows].sum() > 0.15 * shown.sum()


def test_every_saved_iteration_keeps_the_promise(run):
    clean, _, verdict, events, _ = run
    assert [each.step for each in verdict.protection.checkpoints] == list(range(0, 41, 2))
    for index in range(1, 21):
        face, rest = psnrs(clean, verdict.protection.at(index).avatar)
        assert face >= 36 and rest >= 32
    assert all(len(event.images) == 6 for event in events if isinstance(event, Preview))


def test_the_report_holds_the_verdict_and_names_stay_text(run):
    folder = run[-1]
    page, record = (folder / "report.html").read_text(), json.loads((folder / "report.json").read_text())
    assert "&lt;b&gt;née &amp; co" in page and "<b>née" not in page
    assert page.count("data:image/png") == 4
    assert set(record["judges"]) == {models.BLIP.name, models.SMOLVLM.name}
    for judge, result in record["judges"].items():
        assert list(result["attributes"]) == list(ATTRIBUTES)
        for name, row in result["attributes"].items():
            assert (judge in record["gets_through"].get(name, [])) == (row["after"] == row["before"] != row["decoy"])


@pytest.mark.parametrize("method", ["shell", "recolor"])
@pytest.mark.parametrize(("strength", "least"), [("subtle", 39), ("strong", 32)])
def test_the_promise_holds_against_a_reckless_recipe(james, method, strength, least):
    reckless = replace(QUICK, rate=30, chroma_weight=0, skin_weight=0)
    best = progress(james, steps=3, method=method, strength=strength, recipe=reckless)[-1].best
    face, rest = psnrs(james, best.avatar)
    assert least <= face < least + 8
    assert rest >= least - 4


def test_recolouring_changes_only_colour_and_is_repeatable(james):
    sh = np.concatenate([james.gaussians.sh, np.full((len(james.gaussians), 15, 3), 0.01)], axis=1)
    avatar = replace(james, gaussians=replace(james.gaussians, sh=sh))
    first, again, other = (
        progress(avatar, steps=2, method="recolor", seed=seed, recipe=QUICK)[-1].best.avatar.gaussians
        for seed in (1, 1, 2)
    )
    assert rows(first) == rows(again) != rows(other)
    assert (first.sh[:, 0] != avatar.gaussians.sh[:, 0]).any(1).mean() > 0.3
    first.sh[:, 0] = avatar.gaussians.sh[:, 0]
    assert rows(first) == rows(avatar.gaussians)


def test_the_papers_clamp_leaves_a_faint_shell(james):
    best = progress(james, steps=6, recipe=replace(QUICK, opacity_clamp=True))[-1].best.at(-1)
    assert best.avatar.gaussians.opacities[best.layer.trainable.rows].max() < 0.06


def test_decoy_images_guesses_and_wishes_decide_the_decoys(lifted, data):
    picture = data / "portraits/london_061_smiling.jpg"
    choices = {"decoy_images": [picture], "decoys": {"Age": "OLD"}, "guesses": {"hair_color": "black"}}
    best = progress(lifted, steps=10, recipe=QUICK, **choices)[-1].best
    expected = {"gender": "man", "ethnicity": "black", "hair_color": "keep", "age": "old"}
    assert expected.items() <= best.decoys.items()
    look = load_encoder(models.SIGLIP.name).look
    wanted = look(read_image(picture))
    assert look(best.held_out_image()) @ wanted > look(best.held_out.image) @ wanted


def test_a_run_goes_on_without_a_face_model_and_says_why(james, monkeypatch, tmp_path):
    (broken := tmp_path / "face.onnx").write_bytes(b"not a model")
    monkeypatch.setenv(models.IDENTITY_VARIABLE, str(broken))
    last = progress(james, steps=1, method="recolor", recipe=QUICK)[-1]
    assert "identity" not in last.metrics
    assert "not an ArcFace or SFace" in last.best.identity


def test_stopping_before_training_writes_nothing(james, tmp_path):
    with pytest.raises(FaceShellError, match="stopped before training"):
        faceshell.protect_avatar(james, tmp_path / "out.ply", should_stop=lambda: True)
    assert not list(tmp_path.iterdir())


def test_outcomes_and_rates():
    before = dict(zip(ATTRIBUTES, ["man", "old", "black", "wavy", "brown", "serious", "black"], strict=True))
    decoys = dict(zip(ATTRIBUTES, ["woman", "old", "blond", "curly", "keep", "smiling", "white"], strict=True))
    answers = Answers(before, before | {"gender": "woman", "hair_color": "red"}, decoys)
    outcomes = ["decoy", "decoy already", "changed", "gets through", "left alone", "gets through", "gets through"]
    assert list(map(answers.outcome, ATTRIBUTES)) == outcomes
    assert (answers.injection, answers.mismatch) == (1 / 5, 2 / 7)


@pytest.fixture(scope="module")
def front(lifted):
    return training_views(lifted, Recipe(views=((0, 0),), wide_views=()))[0]


def test_least_is_hidden_where_people_look(front):
    dots = 0.05 * torch.randn(384, 384, generator=torch.Generator().manual_seed(0))

    def left(x, y, color=(1.0, 1.0, 1.0), recipe=QUICK):
        hidden = front.tolerance.hidden(torch.tensor(color)[:, None, None] * dots, 1.0, recipe)
        return float(hidden[:, int(y) - 4 : int(y) + 4, int(x) - 4 : int(x) + 4].square().mean().sqrt())

    cheek, lips, hair = front.mesh[50, :2], front.mesh[13, :2], front.mesh[10, :2] - [0, 40]
    assert left(*hair) > 1.5 * left(*cheek)
    assert left(*hair) > 1.5 * left(*hair, color=(1.0, -2.0, 1.0))
    assert left(*lips, recipe=replace(QUICK, landmark_weight=0)) > 1.2 * left(*lips)


@given(st.integers(0, 999), st.floats(0.01, 0.2))
def test_a_faint_change_is_kept_whole_and_a_large_one_only_shrinks(front, seed, size):
    noise = blur(torch.randn(3, 384, 384, generator=torch.Generator().manual_seed(seed)), 1)
    torch.testing.assert_close(front.tolerance.hidden(1e-3 * noise, 1.0, QUICK), 1e-3 * noise)
    assert front.tolerance.hidden(10 * size * noise, 1.0, QUICK).norm() < (10 * size * noise).norm()


def test_effort_goes_to_the_attributes_that_have_not_turned(lifted):
    encoder, guesses = load_encoder(models.SIGLIP.name), faceshell.guess_attributes(lifted)
    target = Target(encoder, guesses, suggest_decoys(guesses) | {"gender": "keep"})
    embedding = encoder.look(lifted.render(**HELD_OUT)).requires_grad_()
    efforts = urgency(margins := target.margins(embedding)).detach()
    assert efforts[0] < 0.25 and efforts[1:].min() > 0.7
    losses = (target(embedding), -margins @ efforts - target.likeness(embedding))
    torch.testing.assert_close(*(torch.autograd.grad(each, embedding)[0] for each in losses))


@pytest.mark.parametrize(("scores", "chosen"), [([1, 0.5, 0.55], 2), ([1, 0.5, 0.9], 1), ([1, 1.2], 1)])
def test_the_latest_good_iteration_is_chosen(run, scores, chosen):
    protection = replace(run[2].protection, checkpoints=())
    for step, loss in enumerate(scores):
        protection = protection.adding(Checkpoint(step, None, loss))
    assert protection.step == chosen
