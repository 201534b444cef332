import io
import zipfile

import numpy as np
import pytest
import torch
import trimesh

import faceshell
from faceshell import FaceShellError, Recipe, models
from faceshell.avatar import judging
from faceshell.face.expressions import TRAINED, UNSEEN, playable
from faceshell.face.landmarks import find_landmarks
from faceshell.splats.formats import read_file
from faceshell.splats.gltf import read_blendshapes
from faceshell.talking.mouth import lip_gap


@pytest.fixture(scope="module")
def nyx(data):
    return faceshell.load_avatar(data / "heads/nyx.zip")


def members(file):
    archive = zipfile.ZipFile(file)
    return {name: archive.read(name) for name in archive.namelist()}


def zipped(file, contents):
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return file


@pytest.mark.parametrize("name", ["james", "nyx"])
def test_a_zip_is_its_converted_ply(data, name):
    found, wanted = (read_file(data / f"heads/{name}.{kind}").gaussians for kind in ("zip", "ply"))
    for field, values in vars(wanted).items():
        np.testing.assert_allclose(getattr(found, field), values, atol=1e-6)


def test_vertices_agree_with_trimesh_and_blendshapes_with_their_stated_bounds(data):
    content = members(data / "heads/nyx.zip")["nyx/skin.glb"]
    vertices, shapes = read_blendshapes(content, "skin.glb")
    (mesh,) = trimesh.load(io.BytesIO(content), "glb", process=False).geometry.values()
    np.testing.assert_array_equal(vertices, mesh.vertices)
    assert len(shapes) == 51
    np.testing.assert_allclose(shapes["mouthShrugLower"].max(0), [0.001906, 0.004695, 0.004606], atol=1e-6)


def test_the_rig_opens_the_mouth(nyx, james):
    shut, opened = (lip_gap(find_landmarks(nyx.posed(each).render())) for each in ({}, {"jawOpen": 0.7}))
    assert opened > shut + 0.08
    for avatar, expression, cause in [(james, {"jawOpen": 1}, "no rig"), (nyx, {"jaw": 1}, "no blendshape")]:
        with pytest.raises(FaceShellError, match=cause):
            avatar.posed(expression)


def test_every_expression_names_real_blendshapes_and_none_is_both_trained_and_unseen(nyx):
    for title, weights in playable(TRAINED | UNSEEN, nyx.rig).items():
        assert all(any(name.startswith(each) for name in weights) for each in (TRAINED | UNSEEN)[title])
    assert not any(set(each) == set(other) for each in UNSEEN.values() for other in TRAINED.values())


def test_a_zip_comes_back_with_only_its_colours_changed(nyx, tmp_path, monkeypatch):
    monkeypatch.setattr(judging, "UNSEEN", {"laughing": UNSEEN["laughing"]})
    recipe = Recipe(views=((0, 0),), wide_views=(), iterations=1)
    verdict = faceshell.protect_avatar(nyx, tmp_path / "out.zip", steps=2, recipe=recipe, judges=[models.BLIP.name])
    before, after = members(nyx.source), members(tmp_path / "out.zip")
    assert list(before) == list(after)
    (header, old), (same_header, new) = (each.pop("nyx/offset.ply").split(b"end_header\n") for each in (before, after))
    assert before == after and header == same_header
    old, new = (np.frombuffer(each, "<f4").reshape(-1, 17) for each in (old, new))
    assert np.flatnonzero((old != new).any(0)).tolist() == [6, 7, 8]
    assert 0 <= new[:, 6:9].min() <= new[:, 6:9].max() <= 1

    protected = faceshell.load_avatar(tmp_path / "out.zip")
    np.testing.assert_allclose(protected.render(azimuth=15, elevation=15), verdict.comparison.after.astype(int), atol=1)
    laughing = protected.posed(playable(UNSEEN, nyx.rig)["laughing"]).render(azimuth=15, elevation=15)
    np.testing.assert_allclose(verdict.expressions["laughing"].image, laughing.astype(int), atol=1)
    assert 34 < verdict.to_dict()["expressions"]["laughing"]["face_psnr"] < 60


def test_only_a_recoloured_rig_is_written_as_a_zip(nyx, james, tmp_path):
    for avatar, method in [(james, "recolor"), (nyx, "shell")]:
        with pytest.raises(FaceShellError, match="written as a zip"):
            faceshell.protect_avatar(avatar, tmp_path / "out.zip", method=method)


def test_a_zip_repacked_on_a_mac_is_read(nyx, tmp_path):
    contents = {f"Mon avatar é/{name}": each for name, each in members(nyx.source).items()}
    file = zipped(tmp_path / "a.ZIP", {"__MACOSX/nyx/._offset.ply": b"\0\5\x16\7"} | contents)
    np.testing.assert_array_equal(read_file(file).gaussians.means, nyx.gaussians.means)


def test_an_incomplete_avatar_is_named(nyx, data, tmp_path):
    whole = members(nyx.source)
    offsets, skin = whole["nyx/offset.ply"], whole["nyx/skin.glb"]
    (tmp_path / "renamed.ply").write_bytes(members(data / "heads/james.zip")["arkitWithBSData/offset.ply"])
    (tmp_path / "offset.ply").write_bytes(offsets)
    (tmp_path / "cut.zip").write_bytes(nyx.source.read_bytes()[:-3000])
    fewer = offsets.replace(b"20018", b"20017")[:-68]
    cases = [
        (tmp_path / "renamed.ply", "offset.ply without its rig"),
        (tmp_path / "offset.ply", "offset.ply without its rig"),
        (tmp_path / "cut.zip", "cut off"),
        (zipped(tmp_path / "a.zip", {"offset.ply": offsets}), "without its rig"),
        (zipped(tmp_path / "b.zip", {"offset.ply": fewer, "skin.glb": skin}), "20,017 Gaussians for a rig of 20,018"),
        (zipped(tmp_path / "c.zip", {"offset.ply": offsets, "skin.glb": skin[:100_000]}), "damaged"),
        (zipped(tmp_path / "d.zip", {"head.ply": offsets}), "unpack it"),
    ]
    for file, cause in cases:
        with pytest.raises(FaceShellError, match=cause):
            faceshell.load_avatar(file)


def test_a_talking_head_moves_as_the_rig_does(nyx):
    head = faceshell.fit_head(nyx)
    posed = [find_landmarks(nyx.posed({"jawOpen": each}).render(size=512)) for each in (0, 0.5)]
    wanted = (posed[1] - posed[0])[152, 1] / np.ptp(posed[0][[33, 263], 0]) / np.ptp(lip_gap(np.array(posed)))
    shapes = torch.tensor([[0, 0, 0, 0], [0.1, 0, 0, 0.1 * wanted]]).float()
    shut, opened = (lip_gap(find_landmarks(frame)) for frame in head.frames(shapes.numpy()))
    assert opened - shut == pytest.approx(0.1, abs=0.035) and len(head.shots) == 1
    generic = faceshell.fit_head(nyx.posed({"jawOpen": 0}))
    assert (head.face.mesh_motion - generic.face.mesh_motion).abs().max() > 0.1
