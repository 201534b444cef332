"""How far a protected render is from the clean one: PSNR, LPIPS and face identity."""

import functools
import warnings
from importlib import resources
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from faceshell import models
from faceshell.avatar.pixels import resize, to_tensor
from faceshell.avatar.views import View
from faceshell.devices import device
from faceshell.errors import FaceShellError
from faceshell.face import landmarks as lm
from faceshell.media import Array

MAX_PSNR = 100.0  # dB, which stands for no change


def region_psnr(view: View, image: Array) -> dict[str, float]:
    """Of an 8-bit render against the clean view: inside the face's hull, and on the rest of the person."""
    errors = view.errors_of(image).clamp(min=10 ** (-MAX_PSNR / 10))
    return dict(zip(("face_psnr", "rest_psnr"), (-10 * errors.log10()).tolist(), strict=True))


class Lpips:
    """LPIPS (VGG) from one clean image, whose features are computed once."""

    def __init__(self, clean: Array, size: int):
        self.size, self.network = size, lpips_network()
        self.clean = self._features(clean)

    @torch.no_grad()
    def _features(self, image: Array) -> list[Tensor]:
        x = self.network.scaling_layer(2 * resize(to_tensor(image), self.size)[None] - 1)
        return [F.normalize(level, eps=1e-10) for level in self.network.net(x.to(memory_format=torch.channels_last))]

    @torch.no_grad()
    def __call__(self, image: Array) -> tuple[float, Array]:
        """The distance, and a map [size, size] of where it arises."""
        pairs = zip(self.network.lins, self.clean, self._features(image), strict=True)
        maps = [weigh((clean - seen) ** 2)[0] for weigh, clean, seen in pairs]
        spatial = torch.cat([resize(level, self.size) for level in maps]).sum(0)
        return sum(float(level.mean()) for level in maps), spatial.cpu().numpy()


@functools.cache
def lpips_network() -> Any:
    from lpips import LPIPS
    from safetensors import safe_open

    file = models.fetch(models.VGG.name) / "model.safetensors"
    # On no device, since filling VGG's unused classifier with random numbers would take seconds.
    with warnings.catch_warnings(action="ignore"), torch.device("meta"):
        network = LPIPS(pretrained=False, net="vgg", pnet_rand=True, verbose=False)
    with (resources.files("lpips") / "weights/v0.1/vgg.pth").open("rb") as own:
        network.load_state_dict(torch.load(own, "cpu", weights_only=True), strict=False, assign=True)
    with safe_open(file, "pt") as weights:
        names = {name: f"features.{name.partition('.')[2]}" for name in network.net.state_dict()}
        network.net.load_state_dict({name: weights.get_tensor(source) for name, source in names.items()}, assign=True)
    return network.eval().to(device(), memory_format=torch.channels_last)


class Identity:
    """The cosine that a face-recognition model gives between a clean face and others in the same pose."""

    def __init__(self, clean: Array, mesh: Array, model: str | None = None):
        file = models.identity_model_file(model)
        self.session, self.takes_raw_pixels = _recognizer(str(file))
        self.name = "SFace" if "sface" in file.name.lower() else f"ArcFace ({file.name})"
        self.points = mesh[[lm.LEFT_IRIS, lm.RIGHT_IRIS, lm.NOSE_TIP, lm.LEFT_MOUTH, lm.RIGHT_MOUTH], :2]
        self.clean = self.embed(clean)

    def embed(self, image: Array) -> Array:
        from insightface.utils.face_align import norm_crop

        with warnings.catch_warnings(action="ignore"):
            pixels = norm_crop(image, self.points).transpose(2, 0, 1)[None].astype(np.float32)
        feed = {self.session.get_inputs()[0].name: pixels if self.takes_raw_pixels else pixels / 127.5 - 1}
        vector = self.session.run(None, feed)[0].ravel()
        return vector / np.linalg.norm(vector)

    def __call__(self, image: Array) -> float:
        return float(self.clean @ self.embed(image))


def load_identity(view: View, model: str | None) -> Identity | str:
    """For a clean view; or why there is none. Only a model that the user named is worth stopping for."""
    try:
        return Identity(view.image, view.mesh, model)
    except FaceShellError as error:
        if model:
            raise
        return str(error)


@functools.lru_cache(maxsize=2)
def _recognizer(file: str) -> tuple[Any, bool]:
    """A session, and whether its graph starts by centring the pixels itself, as SFace's does."""
    import onnx
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.disable_quant_qdq", "1")  # so 8-bit weights are unpacked only once
    options.intra_op_num_threads = 1  # its idle threads would spin while the encoder needs the cores
    try:
        model = onnx.load(file)
        del model.graph.input[1:]  # SFace also lists its weights as inputs
        image = model.graph.input[0]
        if [dim.dim_value for dim in image.type.tensor_type.shape.dim[1:]] != [3, 112, 112]:
            raise ValueError("the input is not an aligned face")
        centres = any(node.op_type == "Sub" and image.name in node.input for node in model.graph.node)
        return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]), centres
    except Exception as error:  # the errors of onnx and onnxruntime have no common base
        raise FaceShellError(f"{file} is not an ArcFace or SFace ONNX model; name one that is.") from error
