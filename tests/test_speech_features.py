"""Speech features against their libraries' own preprocessing, and the drivers on real voices."""

import numpy as np
import pytest
import soundfile
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from transformers import audio_utils

import faceshell
from faceshell import models
from faceshell.data import SPEECH
from faceshell.media.sound import RATE, read_sound
from faceshell.media.video import read_frames
from faceshell.talking.features import FRAME, WINDOW, load_extractor
from faceshell.talking.mouth import lip_gap
from faceshell.talking.recurrent import frozen_gru
from faceshell.talking.roster import JUDGES, SURROGATES
from faceshell.talking.speaker import correlation, synchronise
from faceshell.talking.teaching import course
from faceshell.talking.teaching.lessons import Lesson, faster
from faceshell.talking.teaching.synthetic import articulate
from faceshell.talking.tracking import follow_face


@pytest.fixture(scope="module")
def speech():
    return read_sound(SPEECH, seconds=1.5)


def test_log_mel_matches_transformers(speech):
    bank = audio_utils.mel_filter_bank(257, 80, 55, 7600, RATE, norm="slaney", mel_scale="slaney")
    window = audio_utils.window_function(512)
    settings = {"power": 2, "pad_mode": "constant", "mel_filters": bank, "mel_floor": 1e-7, "log_mel": "log10"}
    expected = audio_utils.spectrogram(speech, window, 512, 160, **settings)
    np.testing.assert_allclose(load_extractor("mel").states(torch.tensor(speech))[:, 0].T, expected, atol=2e-3)


@pytest.mark.parametrize("name", [models.WHISPER_TINY.name, models.WAV2VEC2.name, "hubert"])
def test_hidden_states_match_the_librarys(name, speech, tiny_hubert):
    name = tiny_hubert if name == "hubert" else name
    inputs = transformers.AutoFeatureExtractor.from_pretrained(name)(speech, sampling_rate=RATE, return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(name)
    with torch.no_grad():
        states = (model.encoder if "whisper" in name else model)(**inputs, output_hidden_states=True).hidden_states
    assert len(states) == model.config.num_hidden_layers + 1
    found = load_extractor(name).states(torch.tensor(speech))
    torch.testing.assert_close(found, torch.stack(states, 2)[0], atol=5e-3, rtol=1e-3)


def test_a_model_of_another_kind_is_refused():
    with pytest.raises(faceshell.FaceShellError, match="is a siglip model"):
        load_extractor(models.SIGLIP.name)


@pytest.mark.parametrize("samples", [1, FRAME, WINDOW * FRAME + 1, 1400 * FRAME + 77, 1460 * FRAME])
def test_long_sound_is_heard_in_windows_without_seams(samples):
    wave, mel = torch.randn(samples, generator=torch.Generator().manual_seed(0)), load_extractor("mel")
    torch.testing.assert_close(mel(wave), mel._pooled(mel.states(wave), -(-samples // FRAME)))


@pytest.fixture(scope="module")
def stranger(data):
    clip = data / "video/grid_others/lbax4n.mp4"
    return read_sound(clip), lip_gap(follow_face(read_frames(clip)))


@pytest.mark.parametrize("name", [*SURROGATES, *JUDGES])
def test_bundled_drivers_follow_an_unseen_voice(name, stranger):
    driver = faceshell.load_driver(name)
    assert driver.design == (SURROGATES | JUDGES)[name]
    assert correlation(driver.predict(stranger[0])[:, 0], stranger[1]) > 0.6


@pytest.mark.parametrize("name", ["mel", "whisper", "wav2vec2"])
def test_silence_shuts_the_mouth(name):
    assert faceshell.load_driver(name).predict(np.zeros(2 * RATE))[:, 0].mean() < 0.02


def test_lips_shut_for_b_and_round_for_oo():
    opening, width, *_ = articulate([("a", 0.28), ("b", 0.12), ("u", 0.28), ("i", 0.28)]).T
    assert opening[3] > 0.14
    assert opening[7] < 0.01
    assert width[12] < -0.04 < 0.02 < width[20]


@pytest.mark.parametrize("speed", [0.8, 1.3])
def test_a_change_of_speed_keeps_shapes_with_their_sound(speed):
    sound, shapes = np.zeros(100 * FRAME), np.zeros((100, 4))
    sound[80 * FRAME], shapes[80] = 1, 1
    changed = faster(Lesson(sound, shapes), speed)
    assert changed.sound.argmax() / FRAME == pytest.approx(changed.shapes[:, 0].argmax(), abs=0.51)


@pytest.mark.parametrize("lag", [-7, 0, 3])
def test_a_lag_is_found(lag):
    seen = np.convolve(np.random.default_rng(0).random(200), np.hanning(5), "same")
    assert synchronise(np.roll(seen, -lag), seen) == (lag, pytest.approx(1))


def test_a_driver_is_trained_for_a_model_by_name(data, tiny_hubert, tmp_path, monkeypatch, stranger):
    for clip in sorted((data / "video/grid_s1").iterdir())[:5]:
        (tmp_path / clip.name).symlink_to(clip)
    monkeypatch.setattr(course, "VOICES", course.VOICES[:1])
    monkeypatch.setattr(course, "SYNTHETIC_SECONDS", course.SYNTHETIC_SECONDS[:1])
    list(course.train_drivers(tmp_path, tmp_path / "out", features=tiny_hubert, effort=0.04))
    (file,) = (tmp_path / "out").iterdir()
    assert correlation(faceshell.load_driver(file).predict(stranger[0])[:, 0], stranger[1]) > 0.3


def test_sound_is_read_as_soundfile_reads_it():
    expected, rate = soundfile.read(SPEECH, dtype="float32")
    np.testing.assert_array_equal(read_sound(SPEECH, rate=rate), expected)
    np.testing.assert_array_equal(read_sound(SPEECH, rate=rate, start=2, seconds=1), expected[2 * rate : 3 * rate])


@given(st.integers(1, 40), st.integers(1, 9))
def test_the_frozen_gru_matches_torchs(steps, width):
    torch.manual_seed(steps)
    gru = torch.nn.GRU(5, width, bidirectional=True).requires_grad_(False)
    x, pull = (3 * torch.randn(steps, 5)).requires_grad_(), torch.randn(steps, 2 * width)
    results = [(y, *torch.autograd.grad((y * pull).sum(), x)) for y in (frozen_gru(gru, x), gru(x)[0])]
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)
