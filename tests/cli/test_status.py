import json
import math

import pytest

import tuner

FOLDER = "tuner_results/exp"
EXPERIMENT = """\
metric: loss
mode: min
config:
  x: {grid_search: [0.5, 0.123456789]}
  fails: {grid_search: [false, true]}
"""


def test_status(run_yaml, cli):
    run_yaml(EXPERIMENT)
    result = cli("status", FOLDER)
    assert (result.exit_code, result.stderr) == (0, "")
    for line in ("State: finished", "Trials (of 4): 2 finished, 2 failed", "Failed (2): ValueError: bad data"):
        assert line in result.stdout
    assert [line[:6] for line in result.stdout.splitlines() if "completed" in line] == ["t00002", "t00000"]
    data = json.loads(cli("status", FOLDER, "--json").stdout)
    assert (data["state"], data["num_trials"], data["counts"]["ERROR"]) == ("finished", 4, 2)
    assert data["best"] == json.loads(cli("best", FOLDER, "--json").stdout)


def test_best(run_yaml, cli):
    run_yaml(EXPERIMENT)
    assert "Best config:\n  x: 0.123456789\n  fails: False\nBest checkpoint: " in cli("best", FOLDER).stdout
    data = json.loads(cli("best", FOLDER, "--json").stdout)
    assert list(data)[:4] == ["trial_id", "config", "metrics", "checkpoint"]
    assert (data["trial_id"], data["config"]) == ("t00002", {"x": 0.123456789, "fails": False})
    assert tuner.Checkpoint(data["checkpoint"]).load() == "state"
    assert cli("best", FOLDER, "--metric", "size", "--mode", "MIN").stdout.startswith("Best trial: t00000, size=-0.5\n")


@pytest.mark.parametrize(
    ("text", "code", "message"),
    [
        ("", 2, "Give --metric and --mode"),
        ("metric: [loss, size]\nmode: min", 2, "Give --metric loss or size"),
        ("metric: los\nmode: min", 1, "Did you mean 'loss'?"),
    ],
)
def test_without_a_best_trial_status_still_works(run_yaml, cli, text, code, message):
    run_yaml(text)
    result = cli("best", FOLDER, "--json")
    assert (result.exit_code, result.stdout) == (code, "")
    assert message in result.stderr
    assert "t00000" in cli("status", FOLDER).stdout
    assert json.loads(cli("status", FOLDER, "--json").stdout)["best"] is None


def test_a_study_is_read_while_it_runs_and_after(cli):
    with tuner.Study({"note": "[red]\x1b[2J"}, metric="loss", mode="min", num_samples=2, path="study") as study:
        study.report(study.ask(), {"loss": 1, "other": math.nan})
        status = cli("status", "study").stdout
        assert "State: running" in status and "[red]" in status and "\x1b" not in status
        data = json.loads(cli("best", "study", "--json").stdout, parse_constant=pytest.fail)
        assert data["metrics"]["other"] == {"$float": "nan"}
    assert "To go on: study = tuner.Study(" in cli("status", "study").stdout
    with tuner.Study(path="study") as study:
        while trial := study.ask():
            study.tell(trial, 1)
    assert "State: finished" in cli("status", "study").stdout


@pytest.mark.parametrize("command", ["status", "best", "resume"])
@pytest.mark.parametrize("folder", ["absent", "train.py", "tuner_results", "hdfs://cluster", "bad\udcff"], ids=ascii)
def test_a_folder_without_an_experiment(cli, command, folder):
    result = cli(command, folder)
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize("command", ["status", "best", "resume"])
@pytest.mark.parametrize("name", ["experiment.json", "journal.jsonl"])
def test_a_damaged_file_is_named(run_yaml, cli, tmp_path, command, name):
    run_yaml(EXPERIMENT)
    path = tmp_path / FOLDER / name
    path.write_text("damage\n" + path.read_text())
    result = cli(command, FOLDER)
    assert result.exit_code == 2
    assert f"{name}:1" in result.stderr
