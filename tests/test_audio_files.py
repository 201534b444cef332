"""Files keep what they had. A random change of full size stands in for a trained one."""

from fractions import Fraction

import av
import numpy as np
import pesq
import pytest
import soundfile
import torch
from films import write_film
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import faceshell
from faceshell.audio import pieces
from faceshell.audio.channel import CHANNELS
from faceshell.audio.perturbation import Perturbation
from faceshell.audio.pieces import cut, voices_of
from faceshell.audio.result import AudioProtection, Change, aligned, below_ceiling
from faceshell.data import SPEECH
from faceshell.media.recording import Tape, load_recording
from faceshell.media.remux import rewrite
from faceshell.media.sound import RATE, encode_sound, read_sound, sound_frame
from faceshell.media.video import read_frames


def speech(rate, seconds=2.0, start=0):
    return read_sound(SPEECH, rate=rate, start=start, seconds=seconds)


def protect(source, output, head, strength="balanced", make=None):
    recording, changes = load_recording(source), []
    for piece in (piece for track in recording.tracks for piece in cut(track)):
        voices = voices_of(piece.read())
        perturbation = Perturbation(torch.tensor(voices.sounds), bandwidth=piece.track.rate / 2, free_phase=False)
        torch.manual_seed(0)
        sounds = make(voices.sounds) if make else perturbation(perturbation.amounts(torch.randn(perturbation.shape)))
        changes.append(Change.kept_on(Tape(1), piece, voices.gains, np.asarray(sounds)))
    return AudioProtection(recording, head, {}, faceshell.AudioOptions(strength), changes).save(output)


def snr(clean, changed):
    return 10 * np.log10(np.sum(clean**2) / np.sum((changed - clean) ** 2))


def lag(first, second):
    return signal.correlate(second, first, method="fft").argmax() - len(first) + 1


@pytest.mark.parametrize(
    ("suffix", "subtype", "rate", "channels"),
    [
        (".wav", "PCM_16", 8000, 1),
        (".WAV", "PCM_24", 96_000, 2),
        (".wav", "FLOAT", 44_100, 1),
        (".wav", "PCM_16", 48_000, 6),
        (".flac", "PCM_16", 22_050, 2),
        (".flac", "PCM_24", 48_000, 1),
        (".ogg", "VORBIS", 44_100, 2),
        (".ogg", "OPUS", 48_000, 1),
        (".mp3", "MPEG_LAYER_III", 44_100, 2),
        (".mp3", "MPEG_LAYER_III", 16_000, 1),
    ],
)
def test_a_sound_file_keeps_its_form(suffix, subtype, rate, channels, rigged, tmp_path):
    hiss = 0.01 * np.sin(2 * np.pi * 9500 * np.arange(2 * rate) / rate) * (rate > 20_000)
    source, output = tmp_path / f"à b{suffix}", tmp_path / f"out{suffix}"
    soundfile.write(source, np.outer(speech(rate) + hiss, np.linspace(1, 0.5, channels)), rate, subtype)
    protect(source, output, rigged)
    (before, _), (after, new_rate) = (soundfile.read(each, always_2d=True) for each in (source, output))
    assert (soundfile.info(output).subtype, new_rate, after.shape) == (subtype, rate, before.shape)
    for first, second in zip(before.T, after.T, strict=True):
        assert lag(first, second) == 0
        assert 8 < snr(first, second) < 28
    if rate > 20_000:
        high = [
            signal.sosfiltfilt(signal.cheby2(16, 90, 8000, "high", fs=rate, output="sos"), each[:, 0])
            for each in (before, after)
        ]
        assert snr(*high) > (40 if "PCM" in subtype or subtype == "FLOAT" else 12)


def test_m4a_keeps_its_length_and_tags(rigged, tmp_path):
    with av.open(str(source := tmp_path / "memo.m4a"), "w") as container:
        container.metadata["title"] = "Mémo"
        container.set_chapters(
            [{"id": 0, "start": 0, "end": 2, "time_base": Fraction(1), "metadata": {"title": "One"}}]
        )
        encode_sound(container, "aac", 96_000, speech(44_100)[:, None], 44_100)
    protect(source, output := tmp_path / "out.m4a", rigged)
    before, after = (read_sound(each, rate=44_100) for each in (source, output))
    assert (len(after), lag(before, after)) == (len(before), 0)
    with av.open(str(output)) as container:
        assert container.metadata["title"] == "Mémo"
        assert [chapter["metadata"]["title"] for chapter in container.chapters()] == ["One"]


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".m4a", ".mkv"])
def test_a_tag_in_an_old_encoding_is_no_obstacle(suffix, tmp_path):
    with soundfile.SoundFile(source := tmp_path / "memo.wav", "w", 16_000, 1) as file:
        file.title = "Voice M?mo"
        file.write(speech(16_000))
    source.write_bytes(source.read_bytes().replace(b"M?mo", "Mémo".encode("latin-1")))
    [track] = (recording := load_recording(source)).tracks
    rewrite(recording, output := tmp_path / f"out{suffix}", {track: [track.samples.read(0, len(track.samples))]})
    np.testing.assert_allclose(read_sound(output, seconds=2), read_sound(source), atol=0.1)
    with av.open(str(output)) as container:
        assert container.metadata["title"].startswith("Voice M")


