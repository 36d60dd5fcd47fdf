"""Experiments that a release wrote still open whole, and resume."""

import json
import math
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import tuner
from tests.release import stored
from tuner.cli import main
from tuner.model.trial import state_of

FORMAT_1 = Path(__file__).with_name("format_1")
EXPECTED = json.loads((FORMAT_1 / "expected.json").read_text())


def essence(analysis):
    """With each trial's latest config, which under PBT may be one that it was given after its last step."""
    history = analysis.history()
    return {
        "trials": [
            [
                str(t.status),
                t.stop_detail,
                state_of(t).current_config["rate"],
                t.checkpoint and list(t.checkpoint.load()),
            ]
            for t in analysis.trials
        ],
        "rows": history[["trial_id", "training_iteration", "loss", "config/rate"]].values.tolist(),
        "front": [trial.trial_id for trial in analysis.pareto_front()],
        "ancestors": [[stint.trial_id for stint in analysis.ancestry(trial)] for trial in analysis.trials],
    }


@pytest.fixture(params=stored.EXPERIMENTS)
def folder(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(FORMAT_1 / request.param, tmp_path / request.param)


def test_it_loads_as_it_was_written(folder):
    assert essence(tuner.load(folder)) == EXPECTED[folder.name]
    for command in ("status", "explain", "export", "report"):
        assert CliRunner().invoke(main, [command, str(folder)], catch_exceptions=False).exit_code == 0


def test_values_keep_their_types():
    analysis = tuner.load(FORMAT_1 / "finished")
    assert {name: analysis.best_config[name] for name in stored.ODD} == stored.ODD
    assert math.isnan(analysis.best_result["extra"]["gap"]) and "too slow" in analysis.trials[1].error


@pytest.mark.parametrize("source", ["folder", "script"])
def test_it_resumes_and_extends_without_touching_the_past(folder, source):
    settings, journal = stored.EXPERIMENTS[folder.name], (folder / "journal.jsonl").read_bytes()
    done = [trial for trial in EXPECTED[folder.name]["trials"] if trial[0] in ("TERMINATED", "ERROR")]
    given = {**(settings if source == "script" else {}), "num_samples": settings["num_samples"] + 2}
    analysis = tuner.run(stored.train, storage_path=folder.parent, name=folder.name, resume=True, **given)
    assert (folder / "journal.jsonl").read_bytes().startswith(journal)
    assert len(analysis.trials) == given["num_samples"] * (2 if folder.name == "interrupted" else 1)
    assert [each[:3] for each in essence(analysis)["trials"][: len(done)]] == [each[:3] for each in done]
    for trial in analysis.trials[len(done) :]:
        stints = analysis.ancestry(trial)
        assert trial.status == "TERMINATED"
        assert trial.last_result["loss"] == pytest.approx(
            math.prod((1 - s.config["rate"]) ** (s.end - s.start) for s in stints)
        )


def test_a_logger_that_was_stored_under_its_old_module_is_found(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "interrupted", tmp_path / "interrupted")
    manifest = json.loads((folder / "experiment.json").read_text())
    manifest["settings"]["callbacks"] = ["tuner.integrations.tensorboard:TensorBoardCallback"]
    (folder / "experiment.json").write_text(json.dumps(manifest))
    tuner.run(stored.train, storage_path=tmp_path, name="interrupted", resume=True)
    assert len(list(folder.glob("tensorboard/*/finished"))) == 4
