"""Every pretrained model that FaceShell loads, and where it comes from."""

import contextlib
import contextvars
import functools
import hashlib
import io
import itertools
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from faceshell.errors import FaceShellError

# Each library reads its switch when it is first imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


@dataclass(frozen=True)
class Model:
    title: str
    name: str  # on the Hugging Face Hub, but for ArcFace
    megabytes: int
    licence: str


SIGLIP = Model("SigLIP-base", "google/siglip-base-patch16-224", 813, "Apache-2.0")
SIGLIP_LARGE = Model("SigLIP-SO400M", "google/siglip-so400m-patch14-384", 3510, "Apache-2.0")
CLIP_LARGE = Model("CLIP ViT-L/14-336", "open_clip:ViT-L-14-336-quickgelu@openai", 1710, "MIT")
BLIP = Model("BLIP-VQA", "Salesforce/blip-vqa-base", 1540, "BSD-3-Clause")
SMOLVLM = Model("SmolVLM", "HuggingFaceTB/SmolVLM-256M-Instruct", 513, "Apache-2.0")
VGG = Model("VGG16", "timm/vgg16.tv_in1k", 553, "BSD-3-Clause")
ARCFACE = Model("ArcFace", "buffalo_l", 288, "non-commercial research only")
WHISPER_TINY = Model("whisper-tiny", "openai/whisper-tiny", 151, "Apache-2.0")
WHISPER_BASE = Model("whisper-base", "openai/whisper-base", 290, "Apache-2.0")
WAV2VEC2 = Model("wav2vec2-base", "facebook/wav2vec2-base-960h", 378, "Apache-2.0")
VOICES = Model("Piper voices", "rhasspy/piper-voices", 241, "by voice")
OPENPOSE = Model("OpenPose", "lllyasviel/Annotators", 363, "non-commercial research only")
CONTROLNET = Model("ControlNet", "lllyasviel/control_v11p_sd15_openpose", 1450, "OpenRAIL")
DIFFUSION = Model("Stable Diffusion", "stable-diffusion-v1-5/stable-diffusion-v1-5", 5480, "CreativeML OpenRAIL-M")
MODELS = (
    SIGLIP,
    SIGLIP_LARGE,
    CLIP_LARGE,
    BLIP,
    SMOLVLM,
    VGG,
    ARCFACE,
    WHISPER_TINY,
    WHISPER_BASE,
    WAV2VEC2,
    VOICES,
    OPENPOSE,
    CONTROLNET,
    DIFFUSION,
)

FOLDER_VARIABLE = "FACESHELL_MODELS"
IDENTITY_VARIABLE = "FACESHELL_IDENTITY_MODEL"

# If set, it is told a download's title, and its bytes so far and in all, in place of the Hub's own bars.
watcher = contextvars.ContextVar[Callable[[str, int, int], object] | None]("watcher", default=None)


def title(name: str) -> str:
    return next((model.title for model in MODELS if model.name == name), name)


def local(name: str) -> str:
    """The user's own copy of a model, as `name` itself or under $FACESHELL_MODELS; or else the name."""
    folder = Path(os.environ.get(FOLDER_VARIABLE, "")) / name
    return str(folder) if folder.is_dir() and not Path(name).is_dir() else name


def fetch_file(name: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    return (
        Path(local(name), file)
        if Path(local(name)).is_dir()
        else Path(hf_hub_download(name, file, tqdm_class=_bar(name)))
    )


def fetch(name: str, *, code: bool = False) -> Path:
    """The folder of a model: the user's own copy, or the Hub's, downloaded once. Its `code` comes only if asked for."""
    if (folder := Path(local(name))).is_dir():
        return folder
    if not _snapshot(name, code).is_dir():  # it has been deleted since
        _snapshot.cache_clear()
    return _snapshot(name, code)


@functools.cache  # or a model that the cache cannot vouch for would cost a request each time
def _snapshot(name: str, code: bool) -> Path:
    from huggingface_hub import get_cached_repo_tree, snapshot_download
    from huggingface_hub.errors import CachedRepoTreeNotFoundError, HFValidationError

    # Another program may have cached only some of the files. Without the Hub's listing, the cache cannot tell.
    listed = False
    with contextlib.suppress(CachedRepoTreeNotFoundError, HFValidationError):
        listed = bool(get_cached_repo_tree(name))
    attempts = (False,) if code else (listed, not listed)
    # Many speech models have only the older kind of file, from which transformers reads tensors and no code.
    for cached_only, weights in itertools.product(attempts, ("*.safetensors", "pytorch_model*.bin")):
        patterns = ["*.json", "*.txt", "*.model", "*.jinja", weights, *["*.py"] * code]
        try:
            folder = Path(
                snapshot_download(name, allow_patterns=patterns, local_files_only=cached_only, tqdm_class=_bar(name))
            )
        except Exception as error:  # the Hub client passes on its transport's errors, which share no base
            cause: Exception | None = error
        else:
            cause = None
            if any(folder.glob(weights)):
                return folder
    raise FaceShellError(
        f"The model {name} could not be downloaded; check its name and your connection, "
        f"or put a copy under the folder that {FOLDER_VARIABLE} names."
    ) from cause


def pretrained(kind: str, name: str, *, trust_remote_code: bool = False, **options: Any) -> Any:
    """Load a model, tokenizer or processor with the transformers class called `kind`."""
    import transformers
    from safetensors import SafetensorError

    folder = fetch(name, code=trust_remote_code)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return getattr(transformers, kind).from_pretrained(folder, trust_remote_code=trust_remote_code, **options)
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        raise FaceShellError(
            f"The model {name} could not be loaded from {folder}; if it is incomplete, delete it and try again."
        ) from error


def identity_model_file(name: str | None = None) -> Path:
    """An ONNX face-recognition model: a file, `owner/repo/file.onnx` on the Hub, or else insightface's ArcFace."""
    name = name or os.environ.get(IDENTITY_VARIABLE)
    try:
        if not name:
            from insightface.utils.storage import ensure_available

            if (watch := watcher.get()) and not Path.home().joinpath(".insightface/models", ARCFACE.name).exists():
                watch(ARCFACE.title, 0, 0)  # insightface tells no more
            with contextlib.redirect_stdout(sys.stderr if sys.stderr.isatty() else None):
                return Path(ensure_available("models", ARCFACE.name)) / "w600k_r50.onnx"
        if Path(name).is_file():
            return Path(name)
        owner, repository, file = name.split("/", 2)
        return fetch_file(f"{owner}/{repository}", file)
    except Exception as error:  # as in fetch
        raise FaceShellError(
            f"{name or ARCFACE.title} could not be found or downloaded; "
            f"set {IDENTITY_VARIABLE} to an ArcFace or SFace ONNX file."
        ) from error


def cache_file(*key: str) -> Path:
    """Where to keep something that was computed from a model and fixed text, never from a user's data."""
    return platformdirs.user_cache_path("faceshell") / hashlib.sha256("\0".join(key).encode()).hexdigest()[:32]


def _bar(name: str) -> Any:
    """A class of progress bar that reports to the watcher, if there is one."""
    from tqdm import tqdm

    if (watch := watcher.get()) is None:
        return None

    class Bar(tqdm):
        furthest = 0  # the Hub counts bytes received and bytes written on two bars

        def __init__(self, *args: Any, **options: Any):
            super().__init__(*args, **options | {"file": io.StringIO(), "mininterval": 0.5})

        def display(self, *_: Any, **__: Any) -> None:
            if watch and self.unit == "B" and self.total and self.n > Bar.furthest:
                Bar.furthest = self.n
                watch(title(name), self.n, self.total)

    return Bar
