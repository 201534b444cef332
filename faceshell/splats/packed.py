"""The packed formats that GaussForge converts to and from PLY: compressed PLY, SPLAT, SPZ and SOG.

It trusts a file's header, so each header is checked here first.
"""

import gzip
import io
import json
import math
import struct
import subprocess
import sys
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from typing import IO

import numpy as np
from PIL import Image

from faceshell.errors import FaceShellError
from faceshell.splats.gaussians import SH_C0, Gaussians, logit
from faceshell.splats.limits import MAX_GAUSSIANS, check_bytes, check_count
from faceshell.splats.ply import encode_ply, read_header, read_ply

SPLAT_ROW = 32  # bytes
CHUNK = 256  # rows of a compressed PLY that share their ranges
SPZ_MAGIC, GZIP_MAGIC = b"NGSP", b"\x1f\x8b\x08"
SPZ_BITS = 12  # of a position's 24 that GaussForge puts after the point
SH_HALF_TURN = np.array([1, -1, -1, 1, -1, 1, 1, -1, 1, -1, 1, -1, -1, 1, -1, 1], np.float32)  # about X

# In a process of its own, it can neither crash ours on a damaged file nor log to our standard output.
CONVERTER = """
import os, sys, gaussforge
result = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
result.write(gaussforge.GaussForge().convert(sys.stdin.buffer.read(), *sys.argv[1:])["data"])
result.close()
"""


def read_splat(stream: IO[bytes], name: str) -> Gaussians:
    count, spare = divmod(stream.seek(0, io.SEEK_END), SPLAT_ROW)
    if spare:
        raise ValueError("the last row is not whole")
    check_count(name, count)
    return _unpack(stream, "splat", name)


def encode_splat(gaussians: Gaussians) -> bytes:
    """Colours and opacities go up by half a level, since the converter rounds down."""
    half = 0.5 / 255
    raised = replace(gaussians, sh=gaussians.sh[:, :1] + half / SH_C0, logits=logit(gaussians.opacities + half))
    return _convert(encode_ply(raised), "ply", "splat")


def read_compressed(stream: IO[bytes], name: str) -> Gaussians:
    header = read_header(stream)
    count, chunks = header.counts["vertex"], header.counts["chunk"]
    check_count(name, count)
    if header.counts.get("sh", count) != count:
        raise ValueError("the elements disagree")
    if (
        "min_r" not in header.properties["chunk"]
    ):  # SuperSplat 1 stored no ranges for colour, and GaussForge expects them
        text, ranges = stream.read(header.size), np.frombuffer(stream.read(48 * chunks), "<f4").reshape(chunks, 12)
        whole = np.hstack([ranges, np.tile([0, 0, 0, 1, 1, 1], (chunks, 1))]).astype("<f4")
        stream = io.BytesIO(text + whole.tobytes() + stream.read())
    return _unpack(stream, "compressed.ply", name)


def encode_compressed(gaussians: Gaussians, comments: Sequence[str]) -> bytes:
    """Neighbours share a chunk, so that its ranges are narrow and their steps fine."""
    from scipy.spatial import cKDTree

    ordered = gaussians[cKDTree(gaussians.means, CHUNK // 8).indices]
    # The format lists harmonics a colour at a time, and GaussForge 0.6 writes them a coefficient at a time.
    ordered.sh[:, 1:] = ordered.sh[:, 1:].swapaxes(1, 2).reshape(ordered.sh[:, 1:].shape)
    first, second, _, rest = _convert(encode_ply(ordered), "ply", "compressed.ply").split(b"\n", 3)
    return b"\n".join([first, second, *(f"comment {comment}".encode() for comment in comments), rest])


def read_spz(stream: IO[bytes], name: str) -> Gaussians:
    zipped = stream.read(len(GZIP_MAGIC)) == GZIP_MAGIC
    stream.seek(0)
    inner = gzip.GzipFile(fileobj=stream) if zipped else stream
    magic, version, count, degree, _, _, streams = struct.unpack("<4sII4B", inner.read(16))
    if magic != SPZ_MAGIC:
        raise FaceShellError(f"{name} is a gzip archive, but not an SPZ; unpack it first.")
    if version > 4 or degree > 3:
        raise FaceShellError(f"{name} is SPZ {version} at SH degree {degree}; export up to SPZ 4 and degree 3.")
    check_count(name, count)
    if zipped:  # it does not state its size, but its rows and a megabyte of extensions must be all
        inner.seek(count * (17 + 3 * (degree + 1) ** 2) + 2**20)
        if inner.read(1):
            raise ValueError("there is more than the header says")
    else:
        inner.seek(*struct.unpack("<I", inner.read(4)))
        check_bytes(name, sum(struct.unpack(f"<{2 * streams}Q", inner.read(16 * streams))[1::2]))
    return _half_turned(_unpack(stream, "spz", name))


def encode_spz(gaussians: Gaussians) -> bytes:
    """Version 3, with as many bits after the point as the positions leave: a head in metres needs more than 12."""
    bits = int(np.clip(22 - math.floor(math.log2(1.001 * np.abs(gaussians.means).max() + 1e-9)), 0, 23))
    scaled = replace(gaussians, means=gaussians.means * 2.0 ** (bits - SPZ_BITS))
    content = bytearray(gzip.decompress(_convert(encode_ply(_half_turned(scaled)), "ply", "spz")))
    content[13] = bits
    return gzip.compress(content, 4, mtime=0)


def read_sog(stream: IO[bytes], name: str) -> Gaussians:
    archive = zipfile.ZipFile(stream)
    about = json.loads(archive.read("meta.json"))
    if about.get("version") != 2:
        raise FaceShellError(f"{name} is not a SOG of version 2; export it again, or as PLY.")
    check_count(name, about["count"])
    files = [file for part in ("means", "scales", "quats", "sh0") for file in about[part]["files"]]
    needed = dict.fromkeys(files, about["count"])  # pixels
    if higher := about.get("shN"):
        palette, labels = higher["files"]
        needed |= {palette: higher["count"] * ((higher["bands"] + 1) ** 2 - 1), labels: about["count"]}
    for file, pixels in needed.items():
        try:
            size = Image.open(archive.open(file), formats=["WEBP"]).size
        except Image.DecompressionBombError as error:
            raise ValueError("a picture is far too large") from error
        if not pixels <= math.prod(size) <= 2 * MAX_GAUSSIANS:
            raise ValueError("a picture does not fit the count")
    return _unpack(stream, "sog", name)


def _half_turned(gaussians: Gaussians) -> Gaussians:
    """Between PLY's axes (right, down, forward) and SPZ's (right, up, back)."""
    return replace(
        gaussians,
        means=gaussians.means * np.array([1, -1, -1], np.float32),
        quats=gaussians.quats * np.array([1, 1, -1, -1], np.float32),
        sh=gaussians.sh * SH_HALF_TURN[: gaussians.sh.shape[1], None],
    )


def _unpack(stream: IO[bytes], kind: str, name: str) -> Gaussians:
    stream.seek(0)
    plain = io.BytesIO(_convert(stream.read(), kind, "ply"))
    if not read_header(plain).counts["vertex"]:  # how the SPZ library says that it failed
        raise ValueError("nothing was unpacked")
    return read_ply(plain, name)


def _convert(content: bytes, source: str, target: str) -> bytes:
    done = subprocess.run([sys.executable, "-Pc", CONVERTER, source, target], input=content, capture_output=True)
    if done.returncode:
        raise ValueError(done.stderr.decode(errors="replace"))
    return done.stdout
