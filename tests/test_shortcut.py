"""The false cue against training, on real video and by a driver that is really trained."""

import numpy as np
import pesq
import pytest
import soundfile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

import faceshell
from faceshell import models
from faceshell.audio.learning import VICTIMS, Trial
from faceshell.audio.pieces import cut, voices_of
from faceshell.audio.result import AudioProtection, Change
from faceshell.audio.shortcut import Lips, plant_treble, treble_band
from faceshell.audio.training import Trainer
from faceshell.bench.talking import join
from faceshell.data import HEAD, SPEECH
from faceshell.media.recording import Tape
from faceshell.media.sound import RATE, read_sound
from faceshell.media.video import SOUND_RATE, write_video
from faceshell.talking.features import load_extractor


def treble(sound):
    """Decibels in each video frame, by a filter and not by the product's transform."""
    band = signal.sosfiltfilt(signal.butter(8, (6700, 7100), "bandpass", fs=RATE, output="sos"), sound)
    return 10 * np.log10(band[: len(band) // 640 * 640].reshape(-1, 640).var(1) + 1e-20)


@settings(max_examples=5)
@given(st.integers(0, 999), st.integers(0, 20))
def test_the_band_follows_the_lips_where_they_are_seen(seed, late):
    rng = np.random.default_rng(seed)
    noise = rng.normal(0, 0.1, (1, 4 * RATE)).astype(np.float32)
    noise[:, -RATE // 2 :] = 0
    openings = rng.uniform(0, 0.1, 30).repeat(5)
    openings[late + 60 : late + 75] = np.nan
    change = plant_treble(noise, Lips(openings, late / 25), treble_band(RATE / 2))[0]
    assert np.corrcoef(treble(noise[0] + change)[:58], openings[late : late + 58])[0, 1] < -0.7
    assert np.abs(change[64 * 640 : 71 * 640]).max() < 1e-5 and not change[-RATE // 4 :].any()
    hertz, power = signal.welch(change, RATE)
    assert power[(hertz < 6000) | (hertz > 7500)].sum() < 1e-3 * power.sum()


def test_the_band_moves_down_in_a_telephones_sound():
    assert 2900 < np.flatnonzero(treble_band(4000)).mean() * RATE / 512 < 3680


def test_a_driver_trained_on_the_protected_video_loses_its_lip_sync(data, tmp_path):
    video = join(sorted((data / "video/grid_s1").glob("*.mp4"))[::8][:6], tmp_path / "me.mp4")
    recording = faceshell.load_recording(video)
    options = faceshell.AudioOptions(recipe=faceshell.AudioRecipe(steps=4, ensemble=False))
    best = list(faceshell.train_audio(recording, options))[-1].best
    track, written = recording.tracks[0], best.save(tmp_path / "out.mp4")
    trial = Trial.of(track, best.lips)
    before, after = (trial.run(each, VICTIMS["log-mel"]).sync for each in (track, written.tracks[track]))
    assert before > 0.6 and after < 0.5 * before
    assert pesq.pesq(RATE, *(read_sound(each, seconds=9) for each in (video, tmp_path / "out.mp4")), "wb") >= 3.5


def test_a_change_that_is_turned_down_in_writing_keeps_its_cue(rigged, tmp_path):
    recording, openings = faceshell.load_recording(SPEECH), np.resize([0, 0, 0, 0.1, 0.1, 0.1], 250)
    voices = voices_of((piece := cut(recording.tracks[0])[0]).read())
    trainer = Trainer(voices, RATE, [], rigged, faceshell.AudioOptions(), Lips(openings, 0))
    (state := trainer.start(np.random.default_rng(0))).b.normal_(0, 9, generator=torch.Generator().manual_seed(0))
    sounds, planted = trainer.change(state), trainer.planted
    assert trainer.measure(sounds).pesq < 3  # as after an early Stop
    change = Change.kept_on(Tape(1), piece, voices.gains, sounds.numpy(), planted.numpy())
    AudioProtection(recording, rigged, {}, faceshell.AudioOptions(), [change]).save(file := tmp_path / "out.flac")
    wanted, written = treble(voices.sounds[0] + planted[0].numpy()), treble(read_sound(file))
    assert np.abs(written - wanted).mean() < 1


def test_training_alone_needs_moving_lips(tmp_path):
    soundfile.write(sound := tmp_path / "a.wav", read_sound(SPEECH, seconds=1), RATE)
    blank = write_video(tmp_path / "a.mp4", np.zeros((25, 64, 64, 3), np.uint8), read_sound(SPEECH, rate=SOUND_RATE))
    for file in (sound, blank):
        with pytest.raises(faceshell.FaceShellError, match="no moving lips"):
            faceshell.protect_audio(file, against="training")
    with pytest.raises(faceshell.FaceShellError, match="nothing against training"):
        faceshell.AudioOptions(recipe="paper", against="training")


def test_the_lure_moves_whispers_own_features_with_the_lips():
    clean, lips = read_sound(SPEECH, seconds=2), Lips(np.tile([0, 0, 0, 0.1, 0.1, 0.1], 9), 0)
    options = faceshell.AudioOptions(against="training", steps=24)
    trainer = Trainer(voices_of(clean[:, None]), RATE, [], faceshell.load_head(HEAD), options, lips)
    state = trainer.start(np.random.default_rng(0))
    while state.step < trainer.steps:
        trainer.step(state)
    direction, whisper = trainer.objectives[0][0].direction, load_extractor(models.WHISPER_TINY.name)
    before, after = (
        np.corrcoef((whisper(torch.tensor(clean) + change) * direction).sum((1, 2)), lips.openings[:50])[0, 1]
        for change in (0, trainer.finish(state)[0])
    )
    assert before < -0.3 and after > 0.3 and state.quality.pesq >= 3.5


def test_the_cue_leaves_quality_for_a_subtle_change():
    voices, lips = voices_of(read_sound(SPEECH, seconds=3)[:, None]), Lips(np.tile([0, 0, 0, 0.1, 0.1, 0.1], 13), 0)
    options = [faceshell.AudioOptions(each) for each in ("strong", "subtle")]
    strong, subtle = (Trainer(voices, 8000, [], faceshell.load_head(HEAD), each, lips) for each in options)
    assert subtle.measure(subtle.planted).pesq > strong.measure(strong.planted).pesq
