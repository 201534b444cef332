"""Splat files of every kind. One is read by what it holds, and written by its extension."""

import io
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

from faceshell.errors import FaceShellError
from faceshell.media import PathLike
from faceshell.media.files import existing_file
from faceshell.splats import packed
from faceshell.splats.gaussians import Gaussians
from faceshell.splats.ksplat import read_ksplat
from faceshell.splats.lam import OFFSETS, Rig, are_offsets, read_lam
from faceshell.splats.limits import check_bytes, check_count, reading
from faceshell.splats.ply import encode_ply, read_header, read_ply

READ = (".ply", ".splat", ".spz", ".sog", ".ksplat", ".zip")
WRITTEN = {".ply": "PLY", ".compressed.ply": "compressed PLY", ".splat": "SPLAT", ".spz": "SPZ", ".zip": "LAM zip"}
EXACT = (".ply", ".zip")  # the others round


class Splat(NamedTuple):
    gaussians: Gaussians
    comments: Sequence[str] = ()
    rig: Rig | None = None


def read_file(path: PathLike) -> Splat:
    file = existing_file(path)
    check_bytes(file.name, file.stat().st_size)
    with file.open("rb") as stream:
        return _read(stream, file.name)


def kind_of(path: PathLike) -> str:
    """The key of WRITTEN that a file's name asks for."""
    name = Path(path).name
    if not (kinds := [kind for kind in WRITTEN if name.lower().endswith(kind)]):
        raise FaceShellError(f"{name} names no format that can be written; end it in {', '.join(WRITTEN)}.")
    return max(kinds, key=len)


def encode(splat: Splat, kind: str) -> bytes:
    """SPLAT and SPZ have no room for comments."""
    gaussians, comments, rig = splat
    if kind == ".zip":
        if rig is None:
            raise FaceShellError("Only a recoloured LAM zip can be written as a zip; write a .ply instead.")
        return rig.encode(gaussians, comments)
    if kind == ".ply":
        return encode_ply(gaussians, comments)
    if kind == ".compressed.ply":
        return packed.encode_compressed(gaussians, comments)
    return packed.encode_spz(gaussians) if kind == ".spz" else packed.encode_splat(gaussians)


def round_trip(gaussians: Gaussians, kind: str) -> Gaussians:
    """What a file of that kind gives back."""
    return _read(io.BytesIO(encode(Splat(gaussians), kind)), f"avatar{kind}").gaussians


def _read(stream: IO[bytes], name: str) -> Splat:
    with reading(name):
        splat = _parse(stream, name)
    if splat.rig:
        return splat
    gaussians, sound = splat.gaussians.repaired(), splat.gaussians.sound()
    check_count(name, sound.sum())
    gaussians = gaussians if sound.all() else gaussians[sound]
    if are_offsets(gaussians):
        raise FaceShellError(f"{name} is a LAM {OFFSETS} without its rig; give the whole zip that it came in.")
    return splat._replace(gaussians=gaussians)


def _parse(stream: IO[bytes], name: str) -> Splat:
    start, suffix = stream.read(4), Path(name).suffix.lower()
    stream.seek(0)
    if start in (b"ply\n", b"ply\r"):
        header = read_header(stream)
        return Splat((packed.read_compressed if header.compressed else read_ply)(stream, name), header.comments)
    if start.startswith((packed.SPZ_MAGIC, packed.GZIP_MAGIC)):
        return Splat(packed.read_spz(stream, name))
    if start == b"PK\3\4":
        archive = zipfile.ZipFile(stream)
        check_bytes(name, sum(member.file_size for member in archive.infolist()))
        if "meta.json" in archive.namelist():
            return Splat(packed.read_sog(stream, name))
        rig = read_lam(stream, name)
        return Splat(rig.rest, archive.comment.decode("latin-1").splitlines(), rig)
    if suffix in (".splat", ".ksplat"):
        return Splat((packed.read_splat if suffix == ".splat" else read_ksplat)(stream, name))
    if start == b"glTF" or suffix in (".obj", ".stl", ".fbx", ".gltf", ".usdz", ".vrm"):
        raise FaceShellError(f"{name} is a mesh file, not a Gaussian splat; give a splat of a head, or a photo.")
    raise FaceShellError(f"{name} is not a Gaussian splat or a photo; give {', '.join(READ)} or a portrait.")
