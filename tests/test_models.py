"""Our fast ways of running encoders, judges and metrics, against their libraries' own."""

import csv
import os
import shutil
import subprocess
import sys

import lpips
import numpy as np
import onnx
import open_clip
import pytest
import torch
import torch.nn.functional as F
from conftest import SFACE
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from faceshell import ATTRIBUTES, FaceShellError, int8, models
from faceshell.avatar.encoders import load_encoder
from faceshell.avatar.encoders.siglip import Siglip
from faceshell.avatar.judges.local import FREE_TOKENS, Blip, SmolVlm
from faceshell.avatar.judges.reading import QUESTIONS
from faceshell.avatar.metrics import Identity, Lpips, lpips_network
from faceshell.avatar.pixels import to_tensor
from faceshell.face.landmarks import find_landmarks
from faceshell.media.images import read_image


@pytest.mark.skipif(not int8.available(), reason="8-bit layers need an x86 processor")
@given(st.integers(1, 70), st.integers(16, 200), st.integers(16, 200))
def test_int8_layer_follows_the_float_one(rows, inputs, outputs):
    torch.manual_seed(rows)
    linear, sizes = torch.nn.Linear(inputs, outputs).requires_grad_(False), torch.randn(inputs).exp()
    x, upstream = (torch.randn(rows, inputs) * sizes).requires_grad_(), 1e-9 * torch.randn(rows, outputs)
    ours, exact = int8.Int8Linear(linear.weight, linear.bias, sizes)(x), linear(x)
    assert (ours - exact).norm() < 0.04 * exact.norm()
    got, expected = (torch.autograd.grad(y, x, upstream)[0] for y in (ours, exact))
    assert (got - expected).norm() < 0.04 * expected.norm()


def test_siglip_agrees_with_transformers(lifted):
    exact, picture, text = Siglip(models.SIGLIP.name, exact=True), lifted.render(size=224), ["a photo of a woman."]
    processor = models.pretrained("AutoProcessor", models.SIGLIP.name)
    inputs = processor(text=text, images=picture, padding="max_length", return_tensors="pt")
    pixels, image = inputs.pixel_values.requires_grad_(), to_tensor(picture).requires_grad_()
    stock, ours = exact.model(**inputs), exact.embed_image(image)
    torch.testing.assert_close(ours, stock.image_embeds[0], atol=1e-4, rtol=0)
    torch.testing.assert_close(exact.embed_texts(text), stock.text_embeds, atol=1e-5, rtol=0)
    gradients = torch.autograd.grad(ours[0] + stock.image_embeds[0, 0], (image, pixels))
    assert F.cosine_similarity(*(each.flatten() for each in gradients), dim=0) > 0.999
    assert load_encoder(models.SIGLIP.name).look(picture) @ ours > 0.99
    with torch.no_grad():
        both = exact.embed_image(torch.stack([image.flip(2), image]))
    torch.testing.assert_close(both[1], ours, atol=1e-4, rtol=0)


def test_an_open_clip_encoder_uses_its_own_size_and_normalisation(tiny_clip, lifted):
    encoder, picture = load_encoder(tiny_clip), lifted.render(size=64)
    model, _, preprocess = open_clip.create_model_and_transforms(tiny_clip.removeprefix("open_clip:"))
    expected = model.eval().encode_image(preprocess(Image.fromarray(picture))[None], normalize=True)[0]
    torch.testing.assert_close(encoder.look(picture), expected, atol=1e-5, rtol=0)


def test_an_open_clip_name_without_weights_is_refused():
    with pytest.raises(FaceShellError, match="could not be downloaded or loaded"):
        load_encoder("open_clip:ViT-S-32-alt")


