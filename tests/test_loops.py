"""A loop that is stored and taken up again, as on ZeroGPU, ends as one that never was."""

import time
from dataclasses import replace

import numpy as np
import pytest
import soundfile

import faceshell
from faceshell import loops, models
from faceshell.data import HEAD, SPEECH
from faceshell.media.sound import RATE, read_sound


def whole_and_sliced(train):
    """The last progress of each run, with a slice for every lap in the second."""
    slices = []

    def in_slices(loop):
        while loop:
            slices.append(messages := list(loops.run_slice(loop, seconds=0)))
            loop = messages[-1].loop if isinstance(messages[-1], loops.Rest) else None
            yield messages[0]

    *_, whole = train()
    token = loops.elsewhere.set(in_slices)
    try:
        *_, sliced = train()
    finally:
        loops.elsewhere.reset(token)
    assert len(slices) >= 3
    return whole, sliced


def test_an_avatar_in_slices(james, tiny_clip):
    recipe = faceshell.Recipe(encoders=(models.SIGLIP.name, tiny_clip), views=((0, 0),), wide_views=(), iterations=2)
    whole, sliced = whole_and_sliced(lambda: faceshell.train_avatar(james, faceshell.Options(recipe=recipe, steps=4)))
    assert [each.step for each in sliced.best.checkpoints] == [0, 2, 4]
    assert np.abs(whole.best.checkpoints[-1].values[:, :3]).max() > 0
    np.testing.assert_array_equal(sliced.best.checkpoints[-1].values, whole.best.checkpoints[-1].values)


def test_sound_in_slices(tmp_path):
    soundfile.write(source := tmp_path / "in.wav", read_sound(SPEECH, seconds=1), RATE)
    head = replace(faceshell.load_head(HEAD), driver=faceshell.load_driver("mel"))
    options = faceshell.AudioOptions(recipe=faceshell.AudioRecipe(ensemble=False), steps=14)
    whole, sliced = whole_and_sliced(lambda: faceshell.train_audio(faceshell.load_recording(source), options, head))
    assert sliced.best.finished and whole.best.changes[0].placed().any()
    np.testing.assert_array_equal(sliced.best.changes[0].placed(), whole.best.changes[0].placed())


def test_the_clock_leaves_out_other_work(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(loops, "_paused", 0.0)
    began = loops.clock()
    with loops.paused():
        now[0] += 5
    now[0] += 2
    assert loops.clock() - began == pytest.approx(2)
