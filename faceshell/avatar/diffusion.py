"""Decoy images as the paper makes them: an OpenPose map of the front view guides a diffusion model."""

import contextlib
import gc
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from faceshell import models
from faceshell.avatar.attributes import describe
from faceshell.devices import device, model_dtype
from faceshell.errors import FaceShellError
from faceshell.face.head import Avatar
from faceshell.media import Array

STEPS = 20
STYLE = " A sharp studio portrait on a plain white background."
UNWANTED = "drawing, painting, blurry, deformed, nude, text, watermark"


class Decoy(NamedTuple):
    pose: Array  # 8-bit RGB
    image: Array


class UnavailableError(FaceShellError):
    """The models for a decoy image cannot be loaded."""


def generate_decoy(
    avatar: Avatar, labels: Mapping[str, str], seed: int = 0, should_stop: Callable[[], bool] = lambda: False
) -> Decoy:
    """A face in the avatar's pose, with a label for every attribute. The models are let go afterwards."""
    with _loading():
        detector, pipeline = _detector(), _pipeline()
    size = pipeline.unet.config.sample_size * pipeline.vae_scale_factor

    def check(_: Any, step: int, time: Any, state: dict[str, Any]) -> dict[str, Any]:
        if should_stop():
            raise FaceShellError("It was stopped before the decoy image was ready; let it run longer.")
        return state

    with warnings.catch_warnings(action="ignore"):
        pose = detector(avatar.render(size=512), image_resolution=size, include_face=True)
        made = pipeline(
            describe(labels) + STYLE,
            pose,
            negative_prompt=UNWANTED,
            num_inference_steps=STEPS,
            generator=torch.Generator().manual_seed(seed),
            callback_on_step_end=check,
        )
    del detector, pipeline
    gc.collect()
    if any(made.nsfw_content_detected or ()):
        raise FaceShellError("The diffusion model's safety filter blanked the image; generate it with another seed.")
    return Decoy(np.array(pose), np.array(made.images[0]))


@contextlib.contextmanager
def _loading() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:  # the Hub client, diffusers and torch share no base for their errors
        raise UnavailableError(
            f"{models.OPENPOSE.title}, {models.CONTROLNET.title} or {models.DIFFUSION.title} could not be downloaded "
            "or loaded, so no decoy image can be generated; use the text decoys, or give a decoy image of your own."
        ) from error


def _detector() -> Any:
    """Without the hands' network, since a head has none."""
    body, face = (models.fetch_file(models.OPENPOSE.name, name) for name in ("body_pose_model.pth", "facenet.pth"))
    from controlnet_aux.open_pose import Body, Face, OpenposeDetector

    return OpenposeDetector(Body(body).to(device()), None, Face(face).to(device()))


def _pipeline() -> Any:
    import diffusers

    diffusers.logging.set_verbosity_error()
    diffusers.logging.disable_progress_bar()
    options = {"torch_dtype": model_dtype(), "use_safetensors": True}
    guide = diffusers.ControlNetModel.from_pretrained(models.local(models.CONTROLNET.name), **options)
    kind = diffusers.StableDiffusionControlNetPipeline
    pipeline = kind.from_pretrained(models.local(models.DIFFUSION.name), controlnet=guide, **options)
    pipeline.scheduler = diffusers.UniPCMultistepScheduler.from_config(pipeline.scheduler.config)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline.to(device())