def pictures(path):
    with av.open(str(path)) as container:
        packets = [bytes(packet) for packet in container.demux(video=0) if packet.size]
        return container.streams.video[0].codec_tag, packets


@pytest.mark.parametrize(
    ("suffix", "codecs", "rate"),
    [
        (".mp4", ("libx264", "aac"), 44_100),
        (".mov", ("libx265", "pcm_s16le"), 48_000),
        (".mkv", ("libx264", "aac"), 16_000),
        (".webm", ("libvpx-vp9", "libopus"), 48_000),
        (".mpg", ("mpeg1video", "mp2"), 44_100),
    ],
)
def test_a_video_keeps_its_picture_and_its_sync_and_no_track_is_missed(suffix, codecs, rate, rigged, tmp_path):
    frames = np.random.default_rng(0).integers(0, 255, (50, 128, 160, 3), np.uint8)
    sounds, rotation = [speech(rate), speech(rate, start=3)], 90 * (suffix in (".mp4", ".mov"))
    settings = {"rate": rate, "codecs": codecs, "sound_start": 0.2, "rotation": rotation}
    source = write_film(tmp_path / f"in{suffix}", frames, np.arange(50) / 25, sounds, **settings)
    protect(source, output := tmp_path / f"out{suffix}", rigged)
    assert pictures(output) == pictures(source)
    np.testing.assert_array_equal(list(read_frames(output)), list(read_frames(source)))
    assert abs(lag(read_sound(source), read_sound(output))) <= RATE // 1000
    for old, new in zip(load_recording(source).tracks, load_recording(output).tracks, strict=True):
        assert new.rate == rate
        assert abs(new.seconds - old.seconds) < 0.03
        assert 8 < snr(*(cut(old)[0].read(each) for each in (old, aligned(new, old)))) < 28


@pytest.mark.parametrize("name", ["grid_others/sbia1a.mpg", "hdtf/RD_Radio34_000.mp4"])
def test_real_videos_keep_their_picture_and_their_sync(name, data, rigged, tmp_path):
    protect(source := data / "video" / name, output := tmp_path / source.name, rigged)
    assert pictures(output) == pictures(source)
    assert abs(lag(read_sound(source), read_sound(output))) <= RATE // 1000


def test_pieces_join_without_a_seam(rigged, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "LONGEST", 1.3)
    clean = signal.sosfilt(signal.butter(12, 6000, fs=44_100, output="sos"), speech(44_100, 5))
    soundfile.write(source := tmp_path / "in.wav", clean, 44_100, "FLOAT")
    written = protect(source, tmp_path / "out.wav", rigged, make=lambda sounds: -0.2 * sounds)
    assert len(written.qualities) == 4
    assert np.abs(soundfile.read(tmp_path / "out.wav")[0] - 0.8 * clean)[:-200].max() < 1e-3


@pytest.mark.parametrize("suffix", [".wav", ".mp3"])
def test_a_change_is_turned_down_until_the_written_file_keeps_the_promise(suffix, rigged, tmp_path):
    soundfile.write(source := tmp_path / "in.wav", clean := speech(RATE), RATE)
    protect(source, output := tmp_path / f"out{suffix}", rigged, "subtle")
    assert 4.1 <= pesq.pesq(RATE, clean, soundfile.read(output)[0], "wb") < 4.4


@given(st.integers(0, 10**6))
def test_a_change_never_clips(seed):
    clean, added = np.random.default_rng(seed).normal(0, 0.3, (2, 3000, 2))
    clean = clean.clip(-1, 1) * (np.arange(3000) < 1500)[:, None]
    eased = below_ceiling(clean, added / 2, 20, 0.98)
    assert (np.abs(clean + eased) <= np.maximum(np.abs(clean), 0.98) + 1e-6).all()
    np.testing.assert_allclose(eased[1600:], added[1600:] / 2)


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from([-1, 0, 0.02, 0.5, 1])), min_size=1, max_size=8))
def test_channels_are_grouped_by_the_voice_that_they_carry(wiring):
    talkers = np.random.default_rng(0).normal(0, 0.2, (3, 2000))
    sound = np.column_stack([gain * talkers[talker] for talker, gain in wiring]).astype(np.float32)
    voices = voices_of(sound)
    assert len(voices.sounds) == len({talker for talker, gain in wiring if gain})
    np.testing.assert_allclose((voices.gains @ voices.sounds).T, sound, atol=1e-5)


