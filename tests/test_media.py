import numpy as np
import pytest
import soundfile
from PIL import Image, ImageCms

from faceshell import FaceShellError
from faceshell.data import SPEECH
from faceshell.media.files import check_output, write_file
from faceshell.media.images import read_image
from faceshell.media.sound import RATE, read_sound

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # turn clockwise to view
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), PIXELS)


def test_sixteen_bits_cmyk_and_transparency(tmp_path):
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save(tmp_path / "deep.png")
    np.testing.assert_array_equal(read_image(tmp_path / "deep.png")[..., 1], PIXELS[..., 0])
    Image.fromarray(PIXELS).convert("CMYK").save(tmp_path / "print.tif")
    np.testing.assert_array_equal(read_image(tmp_path / "print.tif"), PIXELS)
    Image.new("RGBA", (4, 4), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    assert (read_image(tmp_path / "clear.png") == 255).all()


@pytest.mark.parametrize("name", ["a.HEIC", "a.webp", "a.jpg", "a.avif"])
def test_a_phones_formats_come_upright(tmp_path, name):
    smooth, exif = Image.fromarray(PIXELS // 2).resize((180, 120)), Image.Exif()
    exif[0x0112] = 6
    smooth.rotate(90, expand=True).save(tmp_path / name, exif=exif.tobytes(), quality=95)
    assert np.abs(read_image(tmp_path / name) - np.asarray(smooth, float)).mean() < 3


def test_a_colour_profile_is_applied_and_a_broken_one_ignored(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    Image.fromarray(PIXELS[..., ::-1]).save(tmp_path / "a.png", icc_profile=swapped)
    np.testing.assert_allclose(read_image(tmp_path / "a.png"), PIXELS.astype(int), atol=2)
    Image.fromarray(PIXELS).save(tmp_path / "b.png", icc_profile=b"no profile")
    np.testing.assert_array_equal(read_image(tmp_path / "b.png"), PIXELS)


def test_huge_and_cut_off_images_are_refused(tmp_path):
    Image.new("1", (8000, 7000)).save(tmp_path / "huge.png")
    with pytest.raises(FaceShellError, match="megapixels"):
        read_image(tmp_path / "huge.png")
    Image.fromarray(PIXELS).resize((300, 300)).save(file := tmp_path / "cut.jpg")
    file.write_bytes(file.read_bytes()[:2000])
    with pytest.raises(FaceShellError, match="cut off"):
        read_image(file)


def test_channels_that_cancel_are_still_heard(tmp_path):
    speech = read_sound(SPEECH, seconds=1)
    soundfile.write(tmp_path / "a.wav", np.column_stack([speech, -speech]), RATE, "FLOAT")
    np.testing.assert_allclose(read_sound(tmp_path / "a.wav"), speech, atol=1e-6)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    file = write_file(tmp_path / "out.ply", b"old")
    with pytest.raises(TypeError):
        write_file(file, b"new", None)
    assert list(tmp_path.iterdir()) == [file]
    assert file.read_bytes() == b"old"


def test_an_input_is_known_through_a_link(tmp_path):
    source = write_file(tmp_path / "in.ply", b"head")
    (tmp_path / "link.ply").symlink_to(source)
    with pytest.raises(FaceShellError, match="never overwritten"):
        check_output(source, suffix=".ply", inputs=[tmp_path / "link.ply"])
