"""Our implementations of other defences: two that change the sound, and one that changes the picture."""

import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from torch import Tensor

from faceshell.audio.masking import HERTZ, hearing_threshold, istft, power_of, stft
from faceshell.audio.perturbation import HIGHEST, LOWEST, Perturbation
from faceshell.audio.pieces import cut, voices_of
from faceshell.audio.protect import seen_drivers
from faceshell.audio.quick import quicken
from faceshell.audio.recipe import AudioOptions
from faceshell.audio.result import AudioProtection, Change
from faceshell.bench.audio.fitting import MOST_FRAMES
from faceshell.bench.sheets import Row
from faceshell.data import HEAD
from faceshell.devices import device
from faceshell.face.detector import detect_lips
from faceshell.face.masks import hull_mask
from faceshell.media import Array
from faceshell.media.recording import Tape, load_recording
from faceshell.media.sound import RATE, read_sound
from faceshell.media.video import SOUND_RATE, read_frames, write_video
from faceshell.talking.head import load_head
from faceshell.talking.lips import POINTS
from faceshell.talking.roster import SURROGATES
from faceshell.talking.tracking import follow_face

PUSH_STEPS, PUSH_SNR = 30, 15.0  # unless the options say otherwise; dB
PICTURE_STEPS, PICTURE_LIMIT, PICTURE_RATE, BATCH = 6, 16, 4, 8  # the middle two in levels of 255


class _Unpromised(AudioOptions):
    """A baseline is written at the strength that defines it, whatever the quality."""

    @property
    def promise(self) -> tuple[float, float]:
        return 0.0, 0.0


def _steps(options: AudioOptions, usual: int, share: float = 1.0) -> Iterator[int]:
    if not options.seconds:
        return iter(range(options.steps or usual))
    end = time.perf_counter() + share * options.seconds
    return itertools.takewhile(lambda step: not step or time.perf_counter() < end, itertools.count())


def _noise(clean: Tensor, steps: Iterator[int], rng: np.random.Generator) -> Tensor:
    """White noise with the masking threshold's shape in time and frequency, and its total power.

    It keeps to the band that protection uses: below it, the threshold of hearing would allow a loud rumble.
    """
    white = stft(clean.new_tensor(rng.normal(size=clean.shape)))
    threshold = Perturbation(clean, bandwidth=RATE, free_phase=True).threshold
    threshold = threshold * clean.new_tensor((HERTZ >= LOWEST) & (HERTZ <= HIGHEST))[:, None]
    noise = istft(white * threshold.sqrt(), clean.shape[1])
    return noise * (threshold.sum((1, 2)) / power_of(stft(noise)).sum((1, 2))).sqrt()[:, None]


def _antifake(clean: Tensor, steps: Iterator[int], rng: np.random.Generator) -> Tensor:
    """Push an ensemble's speech embeddings from their clean values, at a set SNR, mostly where ears are dull."""
    ears = hearing_threshold(np.fft.rfftfreq(clean.shape[1], 1 / RATE))
    weights = clean.new_tensor(10 ** (ears.clip(max=10) / 20))
    extractors = [quicken(SURROGATES[name].extractor, clean[0]) for name in ("whisper", "wav2vec2")]
    with torch.no_grad():
        before = [[each(voice) for voice in clean] for each in extractors]
    raw = clean.new_tensor(rng.normal(0, 0.1, clean.shape)).requires_grad_()
    optimizer = torch.optim.Adam([raw], 0.1)

    def change() -> Tensor:
        shaped = torch.fft.irfft(torch.fft.rfft(raw) * weights, clean.shape[1])
        return shaped * clean.norm(dim=1, keepdim=True) / shaped.norm(dim=1, keepdim=True) * 10 ** (-PUSH_SNR / 20)

    for _ in steps:
        optimizer.zero_grad()
        for extractor, wanted in zip(extractors, before, strict=True):
            pairs = zip(map(extractor, clean + change()), wanted, strict=True)
            torch.stack([torch.cosine_similarity(now, then, -1).mean() for now, then in pairs]).sum().backward()
        optimizer.step()
    return change().detach()


SOUND_BASELINES: dict[str, Callable[[Tensor, Iterator[int], np.random.Generator], Tensor]] = {
    "noise": _noise,
    "antifake": _antifake,
}


def baseline(name: str, file: Path, options: AudioOptions) -> AudioProtection:
    recording, head, changes = load_recording(file), load_head(HEAD), []
    pieces, rng = [piece for track in recording.tracks for piece in cut(track)], np.random.default_rng(options.seed)
    for piece in pieces:
        if len((voices := voices_of(piece.read())).sounds):
            steps = _steps(options, PUSH_STEPS, 1 / len(pieces))
            change = SOUND_BASELINES[name](torch.from_numpy(voices.sounds).to(device()), steps, rng)
            changes.append(Change.kept_on(Tape(1), piece, voices.gains, change.cpu().numpy()))
    return AudioProtection(recording, head, seen_drivers(head, options), _Unpromised(), changes, finished=True)


def silence_picture(file: Path, output: Path, options: AudioOptions) -> tuple[Row, Array]:
    """In Silencer's manner, change the frames so that a landmark network sees shut lips. Gives the cost in looks."""
    clean = np.stack(list(read_frames(file, stop=MOST_FRAMES)))
    meshes, changed = follow_face(list(clean))[..., :2], clean.copy()
    seen = np.flatnonzero(np.isfinite(meshes).all((1, 2)))
    for _ in _steps(options, PICTURE_STEPS):
        for rows in np.array_split(seen, -(-len(seen) // BATCH)):
            frames = torch.tensor(changed[rows]).float().requires_grad_()
            upper, lower = detect_lips(frames / 255, torch.tensor(meshes[rows]).float(), POINTS).chunk(2, 1)
            slope = torch.autograd.grad((lower - upper).norm(dim=2).sum(), frames)[0]
            change = ((frames.detach() - PICTURE_RATE * slope.sign()).numpy() - clean[rows]).clip(
                -PICTURE_LIMIT, PICTURE_LIMIT
            )
            changed[rows] = (clean[rows] + change).clip(0, 255)
    write_video(output, changed, read_sound(file, rate=SOUND_RATE))

    written, costs = list(read_frames(output)), []
    for row in seen[:: -(-len(seen) // 12)]:
        height, width, _ = clean[row].shape
        face = hull_mask(meshes[row], max(height, width))[:height, :width]
        likeness = structural_similarity(clean[row], written[row], channel_axis=2, full=True)[1]
        costs.append((peak_signal_noise_ratio(clean[row][face], written[row][face]), likeness[face].mean()))
    return dict(zip(("face_psnr", "face_ssim"), np.mean(costs, 0).tolist(), strict=True)), written[seen[len(seen) // 2]]
