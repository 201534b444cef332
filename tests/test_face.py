from dataclasses import replace

import matplotlib.cbook
import numpy as np
import pytest
import scenes
from PIL import Image
from scipy import ndimage
from scipy.spatial.transform import Rotation

import faceshell
from faceshell.avatar.metrics import Identity
from faceshell.face import landmarks as lm
from faceshell.face.search import find_head
from faceshell.media.images import read_image
from faceshell.splats.raster import rasterize


def yaw(image):
    across = np.subtract(*lm.find_landmarks(image)[[lm.RIGHT_CHEEK, lm.LEFT_CHEEK]])
    return -np.degrees(np.arctan2(across[2], across[0]))


def likeness(first, second):
    """SFace's cosine between two pictures, each aligned by its own landmarks."""
    one, other = (Identity(image, lm.find_largest_face(image)).clean for image in (first, second))
    return one @ other


@pytest.mark.parametrize("angles", [(180, 0, 0), (90, 0, 0), (0, 180, 0), (0, 90, 90), (0, 45, 0)])
@pytest.mark.parametrize("head", ["james", "lifted"])
def test_the_front_is_found_in_other_coordinates(request, head, angles):
    avatar, turn = request.getfixturevalue(head), Rotation.from_euler("xyz", angles, degrees=True)
    frame = find_head(scenes.moved(avatar.gaussians, turn, 30, [5, -2, 9]))
    assert (np.sum(frame.axes * turn.apply(avatar.frame.axes), axis=1) > 0.96).all()
    assert frame.height == pytest.approx(30 * avatar.frame.height, rel=0.08)
    assert np.linalg.norm(frame.centre - turn.apply(avatar.frame.centre) * 30 - [5, -2, 9]) < 0.15 * frame.height


@pytest.mark.parametrize(("seed", "length"), [(0, 0), (1, 3.5), (2, 8)])
def test_a_head_is_found_at_any_angle_on_a_body_among_floaters(james, seed, length):
    rng, frame = np.random.default_rng(seed), james.frame
    scene = james.gaussians + scenes.floaters(frame, 3000, rng)
    scene = scene + scenes.body(frame, length, rng) if length else scene
    turn, scale = Rotation.random(random_state=rng), 10.0 ** (2 * seed - 2)
    found = find_head(scenes.moved(scene, turn, scale, 7 * scale))
    assert (np.sum(found.axes * turn.apply(frame.axes), axis=1) > 0.995).all()
    assert found.height == pytest.approx(scale * frame.height, rel=0.04)
    assert np.linalg.norm(found.centre - scale * (turn.apply(frame.centre) + 7)) < 0.04 * found.height


def test_a_slight_heading_is_not_taken_for_the_files_front(james):
    turn = Rotation.from_euler("y", 18, degrees=True)
    found = find_head(scenes.moved(james.gaussians, turn))
    np.testing.assert_array_equal(found.axes[1], [0, 1, 0])
    assert found.axes[2] @ turn.apply([0, 0, 1]) > 0.998


def test_a_head_can_be_placed_by_hand(data, james):
    file, up = data / "heads/james.ply", np.array([0.2, 1, 0]) / np.hypot(0.2, 1)
    tilted = faceshell.load_avatar(file, up=(0.2, 1, 0), front="Z").frame
    np.testing.assert_allclose(tilted.axes[1:], [up, [0, 0, 1]], atol=1e-9)
    np.testing.assert_allclose(tilted.centre, james.frame.centre, atol=0.01)
    near = faceshell.load_avatar(file, centre="0, 1.66, 0", face_height=0.2).frame
    assert near.to_numbers() == [0, 1.66, 0, *np.eye(3).ravel(), 0.2]
    told = {"up": "-y", "front": "-x", "centre": (1, 2, 3), "face_height": 4}
    faceless = faceshell.load_avatar(data / "splat-formats/train3.ply", **told).frame
    assert faceless.to_numbers() == [1, 2, 3, 0, 0, -1, 0, -1, 0, -1, 0, 0, 4]


