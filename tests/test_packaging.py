"""What a Space, a wheel and a reader of the docs are given agrees with the code."""

import itertools
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml
from huggingface_hub import SpaceCard
from huggingface_hub.utils import filter_repo_objects
from packaging.requirements import Requirement

from faceshell import models
from faceshell.cli.arguments import parser_of_commands

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
PACKAGE = {
    str(file.relative_to(ROOT))
    for file in ROOT.glob("faceshell/**/*")
    if file.is_file() and "__pycache__" not in file.parts
}
DEFAULTS = (models.SIGLIP, models.BLIP, models.SMOLVLM, models.VGG)
DEFAULTS += (models.WHISPER_TINY, models.WHISPER_BASE, models.WAV2VEC2)


def commands(program):
    """The arguments of each use of a program in the docs' shell blocks."""
    blocks = [block for page in PAGES for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.S)]
    blocks = [re.sub(r"\$\([^)]*\)", "WORD", block) for block in blocks]  # what a shell would fill in
    lines = [shlex.split(line, comments=True) for block in blocks for line in block.replace("\\\n", "").splitlines()]
    return [words[at + 1 :] for words in lines for at, word in enumerate(words[:2]) if Path(word).name == program]


def test_the_front_matter_fits_the_requirements_and_preloads_every_default_model():
    card = SpaceCard.load(ROOT / "README.md").data.to_dict()
    [gradio] = [line for line in (ROOT / "requirements.txt").read_text().splitlines() if line.startswith("gradio")]
    assert card["sdk"] == "gradio" and card["sdk_version"] in Requirement(gradio).specifier
    assert card["python_version"] == "3.12.12" and (ROOT / card["app_file"]).is_file()
    assert len(card["short_description"]) <= 60
    preloaded = dict(line.split() for line in card["preload_from_hub"])
    assert set(preloaded) == set(card["models"]) == {model.name for model in DEFAULTS}
    for name, files in preloaded.items():
        assert set(files.split(",")) == {file.name for file in models.fetch(name).iterdir()}


def test_the_spacefile_has_one_primary_micro():
    spacefile = yaml.safe_load((ROOT / "Spacefile").read_text())
    assert spacefile["v"] == 0 and [each["primary"] for each in spacefile["micros"]] == [True]


def test_the_upload_takes_all_that_a_space_needs_and_nothing_of_the_users():
    [arguments] = commands("hf")
    allowed, ignored = (
        [value for flag, value in itertools.pairwise(arguments) if flag == wanted]
        for wanted in ("--include", "--exclude")
    )
    needed = PACKAGE | {"README.md", "app.py", "requirements.txt", "packages.txt", "assets/app.jpg"}
    private = {"me.jpg", "protected.ply", "verdict/report.html", ".venv/lib/a.py", "faceshell/__pycache__/a.nbi"}
    assert set(filter_repo_objects(needed | private, allow_patterns=allowed, ignore_patterns=ignored)) == needed


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    for name in [*PACKAGE, "pyproject.toml", "requirements.txt", "README.md", "LICENSE"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    script = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)
    assert not PACKAGE - set(zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))).namelist())


@pytest.mark.parametrize("arguments", commands("faceshell"), ids=" ".join)
def test_a_documented_command_is_understood(arguments):
    assert parser_of_commands().parse_args(arguments).verb == arguments[0]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_every_models_licence_is_listed():
    rows = (ROOT / "docs/models.md").read_text().lower().splitlines()
    for model in models.MODELS:
        assert any(model.name.split(":")[-1].lower() in row and model.licence.lower() in row for row in rows), model
