import json

import pytest
from click.testing import CliRunner

import tuner
from tuner.cli import main
from tuner.execution.simulated import Step
from tuner.simulation import simulate

SEARCH = {"config": {"x": tuner.uniform(0, 1)}, "metric": "loss", "mode": "min", "search_alg": "random", "seed": 0}


def curve(config):
    return (Step({"loss": config["x"] + 1 / step}, seconds=1 + config["x"]) for step in range(1, 10))


def story(analysis):
    return analysis.history().to_dict("records")


@pytest.mark.parametrize("scheduler", ["median", {"type": "hyperband", "max_t": 9}, {"type": "asha", "promote": True}])
def test_a_seed_settles_everything_with_many_workers(scheduler):
    settings = {**SEARCH, "search_alg": "tpe", "scheduler": scheduler, "num_samples": 40}
    first, second = (simulate(curve, 7, **settings) for _ in range(2))
    assert story(first) == story(second)
    assert all(trial.status == "TERMINATED" for trial in first.trials)
    assert 40 < len(story(first)) < 40 * 9


def test_the_clock_follows_the_workers_and_the_budget():
    def steady(config):
        return [Step({"loss": 1}, seconds=600)] * 5

    assert simulate(steady, 4, num_samples=10, **SEARCH).history()["timestamp"].max() == 3 * 5 * 600
    trials = simulate(steady, 2, num_samples=-1, time_budget_s=4300, **SEARCH).trials
    assert [(t.iteration, t.stop_reason) for t in trials] == [(5, "completed")] * 2 + [(2, "time_budget")] * 2


def test_it_makes_the_decisions_of_a_real_run(run_inline):
    settings = {**SEARCH, "scheduler": {"type": "asha", "max_t": 9, "reduction_factor": 2}, "num_samples": 20}
    real = run_inline(lambda config: (yield from (step.metrics for step in curve(config))), **settings)
    assert [t.stop_detail for t in simulate(curve, 1, **settings).trials] == [t.stop_detail for t in real.trials]


def recorded(run_inline, curves, **settings):
    def train(config):
        for loss in curves[config["n"]]:
            tuner.report(loss=1 / 0 if loss is None else loss)

    config = {"n": tuner.grid_search(range(len(curves)))}
    return run_inline(train, config=config, metric="loss", mode="min", **settings).experiment_path


def cli(*arguments):
    return CliRunner().invoke(main, ["simulate", *arguments])


HALVING = "{type: asha, reduction_factor: 2}"


def test_the_command_counts_the_saving_and_sees_the_winner_kept(run_inline):
    folder = recorded(run_inline, [[5, 4, 3, 2], [9, 8, 7, 6], [4, 3, 2, 1], [1, None]])
    answer = json.loads(cli(folder, "--scheduler", HALVING, "--json").stdout)
    assert (answer["recorded"]["iterations"], answer["simulated"]["iterations"]) == (13, 10)
    assert (answer["winner"], answer["winner_kept"], answer["too_short"], answer["workers"]) == ("t00002", True, [], 1)
    output = cli(folder, "--scheduler", HALVING).stdout
    assert "10 instead of 13 (23% saved)" in output
    assert "It would have kept the winner, t00002 (loss=1)." in output


def test_the_command_says_when_a_slow_starter_would_have_been_lost(run_inline):
    output = cli(recorded(run_inline, [[5, 4, 3, 2], [9, 8, 7, 0]]), "--scheduler", HALVING).stdout
    assert "would have lost the winner, t00001 (loss=0): loss 9 at iteration 1; the rung's cut-off was 5" in output
    assert "The best would have been t00000" in output


def test_the_command_says_where_a_curve_is_too_short_to_know(run_inline):
    folder = recorded(run_inline, [[5, 4, 3, 2], [9, 8, 7, 0]], scheduler={"type": "asha", "max_t": 4})
    assert "1 of the curves is too short to know (t00001)" in cli(folder, "--scheduler", "median").stdout


def test_max_t_follows_the_recorded_curves(run_inline):
    answer = json.loads(cli(recorded(run_inline, [range(150, 0, -1)]), "--scheduler", "asha", "--json").stdout)
    assert answer["simulated"]["iterations"] == 150


@pytest.mark.parametrize(
    ("scheduler", "message"),
    [("ahsa", "Did you mean 'asha'"), ("pbt", "recorded curves cannot show"), ("{type: asha", "not closed")],
)
def test_the_command_refuses_what_it_cannot_simulate(run_inline, scheduler, message):
    result = cli(recorded(run_inline, [[1, 2]]), "--scheduler", scheduler)
    assert result.exit_code == 2
    assert message in result.stderr
