"""A mesh's vertices and blendshapes from binary glTF 2. Mesh libraries leave out the blendshapes."""

import json
import struct
from typing import Any

import numpy as np

from faceshell.media import Array
from faceshell.splats.limits import check_bytes

FLOAT = 5126
TYPES = {5121: "u1", 5123: "<u2", 5125: "<u4", FLOAT: "<f4"}


def read_blendshapes(content: bytes, name: str) -> tuple[Array, dict[str, Array]]:
    """The first mesh's vertices [N, 3], and by name how far [N, 3] each blendshape moves them."""
    magic, version, _, length = struct.unpack_from("<4s3I", content)
    if (magic, version) != (b"glTF", 2):
        raise ValueError("not binary glTF 2")
    scene, binary = json.loads(content[20 : 20 + length]), memoryview(content)[28 + length :]

    def values(place: dict[str, Any], count: int, width: int, kind: int = FLOAT) -> Array:
        view, dtype = scene["bufferViews"][place["bufferView"]], np.dtype(TYPES[kind])
        strides = (view.get("byteStride", width * dtype.itemsize), dtype.itemsize)
        return np.ndarray(
            (count, width), dtype, binary, view.get("byteOffset", 0) + place.get("byteOffset", 0), strides
        )

    def vectors(index: int) -> Array:
        accessor = scene["accessors"][index]
        if (accessor["count"], accessor["type"], accessor["componentType"]) != (count, "VEC3", FLOAT):
            raise ValueError("an accessor does not fit the mesh")
        result = values(accessor, count, 3).copy() if "bufferView" in accessor else np.zeros((count, 3), np.float32)
        if sparse := accessor.get("sparse"):
            rows = values(sparse["indices"], sparse["count"], 1, sparse["indices"]["componentType"])
            result[rows[:, 0]] = values(sparse["values"], sparse["count"], 3)
        return result

    mesh = scene["meshes"][0]
    primitive = mesh["primitives"][0]
    position = primitive["attributes"]["POSITION"]
    count = scene["accessors"][position]["count"]
    targets = dict(zip(mesh.get("extras", {}).get("targetNames", []), primitive.get("targets", []), strict=False))
    check_bytes(name, 12 * count * (len(targets) + 1))
    return vectors(position), {shape: vectors(target["POSITION"]) for shape, target in targets.items()}
