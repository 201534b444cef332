"""FaceShell makes vision-language models misread a 3D head that people still recognise.

Names are imported on first use, so that `import faceshell` does not wait for torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from faceshell.avatar.attributes import ATTRIBUTES as ATTRIBUTES
    from faceshell.avatar.head import Avatar as Avatar
    from faceshell.avatar.head import lift_photo as lift_photo
    from faceshell.avatar.head import load_avatar as load_avatar
    from faceshell.avatar.job import protect_avatar as protect_avatar
    from faceshell.avatar.protect import Protection as Protection
    from faceshell.avatar.protect import train_avatar as train_avatar
    from faceshell.avatar.recipe import Options as Options
    from faceshell.avatar.recipe import Recipe as Recipe
    from faceshell.avatar.targets import guess_attributes as guess_attributes
    from faceshell.avatar.verdict import Verdict as Verdict
    from faceshell.avatar.verdict import judge_avatar as judge_avatar
    from faceshell.errors import FaceShellError as FaceShellError
    from faceshell.events import Preview as Preview
    from faceshell.events import Progress as Progress
    from faceshell.events import Stage as Stage

_MODULES = {
    "avatar.attributes": ["ATTRIBUTES"],
    "avatar.head": ["Avatar", "lift_photo", "load_avatar"],
    "avatar.job": ["protect_avatar"],
    "avatar.protect": ["Protection", "train_avatar"],
    "avatar.recipe": ["Options", "Recipe"],
    "avatar.targets": ["guess_attributes"],
    "avatar.verdict": ["Verdict", "judge_avatar"],
    "errors": ["FaceShellError"],
    "events": ["Preview", "Progress", "Stage"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'faceshell' has no attribute {name!r}")
    return getattr(importlib.import_module(f"faceshell.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
