"""The pages on commands, integrations, migration and clusters do what they say.

Those on boosting, Keras and buckets run beside the tests of their subjects, which have the fixtures for them.
"""

import os
import re
import shlex
import sys
from functools import partial

import pytest
from click.testing import CliRunner

import tuner
from tests.docs.pages import NUMBER, blocks, run_program, write_files
from tuner.cli import main

LR = rf"\{{'lr': {NUMBER}\}}"


@pytest.fixture
def printed_by(tmp_path, capsys):
    return lambda page: run_program(f"docs/how-to/{page}", tmp_path, capsys)


@pytest.fixture
def inline(monkeypatch):
    """Spares each trial a new process, which would import the page's library again."""
    monkeypatch.setattr(tuner, "run", partial(tuner.run, executor="inline"))


@pytest.fixture
def outputs_of(tmp_path, monkeypatch):
    """Runs a page's `tuner` commands in this process, without Ray. Gives the output of each."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)  # for the pages' `python`

    def run(line):
        program, *arguments = shlex.split(line, comments=True)
        assert program == "tuner"
        done = CliRunner().invoke(main, arguments + (["--set", "executor=inline"] if arguments[0] == "run" else []))
        assert done.exit_code == 0, done.output
        return done.stdout

    def run_page(page):
        write_files(f"docs/how-to/{page}", tmp_path)
        scripts = [block for block in blocks(f"docs/how-to/{page}", "sh") if not block.startswith("#")]
        return [run(line) for script in scripts for line in script.splitlines()]

    return run_page


def test_commands(outputs_of):
    dry_run, _, best, _, _ = outputs_of("commands.md")
    assert re.search(rf"train\.py --lr {NUMBER}\n", dry_run)
    first = tuner.load("tuner_results/first")
    assert len(first.trials) == 6 and first.best_trial.iteration == 9 and first.best_trial.trial_id in best
    shell = tuner.load("tuner_results/shell")
    assert sorted(trial.iteration for trial in shell.trials) == [3, 3, 5]
    assert shell.best_result["loss"] == pytest.approx((1 - 2 * shell.best_config["lr"]) ** 5, rel=1e-3)


def test_hydra(outputs_of, tmp_path):
    _, best = outputs_of("hydra.md")
    analysis = tuner.load("tuner_results/hydra")
    model = analysis.best_config["model"]
    assert analysis.best_result["val_loss"] == pytest.approx((model["lr"] - 0.01) ** 2 + 1 / sum(model["layers"]))
    assert analysis.best_trial.trial_id in best
    assert len(list(tmp_path.glob("tuner_results/hydra/trials/*/hydra/.hydra"))) == 2


def test_from_wandb(outputs_of):
    _, best, converted = outputs_of("from-wandb.md")
    analysis = tuner.load("tuner_results/sweep")
    assert [trial.iteration for trial in analysis.trials] == [5, 5] and analysis.best_trial.trial_id in best
    assert analysis.best_result["val_loss"] == pytest.approx((1 - 2 * analysis.best_config["lr"]) ** 10)
    assert "loguniform" in converted


@pytest.mark.filterwarnings("ignore")
def test_lightning(inline, printed_by, tmp_path):
    printed = printed_by("lightning.md")
    [folder] = tmp_path.glob("tuner_results/*")
    assert float(printed) == tuner.load(folder).best_config["lr"]


@pytest.mark.filterwarnings("ignore")
def test_transformers(inline, printed_by, tmp_path):
    assert printed_by("transformers.md").splitlines()[-1] == "2"
    [folder] = tmp_path.glob("tuner_results/*")
    assert [trial.iteration for trial in tuner.load(folder).trials] == [3, 3]


def test_integrations(inline, printed_by, tmp_path):
    best = rf"\{{'svc__C': {NUMBER}, 'svc__kernel': '(linear|rbf)'\}} (0\.9\d*|1\.0)"
    assert re.fullmatch(best, printed_by("integrations.md"))
    assert len(list(tmp_path.glob("tuner_results/logged/tensorboard/*/events.*"))) == 3


def test_from_optuna(inline, printed_by):
    assert re.fullmatch(f"{NUMBER} {NUMBER}", printed_by("from-optuna.md"))


@pytest.mark.ray
def test_from_ray_tune(shared_ray, printed_by, tmp_path):
    assert re.fullmatch(f"8 {LR}", printed_by("from-ray-tune.md"))
    assert tuner.load(tmp_path / "tuner_results/ported").best_trial.iteration == 9


@pytest.mark.ray
def test_clusters(shared_ray, printed_by):
    assert printed_by("clusters.md") == "2"


@pytest.mark.ray
def test_distributed(shared_ray, printed_by):
    match = re.fullmatch(rf"{LR}\n100 ({NUMBER})", printed_by("distributed.md"))
    assert match and float(match[1]) < 0.5
