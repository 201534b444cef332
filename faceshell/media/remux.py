"""Writing a recording again with other sound, and with everything else copied as it is."""

import contextlib
import heapq
import math
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import av
import soundfile

from faceshell.errors import FaceShellError
from faceshell.media import Array, PathLike
from faceshell.media.container import moving_picture, open_media, start_of
from faceshell.media.files import check_output
from faceshell.media.recording import Recording, Track
from faceshell.media.sound import add_sound_track, sound_frame

PCM = ("pcm_s16le", "pcm_s24le", "pcm_s32le", "pcm_f32le", "pcm_f64le")
BIG_PCM = ("pcm_s16be", "pcm_s24be")
# By extension: the muxer, and the codecs that are kept when the input has them. Any other becomes the first.
FORMATS = {
    ".wav": ("wav", PCM),
    ".flac": ("flac", ("flac",)),
    ".mp3": ("mp3", ("mp3",)),
    ".m4a": ("ipod", ("aac", "alac")),
    ".ogg": ("ogg", ("vorbis", "opus")),
    ".opus": ("opus", ("opus",)),
    ".webm": ("webm", ("opus", "vorbis")),
    ".mp4": ("mp4", ("aac", "mp3", "alac", "flac", "opus")),
    ".mov": ("mov", ("aac", "alac", *PCM, *BIG_PCM)),
    ".mkv": ("matroska", ("flac", "aac", "mp3", "opus", "vorbis", *PCM)),
    ".mpg": ("mpeg", ("mp2",)),
}
PICTURE_SUFFIXES = (".webm", ".mp4", ".mov", ".mkv", ".mpg")
ENCODERS = {"mp3": "libmp3lame", "opus": "libopus"}
BIT_RATES = {"aac": 160_000, "mp3": 160_000, "opus": 128_000, "mp2": 192_000}  # a channel; high, to lose little twice


