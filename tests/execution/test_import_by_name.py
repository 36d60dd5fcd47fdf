"""A file that is named in an experiment imports as it does when it is run."""

import subprocess
import sys

import pytest

LOAD = "import sys; from tuner.execution.import_by_name import load; print(load(sys.argv[1])())"


def value_of(folder, body, **files):
    (folder / "src").mkdir()
    for name, text in {"__init__": "", "helpers": "RATE = 3", "train": body, **files}.items():
        (folder / "src" / f"{name}.py").write_text(text)
    command = [sys.executable, "-c", LOAD, f"{folder}/src/train.py:train"]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


@pytest.mark.parametrize("place", ["{}\ndef train():", "def train():\n    {}"], ids=["at the top", "in the function"])
@pytest.mark.parametrize(
    "line",
    [
        "from helpers import RATE",
        "import helpers; RATE = helpers.RATE",
        "from .helpers import RATE",
        "from src.helpers import RATE",
    ],
)
def test_a_file_in_a_package_finds_its_neighbours(tmp_path, place, line):
    assert value_of(tmp_path, place.format(line) + "\n    return RATE") == "3"


def test_a_neighbour_does_not_shadow_an_installed_module(tmp_path):
    body = "import helpers, colorsys\ndef train():\n    return hasattr(colorsys, 'rgb_to_hsv')"
    assert value_of(tmp_path, body, colorsys="") == "True"


def test_a_package_that_imports_as_one_keeps_its_modules_to_itself(tmp_path):
    body = "import importlib.util\nfrom . import helpers\ndef train():\n    return importlib.util.find_spec('helpers')"
    assert value_of(tmp_path, body) == "None"
