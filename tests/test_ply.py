from dataclasses import fields

import gsplat
import numpy as np
import pytest
import torch
import twin
from hypothesis import given
from hypothesis import strategies as st

from faceshell import FaceShellError
from faceshell.splats.ply import read_ply, write_ply


def assert_same(first, second):
    for field in fields(first):
        np.testing.assert_array_equal(getattr(first, field.name), getattr(second, field.name))


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("ply") / "tête de test.PLY"


@given(st.integers(1, 40), st.integers(0, 3))
def test_round_trip(file, count, degree):
    gaussians, _ = twin.random_scene(count, count, degree)
    again, comments = read_ply(write_ply(file, gaussians, ["a note"]))
    assert_same(again, gaussians)
    assert comments == ["a note"]


@pytest.mark.parametrize("degree", range(4))
def test_reads_what_gsplat_writes(file, degree):
    scene, _ = twin.random_scene(0, degree=degree)
    parts = (scene.means, scene.log_scales, scene.quats, scene.logits, scene.sh[:, :1], scene.sh[:, 1:])
    file.write_bytes(gsplat.export_splats(*map(torch.tensor, parts), format="ply"))
    assert_same(read_ply(file)[0], scene)


@pytest.mark.parametrize("name", ["heads/james.ply", "splat-formats/splatapult_test.ply"])
def test_another_tools_rows_are_written_back_in_its_layout(data, file, name):
    gaussians, _ = read_ply(data / name)
    tables = [
        np.frombuffer(path.read_bytes().partition(b"end_header\n")[2], "<f4").reshape(len(gaussians), -1)
        for path in (data / name, write_ply(file, gaussians))
    ]
    np.testing.assert_array_equal(*(np.delete(table, [3, 4, 5], axis=1) for table in tables))  # but for normals


def test_ascii_with_windows_line_ends_and_properties_in_any_order(file):
    scene, _ = twin.random_scene(0, 5, degree=1)
    header, _, body = write_ply(file, scene).read_bytes().partition(b"end_header\n")
    properties = [line for line in header.decode().splitlines() if line.startswith("property")]
    rows = [" ".join(map(repr, row[::-1])) for row in np.frombuffer(body, "<f4").reshape(5, -1).tolist()]
    lines = ["ply", "format ascii 1.0", "element vertex 5", *properties[::-1], "end_header", *rows, ""]
    file.write_bytes("\r\n".join(lines).encode())
    assert_same(read_ply(file)[0], scene)
    file.write_bytes("\r\n".join(lines[:-2]).encode())
    with pytest.raises(FaceShellError, match="cut off"):
        read_ply(file)


@given(st.floats(0.01, 0.999))
def test_a_file_cut_anywhere_is_refused(file, share):
    whole = write_ply(file, twin.random_scene(0, 10)[0]).read_bytes()
    file.write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(FaceShellError, match="cut off"):
        read_ply(file)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"vertex 10", b"vertex 3000001", "over the limit"),
        (b"vertex 10", b"vertex 0", "no Gaussians"),
        (b"scale_0", b"other_0", "point cloud"),
        (b"rot_3", b"other", "no rot_3"),
        (b"float nx", b"float f_rest_0", "SH degree"),
        (b"ply\n", b"GIF8", "not a Gaussian splat"),
    ],
)
def test_a_wrong_header_is_named(file, old, new, cause):
    file.write_bytes(write_ply(file, twin.random_scene(0, 10)[0]).read_bytes().replace(old, new, 1))
    with pytest.raises(FaceShellError, match=cause):
        read_ply(file)


@pytest.mark.parametrize(
    ("name", "cause"), [("not_splat_mesh_ascii", "a mesh"), ("supersplat_test.compressed", "compressed")]
)
def test_other_kinds_of_ply_are_named(data, name, cause):
    with pytest.raises(FaceShellError, match=cause):
        read_ply(data / f"splat-formats/{name}.ply")