@pytest.mark.parametrize("kind", [Blip, SmolVlm])
@torch.no_grad()
def test_a_judge_agrees_with_generate_and_with_true_labels(kind, data, portrait):
    judge, image = kind(), Image.open(portrait)
    question = judge.prompt(QUESTIONS[0]) if kind is SmolVlm else QUESTIONS[0]  # one that the batch pads
    inputs = judge.processor(text=question, images=[image], return_tensors="pt")
    stock = judge.model.generate(**inputs, max_new_tokens=FREE_TOKENS, output_logits=True, return_dict_in_generate=True)
    logits, replies = judge.reply(image, FREE_TOKENS)
    torch.testing.assert_close(logits[0], stock.logits[0][0], atol=2e-3, rtol=0)
    assert replies[0] == judge.processor.decode(stock.sequences[0, -len(stock.logits) :], skip_special_tokens=True)

    for name in ATTRIBUTES:  # labels are told apart by their first tokens, which must differ
        tokens = [token for label in judge.first_tokens(name) for token in label]
        assert len(tokens) == len(set(tokens))
    with (data / "portraits/london_labels.csv").open() as file:
        people = [row for row in csv.DictReader(file) if row["file"][7:10] in ("021", "030", "061")]
    for person in people:
        answers = judge.read(read_image(data / "portraits" / person["file"]))
        assert answers["gender"] == {"male": "man", "female": "woman"}[person["gender"]]
        assert answers["ethnicity"] == person["ethnicity"].removeprefix("east_")
        assert answers["expression"] == person["expression"].replace("neutral", "serious")


def test_lpips_agrees_with_its_library(lifted):
    clean, other = lifted.render(size=64), lifted.render(azimuth=5, size=64)
    distance, spatial = Lpips(clean, 64)(other)
    with torch.no_grad():
        stock = lpips.LPIPS(net="vgg", pnet_rand=True, verbose=False)
        stock.net.load_state_dict(lpips_network().net.state_dict())
        expected = float(stock(to_tensor(clean)[None], to_tensor(other)[None], normalize=True))
    assert distance == pytest.approx(expected, rel=1e-3)
    assert spatial.mean() == pytest.approx(expected, rel=0.05)


def test_sface_agrees_with_opencv(lifted):
    import cv2

    image = lifted.render()
    identity, bgr = Identity(image, find_landmarks(image)), image[..., ::-1].copy()
    stock = cv2.FaceRecognizerSF.create(str(SFACE), "")
    expected = stock.feature(
        stock.alignCrop(bgr, np.r_[0, 0, 0, 0, identity.points.ravel()].astype(np.float32))
    ).ravel()
    assert identity.clean @ expected / np.linalg.norm(expected) > 0.995


def test_an_arcface_file_agrees_with_insightface(lifted, tmp_path):
    from insightface.model_zoo import ArcFaceONNX
    from insightface.utils.face_align import norm_crop

    weights = np.random.default_rng(0).normal(size=(8, 3, 112, 112)).astype(np.float32)
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 13]> tiny (float[1,3,112,112] x) => (float[1,8] y)'
        "{ z = Conv(x, w) y = Flatten(z) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, file := str(tmp_path / "tiny.onnx"))
    image = lifted.render()
    identity = Identity(image, find_landmarks(image), file)
    expected = ArcFaceONNX(file).get_feat(norm_crop(image[..., ::-1].copy(), identity.points)).ravel()
    np.testing.assert_allclose(identity.clean, expected / np.linalg.norm(expected), atol=1e-4)


def test_models_come_from_a_chosen_folder(tmp_path, monkeypatch):
    (folder := tmp_path / models.BLIP.name).mkdir(parents=True)
    monkeypatch.setenv(models.FOLDER_VARIABLE, str(tmp_path))
    assert models.fetch(models.BLIP.name) == folder
    with pytest.raises(FaceShellError, match="could not be loaded"):
        Blip()


def test_a_model_that_another_program_has_partly_cached_is_completed(tmp_path):
    whole = models.fetch(models.WHISPER_TINY.name)
    shutil.copytree(whole.parents[1] / "refs", (root := tmp_path / whole.parents[1].name) / "refs")
    (part := root / "snapshots" / whole.name).mkdir(parents=True)
    for name in ("config.json", "model.safetensors"):  # as transformers leaves a model whose tokenizer it did not load
        (part / name).symlink_to(whole / name)
    script = "from faceshell import models; models.fetch(models.WHISPER_TINY.name)"
    for offline, count in (("1", 2), ("0", len(list(whole.iterdir())))):
        variables = {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": offline}
        subprocess.run([sys.executable, "-c", script], env=os.environ | variables, check=True)
        assert len(list(part.iterdir())) == count


def test_a_model_that_was_deleted_is_fetched_again(tmp_path, monkeypatch):
    def download(*_, **__):
        (folder := tmp_path / "snapshot").mkdir()
        (folder / "model.safetensors").touch()
        return folder

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    shutil.rmtree(models.fetch("someone/model"))
    assert (models.fetch("someone/model") / "model.safetensors").exists()