@pytest.mark.parametrize(
    ("told", "cause"),
    [({"up": "y"}, "half"), ({"up": "y", "front": "-y"}, "one line"), ({"up": "1,2", "front": "z"}, "not a vector")],
)
def test_a_wrong_placement_is_named(data, told, cause):
    with pytest.raises(faceshell.FaceShellError, match=cause):
        faceshell.load_avatar(data / "heads/james.ply", **told)


@pytest.mark.parametrize("name", ["monkey_0001.sog", "minimal-v4.spz", "supersplat_test.compressed.ply"])
def test_a_splat_without_a_face_is_refused(data, name):
    with pytest.raises(faceshell.FaceShellError, match="No face"):
        faceshell.load_avatar(data / "splat-formats" / name)


def test_a_head_is_framed_alike_with_and_without_its_torso(data):
    head, torso = (faceshell.load_avatar(data / f"heads/{name}.ply") for name in ("nyx", "nyx_torso"))
    meshes = [lm.find_landmarks(each.render()) for each in (head, torso)]
    assert np.abs(meshes[0] - meshes[1])[:, :2].max() < 4
    assert 0.4 < (meshes[0][lm.CHIN, 1] - meshes[0][lm.FOREHEAD, 1]) / 384 < 0.5


def test_a_saved_frame_is_kept_unless_the_head_has_moved(james, tmp_path):
    tinted = replace(james, gaussians=replace(james.gaussians, sh=james.gaussians.sh + 0.1))
    assert faceshell.load_avatar(tinted.save(tmp_path / "a.ply")).frame.to_numbers() == james.frame.to_numbers()
    shifted = replace(james, gaussians=scenes.moved(james.gaussians, Rotation.identity(), 1, [0.05, 0, 0]))
    found = faceshell.load_avatar(shifted.save(tmp_path / "b.ply")).frame
    np.testing.assert_allclose(found.centre, james.frame.centre + np.array([0.05, 0, 0]), atol=0.005)


@pytest.mark.parametrize("case", ["plain", "glasses", "hat", "small face", "grey"])
def test_a_lifted_photo_is_a_solid_head_of_the_same_person(data, portrait, tmp_path, case):
    hat = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    file = {"glasses": data / "portraits/sfhq_3x6_17.jpg", "hat": hat}.get(case, portrait)
    photo = read_image(file)
    if case == "small face":
        wall = Image.new("RGB", (3000, 2000), tuple(photo[0, 0]))
        wall.paste(Image.fromarray(photo).resize((220, 220)), (2100, 1780))
        wall.save(file := tmp_path / "far.png")
    if case == "grey":
        Image.fromarray(photo).convert("L").save(file := tmp_path / "Gris été.HEIC")
        photo = read_image(file)
    avatar = faceshell.lift_photo(file)
    assert likeness(photo, avatar.render()) > 0.75
    for azimuth in (-25, 25):
        view = rasterize(avatar.gaussians, avatar.frame.camera(azimuth))
        inside = ndimage.binary_erosion(ndimage.binary_fill_holes(view.light < 0.5), iterations=4)
        assert view.light[inside].max() < 0.1
        assert likeness(photo, view.image()) > 0.5
        # A flat picture would only narrow; a solid head is seen to turn.
        assert 0.5 < (yaw(view.image()) - yaw(avatar.render())) / azimuth < 1.4


def test_the_largest_of_several_faces_is_lifted(data, portrait, tmp_path):
    other = read_image(data / "portraits/london_021_neutral.jpg")
    both = Image.new("RGB", (1300, 768), "white")
    both.paste(Image.fromarray(other).resize((450, 450)), (0, 318))
    both.paste(Image.open(portrait), (532, 0))
    both.save(tmp_path / "two.jpg")
    front = faceshell.lift_photo(tmp_path / "two.jpg").render()
    assert likeness(read_image(portrait), front) > 0.75
    assert likeness(other, front) < 0.36  # SFace's published threshold between people
