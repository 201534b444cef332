import gzip
import io
import json
import struct
import zipfile
from dataclasses import fields, replace

import gsplat
import numpy as np
import pytest
import scenes
import torch
import trimesh
import twin
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import faceshell
from faceshell import FaceShellError
from faceshell.splats.formats import Splat, encode, kind_of, read_file, round_trip
from faceshell.splats.ply import encode_ply
from faceshell.splats.raster import rasterize

TYPES = {"f4": "float", "f8": "double", "u1": "uchar"}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")

    def read(content, suffix=".PLY"):
        (file := folder / f"tête de test{suffix}").write_bytes(content)
        return read_file(file).gaussians

    return read


def assert_same(first, second):
    for field in fields(first):
        np.testing.assert_array_equal(getattr(first, field.name), getattr(second, field.name))


def assert_close(found, wanted, *, means=1e-3, sh=0.07, turn=0.02):
    """To within what 8 bits can hold, in whatever order."""
    found = found[np.linalg.norm(wanted.means[:, None] - found.means, axis=2).argmin(1)]
    np.testing.assert_allclose(found.means, wanted.means, atol=means)
    np.testing.assert_allclose(found.log_scales, wanted.log_scales, atol=0.035)
    np.testing.assert_allclose(found.opacities, wanted.opacities, atol=0.004)
    np.testing.assert_allclose(found.colors.clip(0, 1), wanted.colors.clip(0, 1), atol=0.006)
    np.testing.assert_allclose(found.sh[:, 1:], wanted.sh[:, 1 : found.sh.shape[1]].clip(-1, 1), atol=sh)
    turns = [Rotation.from_quat(each.quats, scalar_first=True) for each in (found, wanted)]
    assert (turns[0] * turns[1].inv()).magnitude().max() < turn


def scene(count=10, degree=0, seed=0):
    gaussians = twin.random_scene(seed, count, degree)[0]
    return replace(gaussians, sh=gaussians.sh.clip(-0.9, 0.9))


def columns_of(gaussians):
    header, _, body = encode_ply(gaussians).partition(b"end_header\n")
    names = [line.split()[2] for line in header.decode().splitlines() if line.startswith("property")]
    return dict(zip(names, np.frombuffer(body, "<f4").reshape(len(gaussians), -1).T.copy(), strict=True))


def ply_of(columns, order="<"):
    table = np.rec.fromarrays(columns.values(), [(name, order + each.dtype.str[1:]) for name, each in columns.items()])
    lines = [f"property {TYPES[each.dtype.str[1:]]} {name}" for name, each in columns.items()]
    kind = "binary_little_endian" if order == "<" else "binary_big_endian"
    header = ["ply", f"format {kind} 1.0", f"element vertex {len(table)}", *lines, "end_header\n"]
    return "\n".join(header).encode() + table.tobytes()


def without(columns, *starts):
    return {name: each for name, each in columns.items() if not name.startswith(starts)}


@given(st.integers(1, 40), st.integers(0, 3))
def test_ply_round_trip(read, count, degree):
    assert_same(read(encode_ply(gaussians := scene(count, degree, count), ["a note"])), gaussians)


@pytest.mark.parametrize("kind", [".compressed.ply", ".splat", ".spz"])
@settings(max_examples=6)
@given(st.integers(1, 600), st.integers(0, 3))
def test_round_trip_of_a_format_that_rounds(kind, count, degree):
    again = round_trip(gaussians := scene(count, degree, count), kind)
    assert len(again) == count and again.sh.shape[1] == (1 if kind == ".splat" else (degree + 1) ** 2)
    assert_close(again, gaussians, means=3e-3 if "ply" in kind else 1e-6, turn=0.03)


def test_splat_colours_are_rounded_to_the_nearest_level():
    gaussians = scene(2000)
    assert abs((round_trip(gaussians, ".splat").colors - gaussians.colors).mean()) < 0.1 / 255


def test_spz_holds_positions_far_from_the_origin():
    far = scenes.moved(scene(), Rotation.identity(), 1, 5000)
    np.testing.assert_allclose(round_trip(far, ".spz").means, far.means, atol=1e-3)


@pytest.mark.parametrize("degree", [0, 1, 3])
@pytest.mark.parametrize("kind", ["ply", "splat", "ply_compressed"])
def test_reads_what_gsplat_writes(read, kind, degree):
    wanted = scene(300, degree)
    wanted = wanted[wanted.opacities > 0.01]
    parts = (wanted.means, wanted.log_scales, wanted.quats, wanted.logits, wanted.sh[:, :1], wanted.sh[:, 1:])
    found = read(gsplat.export_splats(*map(torch.tensor, parts), format=kind), ".SPLAT" if kind == "splat" else ".ply")
    assert_same(found, wanted) if kind == "ply" else assert_close(found, wanted, means=3e-3, turn=0.05)


