"""The paper's recipe, and its decoy images."""

import json
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial import cKDTree

import faceshell
from faceshell import ATTRIBUTES, FaceShellError, Options, models
from faceshell.avatar import diffusion, published
from faceshell.avatar.encoders import load_encoder
from faceshell.avatar.judging import chosen_by_judge
from faceshell.avatar.protect import make_layer
from faceshell.avatar.recipe import PAPER
from faceshell.avatar.targets import Target
from faceshell.avatar.views import on_features, training_views
from faceshell.splats.gaussians import SH_C0

LABELS = {name: next(iter(attribute.labels)) for name, attribute in ATTRIBUTES.items()}
STILL = {"crop": (1, 1), "stretch": 0, "jitter": 0, "noise": 0}


def test_steps_follow_the_papers_equations_under_torchs_adam(james, tiny_clip):
    recipe = replace(PAPER, views=PAPER.views[:2], shell_size=2000, **STILL)
    options, views, encoder = Options(recipe=recipe), training_views(james, recipe), load_encoder(tiny_clip)
    picture = views[-1].image[::-1].copy()
    trainer = published.PublishedTrainer(
        make_layer(james, views[:-1], options), views, [Target(encoder, LABELS, LABELS, [picture])], options
    )
    state, anchor = trainer.start(), encoder.look(picture)
    colors, logits = torch.zeros(2000, 3, requires_grad=True), state.values[:, 3].logit().requires_grad_()
    optimizer = torch.optim.Adam([colors, logits], 0.1, eps=1e-12)
    for progress in (0.2, 0.5, 0.98):
        cosine, loss = (1 - np.cos(np.pi * progress)) / 2, 0
        for view, draw in zip(views[:2], trainer.compiled, strict=False):
            image = draw(colors * SH_C0, logits.sigmoid())
            small = torch.nn.functional.interpolate(image[None], 64, mode="bilinear", antialias=True)[0]
            marked = (view.features > 0.5) * (image - view.clean())
            loss = loss + (1 - encoder.embed_image(small) @ anchor + 500 * marked.square().mean()) / 2
        y, u, v = (colors @ published.RGB_TO_YUV.T).T
        optimizer.zero_grad()
        (loss + 0.4 * cosine * (10 * y**2 + u**2 + v**2).mean()).backward()
        optimizer.step()
        logits.data.clamp_(max=-0.5 - 2.5 * cosine)
        colors.data.clamp_(trainer.darkest / SH_C0, trainer.brightest / SH_C0)
        trainer.step(state, progress)
    apart = (state.values - torch.cat([colors * SH_C0, logits.sigmoid()[:, None]], 1)).abs()
    assert apart.quantile(0.99) < state.values[:, :3].abs().mean() / 30


def test_the_shell_is_scattered_and_its_3d_landmarks_lie_on_the_features(james):
    views = training_views(james, replace(PAPER, views=((0, 0),)))
    layer = make_layer(james, views[:1], Options(recipe="paper"))
    shell, reach = layer.gaussians[layer.trainable.rows], 0.01 / 2.7 * 2.65 * james.frame.height
    distances = cKDTree(james.gaussians.means).query(shell.means, p=np.inf)[0]
    assert len(shell) == 50_000 and 0.9 * reach < distances.max() < 1.001 * reach
    camera, mesh = views[0].camera, views[0].mesh
    points = camera.unproject(mesh[[1, 13, 468, 10, 50], :2], np.full(5, 20 * camera.near))  # nose, lips, eye; skin
    behind = 2 * camera.position - points[:1]
    assert on_features(np.vstack([points, behind]), views[:1]).tolist() == [1, 1, 1, 0, 0, 0]


def test_a_paper_run_says_that_a_judge_chose_and_that_text_stood_in(james, tiny_clip, tmp_path, monkeypatch):
    monkeypatch.setattr(diffusion, "_detector", lambda: torch.load(tmp_path / "absent.pth"))
    recipe = replace(PAPER, encoders=(tiny_clip,), views=PAPER.views[:1], shell_size=2000)
    verdict = faceshell.protect_avatar(james, report=tmp_path, recipe=recipe, steps=3, judges=[models.BLIP.name])
    text = " ".join(verdict.summary().paragraphs)
    assert "BLIP-VQA chose it" in text and "Text stood in" in text and "promised" not in text
    assert json.loads((tmp_path / "report.json").read_text())["chosen_by"] == models.BLIP.name
    with pytest.raises(FaceShellError, match="use the text decoys, or give a decoy image"):
        list(faceshell.train_avatar(james, Options(recipe=recipe, generate_decoy=True)))

    protection = verdict.protection
    fooled = {2: protection.decoys, 3: protection.decoys | {"age": "neither"}}

    class Scripted:
        def read(self, image):
            index = next((k for k in fooled if np.array_equal(protection.at(k).held_out_image(), image)), None)
            return fooled.get(index, protection.guesses)

    for distances, step in [([0.1, 0.16, 0.1], 2), ([0.1, 0.17, 0.16], 3), ([0.3, 0.4, 0.2], 3)]:
        with patch("faceshell.avatar.judging.Lpips") as lpips:
            lpips.return_value.side_effect = [(each, None) for each in distances]
            assert chosen_by_judge(protection, "scripted", Scripted(), 0.165).step == step


def test_a_decoy_image_follows_its_seed_prompt_and_pose(james, tiny_diffusion, monkeypatch):
    monkeypatch.setenv(models.FOLDER_VARIABLE, str(tiny_diffusion))
    monkeypatch.setattr(diffusion, "STEPS", 2)
    pose, first = diffusion.generate_decoy(james, LABELS)
    assert pose.shape == first.shape == (64, 64, 3) and first.std() > 1

    def with_pose(picture, labels=LABELS, **options):
        with patch.object(diffusion, "_detector", lambda: lambda *_, **__: Image.fromarray(picture)):
            return diffusion.generate_decoy(james, labels, **options).image

    np.testing.assert_array_equal(with_pose(pose), first)
    for other in (with_pose(pose, seed=1), with_pose(pose, LABELS | {"age": "old"}), with_pose(255 - pose)):
        assert (other != first).any()
    with pytest.raises(FaceShellError, match="stopped"):
        with_pose(pose, should_stop=lambda: True)
