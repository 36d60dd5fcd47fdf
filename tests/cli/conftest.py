import sys

import pytest
from click.testing import CliRunner

from tuner.cli import main

TRAIN = """\
import os, signal, tuner

def train(config):
    if config.get("fails") or os.path.exists("broken"):
        raise ValueError("bad data")
    tuner.report({"loss": config.get("x", 1), "size": -config.get("x", 1)}, checkpoint="state")

def preempted(config):
    if config["x"] == 2 and not os.path.exists("was_here"):
        open("was_here", "w").close()
        signal.raise_signal(config["signal"])
    train(config)
"""
HEAD = "trainable: train.py:train\nexecutor: inline\nsearch_alg: random\nname: exp\n"


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in a folder that holds train.py. A traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "train", raising=False)
    (tmp_path / "train.py").write_text(TRAIN)
    yield lambda *arguments: CliRunner().invoke(main, arguments, catch_exceptions=False)
    sys.modules.pop("train", None)


@pytest.fixture
def run_yaml(cli, tmp_path):
    """`tuner run` on a file in which the given text starts at line 5."""

    def run(text, *arguments):
        (tmp_path / "exp.yaml").write_text(HEAD + text, encoding="utf-8")
        return cli("run", "exp.yaml", *arguments)

    return run
