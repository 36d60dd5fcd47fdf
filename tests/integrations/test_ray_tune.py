import os

import pytest

import tuner
from benchmarks.ray_tune_parity import SCRIPTS, summary_of
from tuner.analysis.analysis import results_of
from tuner.errors import InputError

# What Ray Tune 2.61 gives for the same scripts; benchmarks/ray_tune_parity.py runs both.
SUMMARIES = {
    "functions": {
        "early_stopping": {
            "trials": 3,
            "best": [1, 2.125, {"step": 8}, 1],
            "iterations": [2, 2, 8],
            "rows": 8,
            "columns": True,
        },
        "nevergrad_search": {"trials": 5, "iterations": [3] * 5},
        "more_samples_than_configs": {"trials": 7, "errors": []},
        "checkpoints_and_restore": {
            "errors": [1, True, 0],
            "restorable": [True, False],
            "steps": [[0, 5], [3, 5]],
            "kept": [4, 5],
            "files": ["state.json"],
        },
    },
    "classes": {
        "hyperband": {"trials": 5, "best": [{"stride": 5}, 45], "saved": True},
        "pbt": {"trials": 4, "iterations": [9] * 4, "copied": True},
        "older_calls": {"best": [{"stride": 2}, 4, "TERMINATED", True], "rows": 2, "heights": [6, 6]},
    },
}


@pytest.mark.ray
@pytest.mark.parametrize("name", SUMMARIES)
def test_scripts_in_ray_tunes_style_give_what_it_gives(name):
    assert summary_of((SCRIPTS / f"{name}.py").read_text()) == SUMMARIES[name]


def counting(config):
    saved = tuner.get_checkpoint()
    for step in range(saved.load() + 1 if saved else 1, 5):
        if step == 3 and os.path.exists(config.get("trap", "")):
            raise ValueError("trapped")
        tuner.report(loss=step, name=tuner.get_context().get_trial_name(), resumed=bool(saved), checkpoint=step)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tune_config": tuner.TuneConfig(trial_dirname_creator=str)}, "Use trial_name_creator"),
        ({"tune_config": tuner.TuneConfig(chdir_to_trial_dir=True)}, "os.chdir"),
        ({"tune_config": {"num_samples": 2}}, "must be a TuneConfig"),
        ({"run_config": tuner.RunConfig(sync_config=object())}, "reach the driver's folder"),
        ({"run_config": tuner.RunConfig(storage_filesystem=object())}, "Give a folder, or an s3://"),
        ({"run_config": tuner.RunConfig(log_to_file="out.txt")}, "output.log"),
        ({"run_config": tuner.RunConfig(failure_config=tuner.FailureConfig(fail_fast="raise"))}, "inline"),
        ({"run_config": tuner.RunConfig(checkpoint_config=tuner.CheckpointConfig(1, "a", "up"))}, "score_order"),
        (
            {"run_config": tuner.RunConfig(callbacks=[type("C", (tuner.Callback,), {"on_trial_save": id})()])},
            "on_checkpoint",
        ),
    ],
)
def test_what_cannot_be_honoured_names_the_alternative(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        tuner.Tuner(counting, **options).fit()
    assert not list(tmp_path.iterdir())


def test_names_that_tuner_lacks_name_the_alternative():
    with pytest.raises(AttributeError, match="a notebook gets live progress"):
        tuner.JupyterNotebookReporter()
    with pytest.raises(InputError, match="Give it as config"):
        tuner.search.NevergradSearch(space={})


@pytest.mark.parametrize(("flag", "was_resumed"), [("resume_errored", True), ("restart_errored", False)])
def test_restore_retries_from_the_checkpoint_or_from_the_start(run_inline, tmp_path, flag, was_resumed):
    (tmp_path / "trap").touch()
    run_inline(counting, config={"trap": str(tmp_path / "trap")}, raise_on_failed_trial=False)
    restored = tuner.Tuner.restore(tmp_path / "exp", counting, **{flag: True})
    assert "ValueError: trapped" in str(restored.get_results()[0].error)
    (tmp_path / "trap").unlink()
    [result] = restored.fit()
    assert (result.error, result.metrics["resumed"]) == (None, was_resumed)
    assert result.metrics_dataframe["loss"].tolist() == [1, 2, 3, 4]


def test_without_a_score_the_latest_checkpoints_are_kept(run_inline):
    [trial] = tuner.ResultGrid(run_inline(counting, checkpoint_config=tuner.CheckpointConfig(num_to_keep=2)))
    assert [checkpoint.load() for checkpoint, _ in trial.best_checkpoints] == [3, 4]


def test_a_trials_name_is_seen_inside_it_and_is_stored(run_inline, tmp_path):
    run_inline(counting, config={"x": 7}, trial_name_creator=lambda t: f"../{t.trainable_name}_{t.config['x']}")
    analysis = tuner.load(tmp_path / "exp")
    [trial] = analysis.trials
    assert str(trial) == trial.last_result["name"] == analysis.dataframe()["trial_name"][0] == "../counting_7"
    assert trial.path.endswith("trials/t00000")


def test_the_reporter_prints_the_chosen_columns(run_inline, capsys):
    reporter = tuner.CLIReporter(parameter_columns={"x": "X"}, metric="x2", mode="max", sort_by_metric=True)
    reporter.add_metric_column("x2", "square")
    config = {"x": tuner.grid_search([2, 3]), "hidden": 1}
    run_inline(lambda c: {"x2": c["x"] ** 2, "other": 0}, config=config, progress_reporter=reporter)
    heading, first, second = (line.split() for line in capsys.readouterr().out.strip().splitlines()[-3:])
    assert (heading[3], heading[-1], first[0], first[-1], second[-1]) == ("X", "square", "t00001", "9", "4")
    assert "hidden" not in heading and "other" not in heading


def test_run_experiments_checks_all_before_it_starts_one(tmp_path):
    tuner.register_trainable("counting", counting)
    shared = {"executor": "inline", "local_dir": tmp_path, "verbose": 0}
    with pytest.raises(InputError, match="Did you mean 'counting'"):
        tuner.run_experiments({"a": {"run": "counting"}, "b": {"run": "countng"}}, **shared)
    assert not list(tmp_path.iterdir())


@pytest.mark.ray
def test_a_layout_that_one_machine_cannot_give_is_refused(tmp_path):
    spread = tuner.PlacementGroupFactory([{"CPU": 0.5}] * 2, strategy="STRICT_SPREAD")
    with pytest.raises(InputError, match="STRICT_SPREAD cannot place it"):
        tuner.run(counting, resources_per_trial=spread, storage_path=tmp_path)


def test_tuner_reaches_the_settings_that_ray_tune_lacks(tmp_path):
    space = {"x": tuner.uniform(0, 1)}
    earlier = tuner.run(
        lambda config: 1, config=space, mode="min", executor="inline", storage_path=tmp_path
    ).experiment_path
    failures = tuner.FailureConfig(max_consecutive_failures=3)
    made = tuner.Tuner(
        lambda config: 1,
        param_space=space,
        tune_config=tuner.TuneConfig(mode="min", scope="all", warm_start=earlier, allow_changes=True),
        run_config=tuner.RunConfig("exp", tmp_path, failure_config=failures, trial_output=False),
    )
    made._settings["executor"] = "inline"
    settings = results_of(made.fit().analysis).manifest.settings
    assert [settings[name] for name in ("scope", "max_consecutive_failures", "trial_output")] == ["all", 3, False]
    assert settings["warm_start"] == [earlier]