@pytest.mark.parametrize("name", ["train3.splat", "train3.spz"])
def test_one_scene_in_three_formats(data, name):
    wanted = read_file(data / "splat-formats/train3.ply").gaussians
    assert_close(read_file(data / "splat-formats" / name).gaussians, wanted, turn=0.03)


def test_spz_is_written_in_its_own_axes(data):
    ours = gzip.decompress(encode(read_file(data / "splat-formats/train3.ply"), ".spz"))
    theirs = gzip.decompress((data / "splat-formats/train3.spz").read_bytes())
    assert ours[:13] == theirs[:13] and ours[16 + 27 :] == theirs[16 + 27 :]  # all but the positions' precision
    assert [byte >> 7 for byte in ours[18:43:3]] == [byte >> 7 for byte in theirs[18:43:3]]  # and their signs


@pytest.mark.parametrize("name", ["minimal-v3.spz", "minimal-v4.spz", "minimal.ksplat"])
def test_the_minimal_scene_is_alike_in_each_format(data, name):
    found, wanted = (read_file(data / "splat-formats" / each).gaussians for each in (name, "minimal.splat"))
    assert_close(replace(found, quats=wanted.quats), wanted)  # they are round


@pytest.mark.parametrize(
    ("name", "count", "bands"),
    [
        ("minimal-v2.spz", 4, 1),
        ("monkey_0001.sog", 31658, 1),
        ("supersplat_test.compressed.ply", 64, 16),
        ("unitCube-ascii.ply", 20, 1),
    ],
)
def test_the_other_samples_are_read(data, name, count, bands):
    assert read_file(data / "splat-formats" / name).gaussians.sh.shape == (count, bands, 3)


def test_a_sog_draws_as_its_ply_does(read, james):
    import gaussforge

    sog = gaussforge.GaussForge().convert(encode_ply(james.gaussians), "ply", "sog")["data"]
    assert np.abs(replace(james, gaussians=read(sog, ".sog")).render() - james.render().astype(float)).mean() < 0.3


def ksplat_of(gaussians, level):
    """Laid out as GaussianSplats3D does it: one section, with a full bucket of 4 rows and a part-filled one."""
    count, degree = len(gaussians), round(gaussians.sh.shape[1] ** 0.5) - 1
    header = bytearray(4096 + 1024)
    struct.pack_into("<2B2x4IH", header, 0, 0, 1, 1, 1, count, count, level)
    struct.pack_into(
        "<4IfH2xI4x2IH", header, 4096, count, count, 4, 2 * bool(level), 20, 12, 32767, 1, level > 0, degree
    )
    centres, real = np.array([[1, 0, 0], [0, -2, 1]], "<f4"), "<f2" if level else "<f4"
    body = struct.pack("<I", count - 4) + centres.tobytes() if level else b""
    for at in range(count):
        each = gaussians[at : at + 1]
        steps = np.round((each.means - centres[int(at >= 4)]) * 32767 / 10 + 32767).astype("<u2")
        rgba = np.round(255 * np.append(each.colors, each.opacities)).astype("u1")
        sh = np.append(each.sh[0, 1:4].T, each.sh[0, 4:9].T)
        sh = np.round((sh + 1.5) * 85).astype("u1") if level == 2 else sh.astype(real)
        shape = np.append(np.exp(each.log_scales), each.quats).astype(real)
        body += b"".join(part.tobytes() for part in (steps if level else each.means, shape, rgba, sh))
    return bytes(header) + body


@pytest.mark.parametrize("degree", range(3))
@pytest.mark.parametrize("level", range(3))
def test_ksplat_at_each_compression_level(read, level, degree):
    assert_close(read(ksplat_of(wanted := scene(7, degree), level), ".ksplat"), wanted, sh=0.007)


def test_a_compressed_ply_without_colour_ranges(read):
    header, _, body = encode(Splat(scene()), ".compressed.ply").partition(b"end_header\n")
    lines = [line for line in header.splitlines(True) if not line.strip().endswith((b"_r", b"_g", b"_b"))]
    old = read(b"".join([*lines, b"end_header\n", body[:48], body[72:]]))
    np.testing.assert_allclose(old.colors * 255, np.frombuffer(body[72:], "u1").reshape(10, 16)[:, :12:-1], atol=1e-3)


@pytest.mark.parametrize("name", ["heads/james.ply", "splat-formats/splatapult_test.ply"])
def test_another_tools_rows_are_written_back_in_its_layout(data, name):
    gaussians = read_file(data / name).gaussians
    tables = [
        np.frombuffer(content.partition(b"end_header\n")[2], "<f4").reshape(len(gaussians), -1)
        for content in ((data / name).read_bytes(), encode_ply(gaussians))
    ]
    np.testing.assert_array_equal(*(np.delete(table, [3, 4, 5], axis=1) for table in tables))  # but for normals


