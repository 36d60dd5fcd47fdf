"""Under scope="all" every display has a trial's best value, with the config and checkpoint of that result."""

import csv
import io
import json

import pytest
from click.testing import CliRunner

import tuner
from tuner.analysis.analysis import results_of
from tuner.cli import main
from tuner.dashboard.content_route import content_of
from tuner.schedulers import PopulationBasedTrainingReplay


def output(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


@pytest.fixture
def overfit(analyse):
    curves = [[5, 1, 9], [4, 3, 2], [7, float("nan")]]
    with_accuracy = ([{"loss": loss, "acc": -loss} for loss in curve] for curve in curves)
    return analyse(*with_accuracy, [], saves=(1, 2, 3), scope="all")


def test_the_best_follows_the_experiment_unless_a_scope_is_given(overfit):
    first, second = overfit.trials[:2]
    assert overfit.best_trial is overfit.get_best_trial() is overfit.get_best_trial("acc", "max") is first
    assert overfit.best_config == overfit.get_best_config() == first.config
    assert (overfit.best_result["loss"], overfit.best_result["training_iteration"]) == (1, 2)
    assert overfit.best_checkpoint.load() == overfit.get_best_checkpoint().load() == (0, 2)
    assert overfit.ancestry()[-1].end == 2
    assert overfit.get_best_trial(scope="last") is overfit.best(None, None, "last").trial is second
    assert overfit.best(scope="last").checkpoint.load() == (1, 3)
    assert overfit.get_best_config(scope="last") == second.config


def test_tables_have_the_best_row(overfit, tmp_path):
    rows = overfit.dataframe()[["loss", "acc", "best_iteration"]].fillna(0).values.tolist()
    assert rows == [[1, -1, 2], [2, -2, 3], [7, -7, 1], [0, 0, 0]]
    exported = csv.DictReader(io.StringIO(output("export", tmp_path)))
    assert [(row["loss"], row["best_iteration"]) for row in exported] == [("1", "2"), ("2", "3"), ("7", "1"), ("", "")]


def test_commands_say_that_it_is_the_best_and_when(overfit, tmp_path):
    line = "Best trial: t00000, loss=1 at iteration 2, the best of its 3 iterations\n"
    assert all(line in output(command, tmp_path) for command in ("best", "status", "explain"))
    assert all(text in output("status", tmp_path) for text in ("best loss", "1 at iter 2", "2 at iter 3"))
    assert "t00000 loss=1 (its best, at iteration 2): completed" in output("explain", tmp_path)
    story = output("explain", tmp_path, "t0")
    assert "Best result, at iteration 2: loss=1, acc=-1" in story and overfit.best_checkpoint.path in story
    assert output("best", tmp_path, "--scope", "last").startswith("Best trial: t00001, loss=2 at iteration 3\n")


def test_the_flag_overrides_the_default_scope(analyse, tmp_path):
    analyse([5, 1, 9], [4, 3, 2], saves=(3,))
    assert json.loads(output("best", tmp_path, "--json"))["trial_id"] == "t00001"
    assert json.loads(output("best", tmp_path, "--json", "--scope", "all"))["metrics"]["loss"] == 1
    assert "No checkpoint is kept from iteration 2 or before" in output("best", tmp_path, "--scope", "all")


def test_plots_and_the_page_have_the_best_values(overfit):
    figure = overfit.plot_best_so_far()
    values = sorted(y for trace in figure.data if trace.mode == "markers" for y in trace.y)
    assert (values, figure.layout.yaxis.title.text) == ([1, 2, 7], "best loss")
    assert figure.data[0].hovertext[0].endswith("best loss 1 at iteration 2")
    [marks] = [trace for trace in overfit.plot_learning_curves().data if trace.name == "its best value"]
    assert (marks.x, marks.y) == ((2, 3, 1), (1, 2, 7))
    content = content_of(results_of(overfit))
    assert content["tiles"][0] == ["Best loss", "1", "t00000, at iteration 2, the best of its 3"]
    row = dict(zip(content["table"]["columns"], content["table"]["rows"][0], strict=True))
    assert [row[name] for name in ("rank", "best loss", "best at", "acc", "iterations")] == [1, 1, 2, -1, 3]


def test_repeats_count_by_the_mean_of_their_best_values(analyse):
    analysis = analyse([0, 9], [6, 9], [2, 9], [9, 3], repeats=2, scope="all")
    assert (analysis.best_trial.number, results_of(analysis).ranking[0].scores) == (2, (2.5,))


@pytest.mark.parametrize(("scope", "losses"), [("all", [1, 2]), ("last", [1, None])])
def test_a_value_stands_beside_the_config_that_produced_it(tmp_path, scope, losses):
    scheduler = PopulationBasedTrainingReplay([(0, {"lr": 0.25}), (1, {"lr": 0.75})])
    with tuner.Study(metric="loss", mode="min", scope=scope, scheduler=scheduler, path=tmp_path) as study:
        for loss in losses:
            study.report(trial := study.ask(), {"loss": loss}, checkpoint=trial.config)
    analysis = tuner.load(tmp_path)
    assert analysis.trials[0].config == {"lr": 0.75}
    assert analysis.best_config == analysis.best_checkpoint.load() == {"lr": 0.25}
    assert analysis.dataframe()["config/lr"][0] == analysis.dataframe("loss", "min")["config/lr"][0] == 0.25
    assert content_of(results_of(analysis))["best"] == [["lr", "0.25"]]
    assert "Config: lr=0.25\nConfig since then: lr=0.75" in output("explain", tmp_path, "t0")
    [row] = [line for line in output("status", tmp_path).splitlines() if line.startswith("t00000")]
    assert row.split()[-1] == "0.25"


def test_status_and_the_result_grid_follow_the_scope(overfit, tmp_path):
    assert json.loads(output("status", tmp_path, "--json"))["best"]["metrics"]["loss"] == 1
    best, last = (tuner.ResultGrid(overfit).get_best_result(**given) for given in ({}, {"scope": "last"}))
    assert (best.metrics["loss"], best.checkpoint.load(), last.metrics["loss"]) == (1, (0, 2), 2)


def test_a_last_value_is_not_called_the_best_after_a_rewind(tmp_path):
    with tuner.Study(metric="loss", mode="min", path=tmp_path) as study:
        study.report(trial := study.ask(), 1)
        study.report(trial, {"saved": True}, checkpoint=0)
        study.report(trial, 2)
    with tuner.Study(path=tmp_path) as study:
        study.ask()
    assert "its best" not in output("explain", tmp_path)
