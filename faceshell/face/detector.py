"""MediaPipe's landmark network, run by torch from the file in its wheel, so that it has gradients."""

import functools
from collections.abc import Callable
from importlib import resources
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from faceshell.devices import device
from faceshell.face.landmarks import LEFT_EYE_CORNER, RIGHT_EYE_CORNER

CROP = 192  # pixels that the network sees
MARGIN = 1.5  # face sizes across the crop


def detect_lips(images: Tensor, guesses: Tensor, points: list[int]) -> Tensor:
    """Where [B, points, 2] some of the mesh's lip points are, in the pixels of images [B, H, W, 3] in 0..1.

    As when MediaPipe follows a video, rough meshes `guesses` [B, 468, 2] say where to look.
    """
    place, images, guesses = images.device, images.to(device()), guesses.to(device())
    low, high = guesses.amin(1), guesses.amax(1)
    axes = _turn(guesses, LEFT_EYE_CORNER, RIGHT_EYE_CORNER) * MARGIN * (high - low).amax(1)[:, None, None]
    window = _window((low + high) / 2, axes, CROP)
    lips, numbers = _network()(_sample(images.movedim(3, 1), window, CROP))
    return _placed(lips[:, [numbers.index(point) for point in points]], window).to(place)


def _turn(points: Tensor, left: int, right: int) -> Tensor:
    """Rows [B, 2, 2] along and across the line between two points."""
    along = functional.normalize(points[:, right, :2] - points[:, left, :2], dim=1)
    return torch.stack([along, along.flip(1) * along.new_tensor([-1, 1])], 1)


def _window(centre: Tensor, sides: Tensor, size: int) -> Tensor:
    """The affine map [B, 3, 2] from the pixels of a square crop to the box with these `sides` [B, 2, 2]."""
    return torch.cat([sides / size, (centre - sides.sum(1) / 2)[:, None]], 1)


def _placed(points: Tensor, window: Tensor) -> Tensor:
    return points @ window[:, :2] + window[:, 2:]


def _sample(maps: Tensor, window: Tensor, size: int) -> Tensor:
    """Square crops of maps [B, C, H, W]."""
    steps = torch.arange(size, device=maps.device) + 0.5
    places = _placed(torch.cartesian_prod(steps, steps).flip(1), window)
    grid = 2 * places / maps.new_tensor(maps.shape[:1:-1]) - 1
    return functional.grid_sample(maps, grid.unflatten(1, (size, size)), "bilinear", "border", False)


@functools.cache
def _network() -> Callable[[Tensor], tuple[Tensor, list[int]]]:
    """From crops [B, 3, CROP, CROP] to the lips [B, 80, 2] in them, and those points' numbers in the mesh."""
    from flatbuffers import flexbuffers
    from mediapipe.tasks.metadata import schema_py_generated as schema

    data = (resources.files("mediapipe") / "modules/face_landmark/face_landmark_with_attention.tflite").read_bytes()
    model = schema.ModelT.InitFromObj(schema.Model.GetRootAsModel(data, 0))
    graph, names = model.subgraphs[0], {code: name for name, code in vars(schema.BuiltinOperator).items()}
    kinds = {schema.TensorType.FLOAT16: "f2", schema.TensorType.FLOAT32: "f4", schema.TensorType.INT32: "i4"}
    constants = {
        index: torch.tensor(stored.view(kinds[tensor.type]).reshape(tensor.shape), device=device())
        for index, tensor in enumerate(graph.tensors)
        if (stored := model.buffers[tensor.buffer].data) is not None and len(stored)
    }
    output = next(index for index in graph.outputs if graph.tensors[index].name == b"output_lips")
    needed, steps = {output}, []
    for step in reversed(graph.operators):  # the eyes' branches are left out
        if step.outputs[0] in needed:
            needed.update(step.inputs)
            code = model.operatorCodes[step.opcodeIndex]
            name = (code.customCode or b"").decode() or names[max(code.builtinCode, code.deprecatedBuiltinCode)]
            options = step.builtinOptions
            if step.customOptions is not None:
                options = SimpleNamespace(**flexbuffers.Loads(bytes(step.customOptions)))
            steps.append((name, options, step.inputs, step.outputs[0]))
    numbers = next(options.subset_idxs for _, options, *_ in steps if hasattr(options, "subset_idxs"))

    def run(crops: Tensor) -> tuple[Tensor, list[int]]:
        values = constants | {graph.inputs[0]: crops.contiguous(memory_format=torch.channels_last)}
        for name, options, inputs, result in reversed(steps):
            values[result] = _apply(name, options, *(values[index] for index in inputs))
        return values[output].reshape(len(crops), -1, 2), numbers

    return run


def _apply(name: str, options: Any, x: Tensor, *more: Tensor) -> Tensor:
    """One of the operators in the network. Its constants have their channels last."""
    match name:
        case "DEQUANTIZE":
            return x.float()
        case "ADD":
            return x + more[0]
        case "MUL":
            return x * (more[0] if more[0].dim() == 1 else more[0].mT[:, [0, 1, 3], :2])  # a 4 x 4 scales a window
        case "RESHAPE":
            return x.reshape(len(x), *options.newShape[1:])
        case "Landmarks2TransformMatrix":
            turn = _turn(x, options.left_rotation_idx, options.right_rotation_idx)
            low, high = (x[:, options.subset_idxs, :2] @ turn.mT).aminmax(dim=1)
            sides = turn * (options.scale_x * (high - low))[..., None]
            return _window((((low + high) / 2)[:, None] @ turn)[:, 0], sides, options.output_width)
        case "TransformTensorBilinear":
            return _sample(x, more[0], options.output_width)
        case "TransformLandmarks":
            return _placed(x, more[0])
        case "PRELU":
            return functional.prelu(x, more[0].flatten())
        case "MAX_POOL_2D":
            return functional.max_pool2d(x, options.filterWidth, options.strideW)
        case "PAD":
            return functional.pad(x, (0, 0, 0, 0, *more[0][3].tolist()))
        case "CONV_2D" | "DEPTHWISE_CONV_2D":
            weight = more[0].permute(0, 3, 1, 2) if name == "CONV_2D" else more[0].permute(3, 0, 1, 2)
            spare = weight.shape[2] - options.strideW if options.padding == 0 else 0  # "same" pads more at the end
            x = functional.pad(x, (0, 1, 0, 1)) if spare % 2 else x
            return functional.conv2d(x, weight, more[1], options.strideW, spare // 2, 1, x.shape[1] // weight.shape[1])
    raise NotImplementedError(name)