def check_rewrite(recording: Recording, output: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse, before any work is spent, an output that cannot hold the recording."""
    file = Path(output)
    if file.suffix.lower() not in FORMATS:
        raise FaceShellError(f"{file.name} is of no known kind; give it one of {', '.join(FORMATS)}.")
    check_output(file, suffix=file.suffix.lower(), inputs=[recording.source, *inputs])
    if len(recording.tracks) > 1 and file.suffix.lower() not in (*PICTURE_SUFFIXES, ".m4a"):
        raise FaceShellError(f"{file.name} can hold only one of the sound tracks; write .mkv or .m4a instead.")
    with tempfile.TemporaryDirectory() as folder:
        starts = {track: [track.samples.read(0, track.rate // 10)] for track in recording.tracks}
        rewrite(recording, Path(folder, file.name), starts, rehearsal=True)


def rewrite(
    recording: Recording, output: Path, sounds: Mapping[Track, Iterable[Array]], *, rehearsal: bool = False
) -> None:
    """Write `output` with each track's blocks [samples, channels] in place of its sound."""
    suffix = output.suffix.lower()
    muxer, codecs = FORMATS[suffix]
    options = {"movflags": "faststart"} if muxer in ("mp4", "mov", "ipod") else {}
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(open_media(recording.source))
        try:
            with av.open(f"file:{output}", "w", muxer, container_options=options) as target:
                target.metadata.update(source.metadata)
                target.set_chapters(source.chapters())
                picture = suffix in PICTURE_SUFFIXES and moving_picture(source)
                tracks, copies, feeds = {track.index: track for track in recording.tracks}, {}, []
                for old in source.streams:
                    if track := tracks.get(old.index):
                        name = _codec_for(old, codecs)
                        start = track.start + start_of(picture) if picture else 0
                        encode = _vorbis if name == "vorbis" else _encode
                        new, packets = encode(target, name, old, track, sounds[track], start, stack)
                        feeds.append(packets)
                    elif _is_kept(source, old, suffix == recording.source.suffix.lower(), suffix):
                        new = copies[old.index] = target.add_stream_from_template(old, opaque=True)
                        if old.codec_tag == "hvc1" and muxer in ("mp4", "mov"):  # Apple's players need this tag
                            new.codec_tag = old.codec_tag
                    else:
                        continue
                    new.metadata.update(old.metadata)
                    new.disposition = old.disposition
                target.start_encoding()
                if copies and not rehearsal:
                    feeds.append(_copied(source, copies))
                for packet in heapq.merge(*feeds, key=lambda each: (each.dts or each.pts or 0) * each.time_base):
                    target.mux(packet)
        except (av.FFmpegError, ValueError, soundfile.LibsndfileError) as error:
            if isinstance(error, OSError) and not rehearsal:
                raise OSError(error.errno, error.strerror) from error
            raise FaceShellError(
                f"A {suffix} file cannot hold the picture or the channels of {recording.source.name}; write .mkv."
            ) from error


def _is_kept(source: Any, stream: Any, same_kind: bool, suffix: str) -> bool:
    """Pictures go into any video file. Subtitles and covers go only where they came from."""
    if stream.type == "video" and not stream.disposition & av.stream.Disposition.attached_pic:
        return suffix in PICTURE_SUFFIXES
    cover = stream.type == "video" and suffix in (".mp3", ".flac", ".m4a", ".mp4")
    return same_kind and (cover or (stream.type == "subtitle" and moving_picture(source) is not None))


def _codec_for(old: Any, codecs: tuple[str, ...]) -> str:
    name = old.codec.canonical_name
    if name in codecs:
        return name
    return "pcm_s24le" if codecs == PCM and _is_deep(old) else codecs[0]


def _is_deep(stream: Any) -> bool:
    """Whether it is lossless, with over 16 bits."""
    return bool(stream.codec.lossless and stream.format.bits > 16)


def _encode(
    target: Any, name: str, old: Any, track: Track, blocks: Iterable[Array], start: float, _: object
) -> tuple[Any, Iterator[Any]]:
    channels = track.samples.width
    known = old.layout.nb_channels == channels and old.layout.channels[0].name != "NONE"
    bit_rate = min(BIT_RATES.get(name, 0) * channels, 160_000 if name == "mp2" and track.rate < 32_000 else 10**7)
    stream = add_sound_track(
        target, ENCODERS.get(name, name), bit_rate, track.rate, old.layout if known else f"{channels}c"
    )
    if name in ("flac", "alac"):
        stream.format = ("s32" if _is_deep(old) else "s16") + "p" * (name == "alac")

    def packets() -> Iterator[Any]:
        at = round(start * track.rate)
        for block in blocks:
            yield from stream.encode(sound_frame(block, track.rate, stream.layout, at))
            at += len(block)
        yield from stream.encode()

    return stream, packets()


def _vorbis(
    target: Any, _: str, old: Any, track: Track, blocks: Iterable[Array], start: float, stack: contextlib.ExitStack
) -> tuple[Any, Iterator[Any]]:
    """PyAV's wheel has no good Vorbis encoder, and libsndfile has."""
    file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    with soundfile.SoundFile(
        file, "w", track.rate, track.samples.width, "VORBIS", None, "OGG", compression_level=0
    ) as ogg:
        for block in blocks:
            for at in range(0, len(block), track.rate):  # it puts a whole block on the stack
                ogg.write(block[at : at + track.rate])
    file.seek(0)
    encoded = stack.enter_context(av.open(file, "r", "ogg"))
    stream = target.add_stream_from_template(encoded.streams[0], opaque=True)
    return stream, _copied(encoded, {0: stream}, start)


def _copied(source: Any, copies: Mapping[int, Any], later: float = 0) -> Iterator[Any]:
    last: dict[int, float] = {}
    for packet in source.demux([source.streams[index] for index in copies]):
        if packet.size:
            index, shift = packet.stream.index, round(later / packet.time_base)
            if packet.dts is not None:  # an MPEG file leaves some to be guessed, and two guesses may agree
                last[index] = packet.dts = max(packet.dts + shift, last.get(index, -math.inf) + 1)
            if packet.pts is not None:
                packet.pts = max(packet.pts + shift, last.get(index, -math.inf))
            packet.stream = copies[index]
            yield packet
