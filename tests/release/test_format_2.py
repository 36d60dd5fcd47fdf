"""Experiments of formats 2 and 3 still open whole, and resume."""

import json
import shutil
import typing
from pathlib import Path

import pytest
from click.testing import CliRunner

import tuner
from tests.release import stored_2
from tuner.cli import main
from tuner.model.events import AnyEvent, StopReason
from tuner.storage.manifest import FORMAT_VERSION

FOLDER = Path(__file__).with_name("format_2")
NAMES = ("asked", "changed", "extended", "in_parts", "reopened", "requested", "rerun", "scope", "source", "sweep")


def essence(analysis):
    return {
        "trials": [
            [str(t.status), t.stop_reason, t.config, t.iteration, t.checkpoint and list(t.checkpoint.load())]
            for t in analysis.trials
        ],
        "rows": analysis.history()[["trial_id", "training_iteration", analysis.metric]].values.tolist(),
        "best": [analysis.best_trial.trial_id, analysis.best_result["training_iteration"]],
    }


def expected(name):
    return json.loads((FOLDER / "expected.json").read_text())[name]


@pytest.fixture(params=NAMES)
def folder(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(FOLDER / request.param, tmp_path / request.param)


def test_it_loads_as_it_was_written(folder):
    assert essence(tuner.load(folder)) == expected(folder.name)
    for command in ("status", "explain", "export", "report"):
        assert CliRunner().invoke(main, [command, str(folder)], catch_exceptions=False).exit_code == 0


def test_it_resumes_without_touching_the_past(folder):
    before = expected(folder.name)
    trainable = tuner.from_optuna(stored_2.objective) if folder.name == "asked" else stored_2.train
    more = {} if folder.name == "rerun" else {"num_samples": len(before["trials"]) + 2}
    limit = {"time_budget_s": 1e6} if folder.name == "reopened" else {}
    analysis = tuner.run(trainable, storage_path=folder.parent, name=folder.name, resume=True, **more, **limit)
    after = essence(analysis)
    assert len(after["trials"]) == more.get("num_samples", len(before["trials"]))
    for old, new in zip(before["trials"], after["trials"], strict=False):
        assert new == old or (old[0] != "TERMINATED" and new[2] == old[2])
    assert all(row in after["rows"] for row in before["rows"]) and {t.status for t in analysis.trials} == {"TERMINATED"}
    for trial in analysis.trials if folder.name != "asked" else ():
        assert trial.last_result["loss"] == pytest.approx((1 - trial.config["rate"]) ** trial.iteration)


def test_every_event_and_format_and_new_reason_is_in_some_stored_experiment():
    lines = [json.loads(line) for path in FOLDER.parent.glob("format_*/**/*.jsonl") for line in path.open()]
    assert {line["event"] for line in lines} == {kind.__struct_config__.tag for kind in typing.get_args(AnyEvent)}
    assert {line.get("reason") for line in lines} >= {StopReason.USER, StopReason.PRUNED, StopReason.TIME_BUDGET}
    manifests = FOLDER.parent.glob("format_*/*/experiment.json")
    assert {json.loads(path.read_text())["format_version"] for path in manifests} == {*range(1, FORMAT_VERSION + 1)}