@pytest.mark.parametrize("name", CHANNELS)
@pytest.mark.parametrize("rate", [8000, 44_100, 96_000])
def test_a_channel_is_lossy_and_leaves_sound_in_place(name, rate):
    sound = speech(rate, 1)
    shared = CHANNELS[name](sound[:, None], rate)[:, 0]
    assert lag(sound, shared) == 0
    assert 12 < snr(sound, shared) < 70


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("mute", "no sound track"),
        ("silent", "is silent"),
        ("short", "under 0.5 s"),
        ("text", "is damaged"),
        ("cut", "is damaged"),
        ("nan", "is damaged"),
        ("long", "over 60 minutes"),
    ],
)
def test_unusable_sound_is_explained(fault, message, tmp_path):
    file = tmp_path / {"mute": "in.mp4", "nan": "in.wav"}.get(fault, "in.flac")
    if fault == "mute":
        write_film(file, np.zeros((3, 16, 16, 3), np.uint8), [0, 0.04, 0.08])
    elif fault in ("text", "cut"):
        file.write_bytes(b"hello" if fault == "text" else SPEECH.read_bytes()[:90_000])
    else:
        sounds = {"silent": np.zeros(8000), "short": speech(8000, 0.4), "nan": np.full(8000, np.nan)}
        soundfile.write(
            file, sounds.get(fault, np.zeros(8000 * 3610, np.int16)), 8000, "FLOAT" if fault == "nan" else None
        )
    with pytest.raises(faceshell.FaceShellError, match=message):
        faceshell.protect_audio(file, tmp_path / "out.wav")
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("in.mp4", "never overwritten"),
        ("out.txt", "no known kind"),
        ("out.webm", "cannot hold the picture"),
        ("out.wav", "only one"),
    ],
)
def test_an_unusable_output_is_refused_before_training(name, message, tmp_path):
    file = write_film(tmp_path / "in.mp4", np.zeros((3, 16, 16, 3), np.uint8), [0, 1, 2], [speech(RATE)] * 2)
    with pytest.raises(faceshell.FaceShellError, match=message):
        faceshell.protect_audio(file, tmp_path / name, should_stop=lambda: pytest.fail("training began"))


def test_a_cover_is_kept_and_is_not_taken_for_a_video(rigged, tmp_path):
    with av.open(str(source := tmp_path / "talk.mp3"), "w") as container:
        sound, cover = container.add_stream("libmp3lame", 44_100, layout="mono"), container.add_stream("png")
        cover.width, cover.height, cover.pix_fmt, cover.disposition = (
            16,
            16,
            "rgb24",
            av.stream.Disposition.attached_pic,
        )
        container.mux([*cover.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))), *cover.encode()])
        container.mux([*sound.encode(sound_frame(speech(44_100), 44_100, "mono")), *sound.encode()])
    assert not load_recording(source).has_picture
    protect(source, output := tmp_path / "out.mp3", rigged)
    assert pictures(output) == pictures(source)
    assert lag(read_sound(source), read_sound(output)) == 0


def test_the_sound_of_a_video_can_be_written_alone(rigged, tmp_path):
    frames = np.zeros((3, 16, 16, 3), np.uint8)
    source = write_film(tmp_path / "in.mp4", frames, [0, 1, 2], [speech(RATE)], sound_start=0.5)
    written = protect(source, tmp_path / "out.wav", rigged)
    assert soundfile.info(tmp_path / "out.wav").frames == len(load_recording(source).tracks[0].samples)
    assert all(8 < each.snr < 28 for each in written.qualities.values())


@pytest.mark.parametrize("suffix", [".mp3", ".m4a", ".opus"])
def test_a_dead_channels_hiss_does_not_stop_a_lossy_file(suffix, rigged, tmp_path):
    hiss = np.random.default_rng(0).normal(0, 4e-5, 96_000)
    soundfile.write(source := tmp_path / "in.wav", np.column_stack([speech(48_000), hiss]), 48_000)
    (quality,) = protect(source, tmp_path / f"out{suffix}", rigged).qualities.values()
    assert 3.5 <= quality.pesq < 4.3
