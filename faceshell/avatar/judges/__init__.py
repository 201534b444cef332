"""Vision-language models that say what they see in a render. Nothing is ever trained against them."""

from collections.abc import Sequence

from faceshell import models
from faceshell.avatar.judges.endpoint import Endpoint, is_endpoint
from faceshell.avatar.judges.local import Blip, ImageTextModel, SmolVlm, check_model
from faceshell.avatar.judges.reading import Judge

QUICK = {models.BLIP.name: Blip, models.SMOLVLM.name: SmolVlm}  # they encode a picture once for all the questions


def load_judge(name: str, *, trust_remote_code: bool = False) -> Judge:
    """A transformers image-text model by its Hub name or folder, or MODEL@URL for an OpenAI-compatible endpoint."""
    if is_endpoint(name):
        return Endpoint(name)
    return QUICK[name]() if name in QUICK else ImageTextModel(name, trust_remote_code=trust_remote_code)


def prepare_judges(names: Sequence[str], *, trust_remote_code: bool = False) -> None:
    """Download or reach each one, so that a failure comes before training and not after it."""
    for name in names:
        if is_endpoint(name):
            Endpoint(name).check()
        elif name in QUICK:
            models.fetch(name)
        else:
            check_model(name, trust_remote_code)