def test_ascii_with_windows_line_ends_and_properties_in_any_order(read):
    columns = dict(reversed(columns_of(wanted := scene(5, 1)).items()))
    rows = [" ".join(map(repr, row)) for row in np.column_stack(list(columns.values())).tolist()]
    properties = [f"property float {name}" for name in columns]
    lines = ["ply", "format ascii 1.0", "element vertex 5", *properties, "end_header", *rows, ""]
    assert_same(read("\r\n".join(lines).encode()), wanted)
    with pytest.raises(FaceShellError, match="cut off"):
        read("\r\n".join(lines[:-2]).encode())


@pytest.mark.parametrize(
    ("old", "new", "tail"),
    [
        (b"ply\n", b"ply\n", b"\n"),
        (b"element vertex", b"comment caf\xe9 end_header\nobj_info 1\nelement vertex", b""),
        (b"end_header\n", b"element face 0\nproperty list uchar int vertex_indices\nend_header\n", b""),
        (b"end_header\n", b"element extrinsic 2\nproperty float value\nend_header\n", bytes(8)),
        (b"float ", b"float32 ", b""),
    ],
)
def test_what_else_a_ply_holds_is_passed_over(read, old, new, tail):
    header, end, body = encode_ply(scene()).partition(b"end_header\n")
    assert_same(read((header + end).replace(old, new) + body + tail), scene())


def test_an_element_before_the_vertices(read):
    content = encode_ply(scene()).replace(b"element vertex", b"element camera 3\nproperty short x\nelement vertex")
    assert_same(read(content.replace(b"end_header\n", b"end_header\n" + bytes(6))), scene())


def test_trimesh_reads_what_is_written():
    cloud = trimesh.load(io.BytesIO(encode_ply(scene(degree=1), ["a note"])), "ply")
    np.testing.assert_array_equal(cloud.vertices, scene(degree=1).means)


def test_big_endian_doubles(read):
    assert_same(read(ply_of({name: each.astype("f8") for name, each in columns_of(scene()).items()}, ">")), scene())


def test_rows_that_cannot_be_drawn_go_and_infinite_ones_are_kept(read):
    columns = columns_of(wanted := scene(12))
    columns["x"][0], columns["f_dc_1"][1], columns["opacity"][2], columns["scale_0"][3] = np.nan, np.inf, np.nan, np.inf
    columns["opacity"][4:6], columns["scale_1"][6:8] = [np.inf, -np.inf], [np.log(1e-13), -np.inf]
    for name in ("rot_0", "rot_1", "rot_2", "rot_3"):
        columns[name][8:10] *= [0, 1e4]
    found = read(ply_of(columns))
    np.testing.assert_array_equal(found.means, wanted.means[4:])
    np.testing.assert_array_equal(found.opacities[:2], [1, 0])
    assert all(np.isfinite(each).all() for each in vars(found).values()) and found.quats.any(1).all()
    for kind in (".compressed.ply", ".splat", ".spz"):
        assert np.sort(round_trip(found, kind).opacities) == pytest.approx(np.sort(found.opacities), abs=0.004)


def test_2dgs_discs_are_flat_along_their_third_axis(read):
    wanted, camera = twin.random_scene(0, 50)
    wanted.log_scales[:, 2] = -30
    found = read(ply_of(without(columns_of(wanted), "scale_2")))
    np.testing.assert_allclose(rasterize(found, camera).color, rasterize(wanted, camera).color, atol=0.005)


@pytest.mark.parametrize(("kind", "top"), [("u1", 255), ("f4", 1), ("f4", 255)])
def test_colours_without_harmonics(read, kind, top):
    levels = np.round(255 * scene().colors)
    rgb = dict(zip(("red", "green", "blue"), (levels.T * top / 255).astype(kind), strict=True))
    np.testing.assert_allclose(read(ply_of(without(columns_of(scene()), "f_dc") | rgb)).colors, levels / 255, atol=1e-6)


def test_facelifts_layout(james, tmp_path):
    upright = scenes.moved(james.gaussians, Rotation.from_euler("x", 90, degrees=True), 5, [0, 0, -8])
    columns = columns_of(replace(upright, sh=np.pad(upright.sh, [(0, 0), (0, 15), (0, 0)])))
    rgb = dict(zip(("red", "green", "blue"), (255 * upright.colors.T).astype("u1"), strict=True))
    (tmp_path / "a.ply").write_bytes(ply_of({name: columns[name] for name in "xyz"} | rgb | without(columns, "n")))
    avatar = faceshell.load_avatar(tmp_path / "a.ply")
    np.testing.assert_array_equal(avatar.frame.axes, [[1, 0, 0], [0, 0, 1], [0, -1, 0]])
    assert np.abs(avatar.render() - james.render().astype(float)).mean() < 1.5
    assert b"red" not in avatar.save(tmp_path / "b.ply").read_bytes()[:2000]  # it would hold the unprotected colours


