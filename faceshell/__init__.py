"""FaceShell protects a 3D head from vision-language models, and speech from talking-face generators.

Names are imported on first use, so that `import faceshell` does not wait for torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from faceshell.audio.job import protect_audio as protect_audio
    from faceshell.audio.judging import judge_audio as judge_audio
    from faceshell.audio.protect import train_audio as train_audio
    from faceshell.audio.recipe import AudioOptions as AudioOptions
    from faceshell.audio.recipe import AudioRecipe as AudioRecipe
    from faceshell.audio.result import AudioProtection as AudioProtection
    from faceshell.audio.verdict import AudioVerdict as AudioVerdict
    from faceshell.avatar.attributes import ATTRIBUTES as ATTRIBUTES
    from faceshell.avatar.job import protect_avatar as protect_avatar
    from faceshell.avatar.judging import judge_avatar as judge_avatar
    from faceshell.avatar.protect import train_avatar as train_avatar
    from faceshell.avatar.recipe import Options as Options
    from faceshell.avatar.recipe import Recipe as Recipe
    from faceshell.avatar.result import Protection as Protection
    from faceshell.avatar.targets import guess_attributes as guess_attributes
    from faceshell.avatar.verdict import Verdict as Verdict
    from faceshell.errors import FaceShellError as FaceShellError
    from faceshell.events import Preview as Preview
    from faceshell.events import Progress as Progress
    from faceshell.events import Stage as Stage
    from faceshell.face.head import Avatar as Avatar
    from faceshell.face.head import lift_photo as lift_photo
    from faceshell.face.head import load_avatar as load_avatar
    from faceshell.media.recording import load_recording as load_recording
    from faceshell.talking.driver import load_driver as load_driver
    from faceshell.talking.fit import fit_head as fit_head
    from faceshell.talking.head import Head as Head
    from faceshell.talking.head import load_head as load_head
    from faceshell.talking.lips import projected_gap as projected_gap
    from faceshell.talking.lips import rendered_gap as rendered_gap
    from faceshell.talking.talk import talk as talk

_MODULES = {
    "audio.job": ["protect_audio"],
    "audio.protect": ["train_audio"],
    "audio.recipe": ["AudioOptions", "AudioRecipe"],
    "audio.result": ["AudioProtection"],
    "audio.judging": ["judge_audio"],
    "audio.verdict": ["AudioVerdict"],
    "avatar.attributes": ["ATTRIBUTES"],
    "face.head": ["Avatar", "lift_photo", "load_avatar"],
    "avatar.job": ["protect_avatar"],
    "avatar.protect": ["train_avatar"],
    "avatar.result": ["Protection"],
    "avatar.recipe": ["Options", "Recipe"],
    "avatar.targets": ["guess_attributes"],
    "avatar.judging": ["judge_avatar"],
    "avatar.verdict": ["Verdict"],
    "errors": ["FaceShellError"],
    "events": ["Preview", "Progress", "Stage"],
    "media.recording": ["load_recording"],
    "talking.driver": ["load_driver"],
    "talking.fit": ["fit_head"],
    "talking.head": ["Head", "load_head"],
    "talking.lips": ["projected_gap", "rendered_gap"],
    "talking.talk": ["talk"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'faceshell' has no attribute {name!r}")
    return getattr(importlib.import_module(f"faceshell.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
