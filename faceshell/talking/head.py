"""A talking head: a face of Gaussians, the pictures that it is drawn over, and a driver. Also its file."""

import io
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import safetensors.torch
import torch
from PIL import Image
from safetensors import SafetensorError, safe_open
from torch import Tensor

from faceshell.errors import FaceShellError
from faceshell.media import Array, PathLike
from faceshell.media.files import check_output, existing_file, write_file
from faceshell.media.images import to_bytes
from faceshell.talking.driver import Driver
from faceshell.talking.face import Face, Shots

SIZE = 512  # pixels
FORMAT, VERSION = "faceshell-head", "1"
MAX_BYTES = 500 * 10**6
BATCH = 4  # frames drawn at once
WARP_GRID, WARP_REACH = 32, 0.13  # cells across a picture; eye spans around a landmark that move with it


@dataclass(frozen=True, eq=False)
class Head:
    face: Face
    shots: Shots
    plates: Sequence[bytes]  # a JPEG for each shot: the eyes, hair, body and background
    driver: Driver
    notes: Sequence[str] = ()  # what fitting decided, for the user; not saved
    source: Path | None = None  # the file that it came from, which `save` will not replace

    def to(self, place: torch.device) -> "Head":
        """With its Gaussians and poses on a device, for mouth shapes that are there."""
        face, shots = ({name: each.to(place) for name, each in vars(part).items()} for part in (self.face, self.shots))
        return replace(self, face=Face(**face), shots=Shots(**shots))

    def shot_numbers(self, start: int, stop: int) -> list[int]:
        """Which shots some frames use: the video plays forwards, then backwards, and so on."""
        last = len(self.shots) - 1
        return [last - abs(last - frame % max(2 * last, 1)) for frame in range(start, stop)]

    def render(self, shapes: Tensor, start: int = 0) -> Tensor:
        """Frames [T, SIZE, SIZE, 3] in 0..1 from number `start` on, differentiable in the mouth shapes [T, 4]."""
        numbers = self.shot_numbers(start, start + len(shapes))
        shots = self.shots[numbers]
        filmed, wanted = (self.face.landmarks(each, shots).cpu() for each in (shots.shapes, shapes.detach()))
        decoded = {k: decode_plate(self.plates[k]) for k in set(numbers)}
        plates = map(_warp, [decoded[k] for k in numbers], filmed, wanted, shots.scales.cpu())
        return self.face.draw(shapes, shots, torch.from_numpy(np.stack(list(plates))) / 255)

    def frames(self, shapes: Array) -> Iterator[Array]:
        """8-bit RGB frames for mouth shapes [T, 4]."""
        for start in range(0, len(shapes), BATCH):
            yield from to_bytes(self.render(torch.tensor(shapes[start : start + BATCH]).float(), start).numpy())

    def save(self, path: PathLike) -> Path:
        file = check_output(path, suffix=".head", inputs=[self.source] if self.source else [])
        weights, design = self.driver.pack()
        plates = {
            "bytes": torch.frombuffer(bytearray().join(self.plates), dtype=torch.uint8),
            "ends": torch.tensor(list(itertools.accumulate(map(len, self.plates)))),
        }
        groups = {"face": vars(self.face), "shots": vars(self.shots), "plates": plates, "driver": weights}
        tensors = {f"{group}.{name}": each.contiguous() for group in groups for name, each in groups[group].items()}
        about = {"format": FORMAT, "version": VERSION, "design": design}
        return write_file(file, safetensors.torch.save(tensors, about))


def load_head(path: PathLike) -> Head:
    file = existing_file(path)
    if file.stat().st_size > MAX_BYTES:
        raise FaceShellError(f"{file.name} is over {MAX_BYTES // 10**6} MB, which no head is; check the path.")
    try:
        with safe_open(file, "pt") as stored:
            about = stored.metadata() or {}
        if about["format"] != FORMAT:
            raise ValueError("another kind of file")
        if about["version"] != VERSION:
            raise FaceShellError(f"{file.name} was made by a newer FaceShell; upgrade, or fit it again.")
        groups: dict[str, dict[str, Tensor]] = {}
        for key, tensor in safetensors.torch.load_file(file).items():
            group, name = key.split(".", 1)
            groups.setdefault(group, {})[name] = tensor.clone()  # off the file, which may be replaced
        packed, ends = groups["plates"]["bytes"].numpy().tobytes(), groups["plates"]["ends"].tolist()
        plates = [packed[start:end] for start, end in itertools.pairwise([0, *ends])]
        face, shots = Face(**groups["face"]), Shots(**groups["shots"])
        _check(face, shots, plates)
        return Head(face, shots, plates, Driver.unpack(groups["driver"], about["design"]), source=file.absolute())
    except (SafetensorError, KeyError, TypeError, ValueError, OSError, Image.DecompressionBombError) as error:
        raise FaceShellError(f"{file.name} is not a head, or is damaged; make one with `faceshell fit`.") from error


def _check(face: Face, shots: Shots, plates: list[bytes]) -> None:
    counts = {"gaussians": len(face.means), "frames": len(plates)}
    for part in (face, shots):
        for name, size in part.SIZES.items():
            tensor = getattr(part, name)
            fits = tensor.shape == tuple(counts.get(str(each), each) for each in size) and tensor.dtype == torch.float32
            if not fits or not tensor.numel() or not tensor.abs().max() < 1e5:
                raise ValueError(f"{name} does not fit")
    if not 0 < shots.scales.min() <= shots.scales.max() < 16 / face.sigmas.abs().max():
        raise ValueError("the Gaussians are out of scale")
    if any(Image.open(io.BytesIO(plate), formats=["JPEG"]).size != (SIZE, SIZE) for plate in plates):
        raise ValueError("a picture does not fit")


def decode_plate(plate: bytes) -> Array:
    picture = cv2.imdecode(np.frombuffer(plate, np.uint8), cv2.IMREAD_COLOR_RGB)
    if picture is None:
        raise FaceShellError("A picture in the head is damaged; fit it again.")
    return picture


def _warp(plate: Array, filmed: Tensor, wanted: Tensor, scale: Tensor) -> Array:
    """Move a picture's jaw from the filmed landmarks [468, 2] to the wanted ones, so that it meets the Gaussians."""
    cells = (torch.arange(WARP_GRID) + 0.5) * SIZE / WARP_GRID
    across, down = torch.exp(
        -0.5 * ((cells[:, None] - wanted.T[:, None]) / (WARP_REACH * scale)).square().clamp(max=80)
    )
    moves = torch.cat([filmed - wanted, torch.ones(len(wanted), 1)], 1)
    sums = torch.einsum("yn,xn,nc->yxc", down, across, moves)
    shift = cv2.resize((sums[..., :2] / (sums[..., 2:] + 0.3)).numpy(), (SIZE, SIZE))
    return cv2.remap(plate, shift, None, cv2.INTER_CUBIC | cv2.WARP_RELATIVE_MAP, borderMode=cv2.BORDER_REPLICATE)
