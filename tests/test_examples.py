"""The programs in examples/ run as a user would run them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import tuner

EXAMPLES = Path(__file__).parent.parent / "examples"


def output_of(folder, *arguments):
    done = subprocess.run([sys.executable, *map(str, arguments)], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.ray
@pytest.mark.parametrize("name", ["pytorch_pbt", "boosting"])
def test_a_real_model_is_tuned(tmp_path, name):
    output = output_of(tmp_path, EXAMPLES / f"{name}.py")
    assert float(re.search(r"Accuracy ([\d.]+)", output)[1]) > 0.85


@pytest.mark.ray
@pytest.mark.parametrize(("name", "limit"), [("shell", 1e-3), ("script", 0.15)])
def test_programs_that_know_nothing_of_tuner_are_tuned_with_early_stopping(tmp_path, name, limit):
    file = EXAMPLES / name / f"{name}.yaml"
    output_of(tmp_path, "-m", "tuner", "run", file, "--name", "exp", "--num-samples", 12, "--set", "seed=0")
    analysis = tuner.load(tmp_path / "tuner_results" / "exp")
    assert {trial.status for trial in analysis.trials} == {"TERMINATED"}
    assert analysis.best_result[analysis.metric] < limit
    early = [trial for trial in analysis.trials if trial.iteration < 27]
    assert early and any(len(Path(trial.path, "output.log").read_text().splitlines()) < 27 for trial in early)


def test_ask_and_tell_redoes_nothing(tmp_path):
    first, second = (output_of(tmp_path, EXAMPLES / "ask_tell.py") for _ in range(2))
    assert first == second and float(re.search(r"Accuracy ([\d.]+)", first)[1]) > 0.95


def test_the_rl_example_is_valid(tmp_path):
    assert "is valid: 8 trials" in output_of(tmp_path, "-m", "tuner", "run", EXAMPLES / "rl/pbt_ppo.yaml", "--dry-run")
