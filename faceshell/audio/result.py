"""A trained protection, and writing it as a file that keeps its promise."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage, signal

from faceshell.audio.metrics import Quality, quality
from faceshell.audio.pieces import Piece, cut, voices_of
from faceshell.audio.recipe import AudioOptions
from faceshell.audio.training import at_level, turn_down
from faceshell.errors import FaceShellError
from faceshell.media import Array, PathLike
from faceshell.media.files import whole_or_nothing
from faceshell.media.recording import Recording, Tape, Track, load_recording
from faceshell.media.remux import check_rewrite, rewrite
from faceshell.media.sound import RATE, resample
from faceshell.talking.driver import Driver
from faceshell.talking.head import Head

CEILING = 0.98  # of full scale, which the change takes no sample past
EASING = 0.004  # seconds over which the change ducks around a peak
FAINT = 0.002  # of a track's peak: a fainter piece or channel is hiss, which a codec may drop whatever the change
ATTEMPTS, GENTLE_ATTEMPTS = 10, 4


@dataclass(frozen=True, eq=False)
class Change:
    piece: Piece
    gains: Array  # [channels, K]
    tape: Tape  # holds its sounds, and then their planted part: [2, K, samples] at 16 kHz, flattened
    span: tuple[int, int]

    @classmethod
    def kept_on(cls, tape: Tape, piece: Piece, gains: Array, sounds: Array, planted: Array | None = None) -> Self:
        tape.append(np.ravel([sounds, 0 * sounds if planted is None else planted]))
        return cls(piece, gains, tape, (len(tape) - 2 * sounds.size, len(tape)))

    def placed(self, level: float = 1.0) -> Array:
        """[samples, channels] at the track's rate, over all that the piece hears, faded into its neighbours."""
        whole, planted = self.tape.read(*self.span).reshape(2, self.gains.shape[1], -1)
        share, sounds = self.piece.share(), at_level(whole, planted, level).T
        return resample(sounds, RATE, self.piece.track.rate)[: len(share)] @ self.gains.T * share[:, None]


class Written(NamedTuple):
    tracks: dict[Track, Track]  # for each clean one, the file's, decoded again
    qualities: dict[Piece, Quality]


@dataclass(frozen=True, eq=False)
class AudioProtection:
    clean: Recording
    head: Head
    drivers: Mapping[str, Driver]  # optimised against; the first is the head's
    options: AudioOptions
    changes: Sequence[Change]
    steps: int = 0
    finished: bool = False
    lips: Array | None = None  # [frames, 4] the mouth shapes that a false cue was planted for; NaN where none was

    def save(self, path: PathLike) -> Written:
        """Write the file, decode it again, and turn down any piece that the codec has taken below the promise."""
        check_rewrite(self.clean, path, filter(None, [self.head.source]))
        levels, promise = dict.fromkeys(self.changes, 1.0), self.options.promise
        with whole_or_nothing(path) as partial:
            for attempt in range(1, ATTEMPTS + 1):
                rewrite(self.clean, partial, {track: _blocks(track, levels) for track in self.clean.tracks})
                written = load_recording(partial)
                tracks = {old: aligned(new, old) for old, new in zip(self.clean.tracks, written.tracks, strict=True)}
                qualities = {each.piece: _quality(each.piece, tracks[each.piece.track]) for each in self.changes}
                short = [each for each in self.changes if qualities[each.piece].falls_short(*promise)]
                if not short:
                    return Written(tracks, qualities)
                levels |= {each: levels[each] * turn_down(qualities[each.piece], *promise) ** attempt for each in short}
                if attempt > GENTLE_ATTEMPTS:  # then the fault lies where a neighbour fades in
                    edges = {edge for each in short for edge in (each.piece.start, each.piece.stop)}
                    levels |= {each: levels[each] / 2 for each in levels if edges & {each.piece.start, each.piece.stop}}
            raise FaceShellError(
                f"A {partial.suffix} file cannot keep the promised quality; write .wav, .flac or .mkv."
            )


def _blocks(track: Track, levels: Mapping[Change, float]) -> Iterator[Array]:
    """The protected track, a piece at a time."""
    for piece in cut(track):
        clean = track.samples.read(piece.start, piece.stop)
        added = np.zeros_like(clean)
        for change, level in levels.items():
            first, last = change.piece.heard
            start, stop = max(first, piece.start), min(last, piece.stop)
            if change.piece.track is track and start < stop:
                added[start - piece.start : stop - piece.start] += change.placed(level)[start - first : stop - first]
        yield clean + below_ceiling(
            clean, added, round(EASING * track.rate), max(CEILING, track.peak * (track.peak > 1))
        )


def below_ceiling(clean: Array, added: Array, span: int, ceiling: float) -> Array:
    """The change [samples, channels], eased off wherever it would take the sound past the ceiling."""
    room = (ceiling - clean * np.sign(added)).clip(0)
    allowed = (room / (np.abs(added) + 1e-12)).clip(max=1)
    eased = ndimage.uniform_filter1d(ndimage.minimum_filter1d(allowed, 2 * span + 1, axis=0), 2 * span + 1, axis=0)
    return added * eased


def aligned(written: Track, clean: Track) -> Track:
    """`written`, with a start that matches it to `clean` to the sample, as a container's timestamps may not."""
    span, slack = 2 * clean.rate, clean.rate // 8
    start = max(range(0, len(clean.samples), span), key=lambda at: clean.samples.read(at, at + span).var())
    before = clean.samples.read(start, start + span)
    first, last = (each * written.rate // clean.rate for each in (start - slack, start + span + slack))
    after = resample(written.samples.read(first, last), written.rate, clean.rate)
    channel = before.var(0).argmax()
    lag = signal.correlate(after[:, channel], before[:, channel], "valid", "fft").argmax() - slack
    return replace(written, start=clean.start - lag / clean.rate)


def _quality(piece: Piece, written: Track) -> Quality:
    """The worst over the downmix and each channel that differs from the rest."""
    # Its context is left out: the change there is a neighbour's.
    own = slice(*((each - piece.heard[0]) * RATE // piece.track.rate for each in (piece.start, piece.stop)))
    voices, before, after = voices_of(piece.read()), piece.read()[own], piece.read(written)[own]
    picks = voices.mixes @ np.linalg.pinv(voices.gains)
    picks = picks[(picks @ before.T).std(1) > FAINT * piece.track.peak]
    return quality(picks @ before.T, picks @ after.T)
