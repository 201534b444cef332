"""Runs each job briefly on the device that the environment names, and stores what came out. See test_devices.py."""

import contextlib
import os
import sys
from dataclasses import replace

import numpy as np
import pretend_gpu
import torch

import faceshell
from faceshell import models
from faceshell.audio.pieces import voices_of
from faceshell.audio.training import Trainer
from faceshell.avatar.metrics import region_psnr
from faceshell.avatar.recipe import PAPER
from faceshell.data import EXAMPLES, HEAD, SPEECH
from faceshell.media.sound import RATE, read_sound


def talking():
    head, sound = faceshell.load_head(HEAD), read_sound(SPEECH, start=0.5, seconds=1)
    shapes = head.driver.predict(sound)
    wanted = torch.tensor(shapes[8:10], requires_grad=True)
    gaps = faceshell.rendered_gap(head, wanted)
    slopes = torch.autograd.grad(gaps.sum(), wanted)[0]
    return {
        "shapes": shapes,
        "frame": next(head.frames(shapes[8:9])),
        "gaps": gaps.detach().numpy(),
        "slopes": slopes.numpy(),
    }


def audio():
    head, voices = faceshell.load_head(HEAD), voices_of(read_sound(SPEECH, start=0.5, seconds=1)[:, None])
    drivers = [faceshell.load_driver(name) for name in ("mel-2", "whisper", "wav2vec2-2")]
    trainer = Trainer(voices, RATE, drivers, head, faceshell.AudioOptions(steps=12))
    state = trainer.start(np.random.default_rng(0))
    trainer.step(state)
    first = list(state.openings.values())
    while state.step < state.steps:
        trainer.step(state)
    return {"first": first, "last": list(state.openings.values()), "change": trainer.finish(state).cpu().numpy()}


def avatar(second_encoder):
    head, results = faceshell.load_avatar(min(EXAMPLES.glob("*.ply"))), {}
    few = {"views": ((0, 0), (-15, 0)), "wide_views": (), "shell_size": 3000, "iterations": 1}
    recipes = {
        "default": faceshell.Recipe(encoders=(models.SIGLIP.name, second_encoder), **few),
        "paper": replace(PAPER, encoders=(second_encoder,), wants_picture=False, landmarks_3d=True, **few),
    }
    for name, recipe in recipes.items():
        options = faceshell.Options(recipe=recipe, steps=2, method="recolor" if name == "default" else "shell")
        *_, last = faceshell.train_avatar(head, options)
        drawn = region_psnr(last.best.held_out, last.best.held_out_image())["face_psnr"]  # by the CPU's rasteriser
        results[name] = [last.metrics["face_psnr"], drawn, *(each.loss for each in last.best.checkpoints)]
    return results


if __name__ == "__main__":
    pretending = os.environ["FACESHELL_DEVICE"] == pretend_gpu.NAME
    with pretend_gpu.installed() if pretending else contextlib.nullcontext():
        np.savez(sys.argv[1], **talking(), **audio(), **avatar(sys.argv[2]))
