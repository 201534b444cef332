from dataclasses import replace

import matplotlib.cbook
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from scipy.spatial.transform import Rotation

import faceshell
from faceshell.avatar.metrics import Identity
from faceshell.face import landmarks as lm
from faceshell.face.frame import find_head
from faceshell.media import read_image
from faceshell.splats.raster import rasterize


def moved(gaussians, turn, scale, offset):
    quats = (turn * Rotation.from_quat(gaussians.quats, scalar_first=True)).as_quat(scalar_first=True)
    means = turn.apply(gaussians.means) * scale + offset
    return replace(gaussians, means=means, quats=quats, log_scales=gaussians.log_scales + np.log(scale))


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
    frame = find_head(moved(avatar.gaussians, turn, 30, [5, -2, 9]))
    assert (np.sum(frame.axes * turn.apply(avatar.frame.axes), axis=1) > 0.96).all()
    assert frame.height == pytest.approx(30 * avatar.frame.height, rel=0.08)
    assert np.linalg.norm(frame.centre - turn.apply(avatar.frame.centre) * 30 - [5, -2, 9]) < 0.15 * frame.height


def test_a_head_is_framed_alike_with_and_without_its_torso(data):
    head, torso = (faceshell.load_avatar(data / f"heads/{name}.ply") for name in ("nyx", "nyx_torso"))
    meshes = [lm.find_landmarks(each.render()) for each in (head, torso)]
    assert np.abs(meshes[0] - meshes[1])[:, :2].max() < 4
    assert 0.4 < (meshes[0][lm.CHIN, 1] - meshes[0][lm.FOREHEAD, 1]) / 384 < 0.5


def test_a_saved_frame_is_kept_unless_the_head_has_moved(james, tmp_path):
    tinted = replace(james, gaussians=replace(james.gaussians, sh=james.gaussians.sh + 0.1))
    assert faceshell.load_avatar(tinted.save(tmp_path / "a.ply")).frame.to_numbers() == james.frame.to_numbers()
    shifted = replace(james, gaussians=moved(james.gaussians, Rotation.identity(), 1, [0.05, 0, 0]))
    found = faceshell.load_avatar(shifted.save(tmp_path / "b.ply")).frame
    np.testing.assert_allclose(found.centre, james.frame.centre + np.array([0.05, 0, 0]), atol=0.005)


@pytest.mark.parametrize("case", ["plain", "glasses", "hat", "small face"])
def test_a_lifted_photo_is_a_solid_head_of_the_same_person(data, portrait, tmp_path, case):
    hat = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    file = {"glasses": data / "portraits/sfhq_3x6_17.jpg", "hat": hat}.get(case, portrait)
    photo = read_image(file)
    if case == "small face":
        wall = Image.new("RGB", (3000, 2000), tuple(photo[0, 0]))
        wall.paste(Image.fromarray(photo).resize((220, 220)), (2100, 1780))
        wall.save(file := tmp_path / "far.png")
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