@pytest.mark.parametrize("name", ["train3.ply", "train3.splat", "train3.spz", "minimal-v4.spz", "minimal.ksplat"])
@settings(max_examples=8)
@given(st.floats(0.02, 0.9))
def test_a_file_cut_anywhere_is_refused(data, read, name, share):
    whole = (data / "splat-formats" / name).read_bytes()
    with pytest.raises(FaceShellError, match="cut off"):
        read(whole[: int(share * len(whole)) + 4 | 1], f".{name}")


@pytest.mark.parametrize("name", ["supersplat_test.compressed.ply", "monkey_0001.sog", "minimal.ksplat", "train3.ply"])
@settings(max_examples=12)
@given(st.integers(0, 10**6))
def test_a_spoilt_file_is_refused_or_gives_finite_numbers(data, read, name, seed):
    content, rng = np.fromfile(data / "splat-formats" / name, "u1"), np.random.default_rng(seed)
    start = rng.choice([0, 4096 % len(content), len(content) - 400, rng.integers(len(content) - 400)])
    content[start + rng.integers(48, size=3)] = rng.integers(256, size=3)
    try:
        found = read(content.tobytes(), f".{name}")
    except FaceShellError:
        return
    assert all(np.isfinite(each).all() for each in vars(found).values())


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"vertex 10", b"vertex 3000001", "over the limit"),
        (b"vertex 10", b"vertex 0", "no Gaussians"),
        (b"vertex 10", b"vertex 11", "cut off"),
        (b"scale_0", b"other_0", "point cloud"),
        (b"rot_3", b"other", "no rot_3"),
        (b"float nx", b"float f_rest_0", "SH degree"),
        (b"ply\n", b"GIF8", "not a Gaussian splat"),
        (b"ply\n", b"glTF", "mesh"),
    ],
)
def test_a_wrong_header_is_named(read, old, new, cause):
    with pytest.raises(FaceShellError, match=cause):
        read(encode_ply(scene()).replace(old, new, 1))


def test_a_mesh_is_named(data):
    with pytest.raises(FaceShellError, match="a mesh"):
        read_file(data / "splat-formats/not_splat_mesh_ascii.ply")


def sog_counting(data, count):
    source, result = zipfile.ZipFile(data / "splat-formats/monkey_0001.sog"), io.BytesIO()
    about = json.dumps(json.loads(source.read("meta.json")) | {"count": count})
    with zipfile.ZipFile(result, "w") as archive:
        for name in source.namelist():
            archive.writestr(name, about if name == "meta.json" else source.read(name))
    return result.getvalue()


def test_limits_are_met_in_the_header(data, read, tmp_path):
    spz, ksplat = struct.pack("<4sII4B", b"NGSP", 3, 3_000_001, 0, 12, 0, 0), bytearray(ksplat_of(scene(), 0))
    ksplat[16:20] = spz[8:12]
    compressed = encode(Splat(scene()), ".compressed.ply").replace(b"vertex 10", b"vertex 3000001")
    sog = sog_counting(data, 3_000_001)
    for content, suffix in [(gzip.compress(spz), ".spz"), (ksplat, ".ksplat"), (compressed, ".ply"), (sog, ".sog")]:
        with pytest.raises(FaceShellError, match="3,000,000"):
            read(content, suffix)
    v4, lam = (bytearray((data / name).read_bytes()) for name in ("splat-formats/minimal-v4.spz", "heads/nyx.zip"))
    struct.pack_into("<Q", v4, 40, 2**31)
    struct.pack_into("<I", lam, lam.rindex(b"PK\1\2") + 24, 2**31)
    for content in (v4, lam):
        with pytest.raises(FaceShellError, match="1 GB"):
            read(content)
    for size, cause in [(2**30 + 32, "1 GB"), (32 * 3_000_001, "3,000,000")]:
        with (tmp_path / "a.splat").open("wb") as sparse:
            sparse.truncate(size)
        with pytest.raises(FaceShellError, match=cause):
            read_file(tmp_path / "a.splat")


def test_contents_that_disagree_with_the_header_are_refused(data, read):
    swollen = gzip.compress(gzip.decompress(encode(Splat(scene()), ".spz")) + bytes(2**22))
    for content in (swollen, sog_counting(data, 40_000)):
        with pytest.raises(FaceShellError, match="damaged"):
            read(content)


def test_the_extension_chooses_the_format():
    assert [kind_of(name) for name in ("a.PLY", "a.b.Compressed.ply", "a.spz")] == [".ply", ".compressed.ply", ".spz"]
    with pytest.raises(FaceShellError, match="no format that can be written"):
        kind_of("a.sog")
