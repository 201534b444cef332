"""Opening sound and video files, and passing their frames through FFmpeg's filters."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import av

from faceshell.errors import FaceShellError
from faceshell.media import PathLike
from faceshell.media.files import existing_file

# Not all of FFmpeg's: a playlist would have it open other files, or the network.
DEMUXERS = "wav,w64,aiff,caf,flac,mp3,aac,ogg,mov,matroska,mpeg,mpegts,avi,asf,flv"


@contextlib.contextmanager
def open_media(path: PathLike) -> Iterator[Any]:
    """A container to read from. A fault in decoding it, anywhere in the block, is put in words."""
    file = existing_file(path)
    try:
        with av.open(
            f"file:{file.absolute()}", container_options={"format_whitelist": DEMUXERS}, metadata_errors="replace"
        ) as container:
            yield container
    except av.FFmpegError as error:
        raise damaged(file.name) from error


def damaged(name: str) -> FaceShellError:
    return FaceShellError(f"{name} is damaged, or is not a sound or video file; export or download it again.")


def moving_picture(container: Any) -> Any:
    """The video stream, or None. An album's cover is not one."""
    cover = av.stream.Disposition.attached_pic
    return next((stream for stream in container.streams.video if not stream.disposition & cover), None)


def start_of(stream: Any) -> float:  # seconds
    return float((stream.start_time or 0) * stream.time_base)


def filtered(frames: Iterable[Any], *filters: str) -> Iterator[Any]:
    """Frames of sound or video after a chain of filters, each written as `name=options`."""
    frames = iter(frames)
    if (first := next(frames, None)) is None:
        return
    graph = av.filter.Graph()
    if isinstance(first, av.AudioFrame):
        described: dict[str, Any] = {"format": first.format.name, "layout": first.layout.name}
        source, sink = graph.add_abuffer(sample_rate=first.rate, time_base=first.time_base, **described), "abuffersink"
    else:
        described = {"format": first.format, "width": first.width, "height": first.height}
        source, sink = graph.add_buffer(time_base=first.time_base, **described), "buffersink"
    graph.link_nodes(source, *(graph.add(*each.split("=", 1)) for each in (*filters, sink))).configure()
    for frame in itertools.chain([first], frames, [None]):
        graph.push(frame)
        with contextlib.suppress(av.BlockingIOError, av.EOFError):
            while True:
                yield graph.pull()
