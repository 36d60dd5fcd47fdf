"""Each display says the same true thing: the config that trained, means and ties, and what became of a trial."""

import json
import math
import re
import time

import pytest
from click.testing import CliRunner

import tuner
from tuner.analysis import summary
from tuner.analysis.analysis import results_of
from tuner.analysis.notebook import table_html
from tuner.analysis.ranking import own_entry, ranked
from tuner.cli import main
from tuner.integrations.ray_tune.results import ResultGrid
from tuner.progress.stats import ProgressStats

ASHA = {"type": "asha", "max_t": 9, "reduction_factor": 3}
NOISE = [-0.1, 0.1, -0.05, 0.05, 0, 0, -0.02, 0.02]


def said(command, analysis, *arguments):
    result = CliRunner().invoke(main, [command, analysis.experiment_path, *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def live(analysis):
    results = results_of(analysis)
    stats = ProgressStats(results.state, None, None, time.time, results.repeats)
    return f"{stats.counts()}; {stats.best_so_far()}\n{table_html(stats.trials_to_show(), stats.standings)}"


def headlines(analysis):
    lines = {name: said(name, analysis) for name in ("status", "best", "explain")}
    return [*lines.values(), "\n".join(summary.best_lines(results_of(analysis))), analysis._repr_html_()]


def tables(analysis):
    """For each table of trials, its rows by the trial's id."""
    html = (re.sub("</?td>", " ", text.replace("<tr>", "\n")) for text in (analysis._repr_html_(), live(analysis)))
    texts = [said("status", analysis), said("best", analysis, "--top", "9"), *html]
    return [{line.split()[0]: line for line in text.splitlines() if re.match(r" ?t\d{5} ", line)} for text in texts]


def trace(figure, name):
    [found] = (each for each in figure.data if each.name == name)
    return found


@pytest.mark.parametrize("scope", ["last", "all"])
def test_an_exploit_at_the_last_step_changes_no_shown_config(run_inline, scope):
    def train(config):
        saved = tuner.get_checkpoint()
        for step in range(saved.load() if saved else 0, 4):
            tuner.report({"loss": config["lr"] - 1e-9 * step, "used": config["lr"]}, checkpoint=step + 1)

    scheduler = {"type": "pbt", "perturbation_interval": 2, "quantile_fraction": 0.5, "synch": True}
    settings = {"metric": "loss", "mode": "min", "num_samples": 8, "seed": 0, "scope": scope}
    analysis = run_inline(train, config={"lr": tuner.uniform(0, 1)}, scheduler=scheduler, **settings)
    states = results_of(analysis).state.trials
    assert any(each.current_config["lr"] != each.view.last_result["used"] for each in states)
    frame = analysis.dataframe()
    used = dict(zip(frame["trial_id"], frame["used"], strict=True))
    assert list(frame["config/lr"]) == list(used.values()) == [trial.config["lr"] for trial in analysis.trials]
    assert {name: config["lr"] for name, config in analysis.get_all_configs().items()} == used
    assert analysis.best_trial.config == analysis.best_config
    assert all(result.config["lr"] == result.metrics["used"] for result in ResultGrid(analysis))
    assert all(f" {used[name]:.4g}" in row for rows in tables(analysis) for name, row in rows.items())
    assert sorted(trace(analysis.plot_slices(), "completed").x) == sorted(used.values())


@pytest.mark.parametrize(("other", "is_tied"), [(0.101, True), (0.9, False)])
def test_repeats_are_shown_by_their_mean_with_its_error(analyse, other, is_tied):
    analysis = analyse(*([mean + noise] for mean in (0.091, other) for noise in NOISE), repeats=8)
    for text in (*headlines(analysis), live(analysis)):
        assert "mean loss=0.091 ± 0.021 over 8 repeats" in text and ("tied with t00008" in text) == is_tied
        assert "-0.009" not in text.rpartition("t00015 loss")[2]  # `explain` lists each trial first
    assert all("0.091" in rows["t00000"] and "0.021" in rows["t00000"] and len(rows) == 2 for rows in tables(analysis))
    best = json.loads(said("status", analysis, "--json"))["best"]
    assert (best["mean"], best["sem"], best["n"]) == pytest.approx((0.091, 0.0215, 8), abs=1e-4)
    assert best["tied_with"] == ["t00008"] * is_tied
    assert "Rank: 1 of 2, for its config's mean loss=0.091" in said("explain", analysis, "3")
    for figure in (analysis.plot_best_so_far(), analysis.plot_slices(), analysis.plot_parallel_coordinates()):
        assert "mean loss 0.091 ± 0.021 over 8 of 8 repeats" in trace(figure, "completed").hovertext[0]


def test_a_mean_of_only_some_repeats_says_so(analyse):
    analysis = analyse([0.5], [0.6], [0.7], [0.1], ["lost"], repeats=3)
    for text in (*headlines(analysis), live(analysis)):
        assert "mean loss=0.1 over 1 of 3 repeats" in text and "1 completed, 1 failed, 1 waiting" in text
    assert "may be luck" in said("best", analysis)


def test_the_live_leader_is_not_a_lucky_repeat_nor_lost_to_one():
    with tuner.Study({"x": tuner.uniform(0, 1)}, metric="loss", mode="min", repeats=2, search_alg="random") as study:
        state = study._core.state
        stats, trials = ProgressStats(state, None, None, time.time, 2), [study.ask() for _ in range(16)]
        for number, loss in [(0, 1), (1, 1), *((n, 0) for n in range(2, 16, 2)), *((n, 9) for n in range(3, 16, 2))]:
            study.tell(trials[number], loss)
            stats.note_finished(state.trials[number])
            assert stats.leaders() == ranked(map(own_entry, state.trials), 2)[:5]
        assert stats.leaders()[0].trial.number == 0


def test_a_pareto_front_of_repeats_shows_means(analyse):
    results = ([{"loss": loss, "size": size}] for loss, size in [(1, 4), (3, 6), (5, 1), (7, 3)])
    analysis = analyse(*results, metric=["loss", "size"], mode="min", repeats=2)
    assert "mean loss=2 ± 1, size=5 over 2 repeats" in summary.best_lines(results_of(analysis))[1]
    assert re.search(r"t00000 .* 2 ± 1 +5 +2 ", said("status", analysis))


@pytest.fixture
def mixed(tmp_path):
    """The winner was stopped at iteration 1, where it looked poor. The others are completed, diverged and running."""
    curves = [[0.1] * 8 + [0.9], [0.5] * 9, [0.05, 0.06, math.nan], [0.04, 0.8]]
    space = {"x": tuner.uniform(0, 1)}
    with tuner.Study(space, metric="loss", mode="min", scheduler=ASHA, search_alg="random", path=tmp_path) as study:
        for curve in curves:
            trial = study.ask()
            next((loss for loss in curve if study.report(trial, loss) != "CONTINUE"), None)
        yield tuner.load(tmp_path)


def test_outcomes_are_told_apart(mixed):
    outcomes = {"t00000": "completed", "t00001": "stopped early", "t00002": "diverged", "t00003": "running"}
    for rows in tables(mixed):
        assert len(rows) >= 3 and all(outcomes[name] in row for name, row in rows.items())
    explained = said("explain", mixed).splitlines()
    assert all(outcome in line for outcome, line in zip(outcomes.values(), explained, strict=False))
    exported = [json.loads(line) for line in said("export", mixed, "--format", "jsonl").splitlines()]
    assert [row["outcome"] for row in exported] == list(mixed.dataframe()["outcome"]) == list(outcomes.values())
    assert exported[1]["status"] == "TERMINATED"
    status = json.loads(said("status", mixed, "--json"))
    assert {word for word, count in status["outcomes"].items() if count} == set(outcomes.values())
    assert status["best"]["outcome"] == "stopped early"
    assert "3 finished (1 stopped early, 1 diverged)" in said("status", mixed) and "(1 stopped early)" in live(mixed)
    assert all("It was stopped early at iteration 1, while others went up to 9" in text for text in headlines(mixed))


def test_a_winner_that_is_still_running_is_said_to_be(tmp_path):
    with tuner.Study(metric="loss", mode="min", path=tmp_path) as study:
        study.report(study.ask(), 1)
        assert all("It is still running" in text for text in headlines(tuner.load(tmp_path)))


@pytest.mark.parametrize("name", ["best_so_far", "slices", "parallel_coordinates", "learning_curves"])
def test_outcomes_are_marked_in_the_plots(mixed, name):
    figure = getattr(mixed, f"plot_{name}")()
    marks = [trace(figure, kind) for kind in ("completed", "stopped early", "diverged", "not finished")]
    assert [each.hovertext[0][:6] for each in marks] == ["t00000", "t00001", "t00002", "t00003"]
    assert len({each.marker.symbol for each in marks}) == 4
    assert marks[2].y[0] == 0.06 if name == "learning_curves" else marks[2].y[0] > marks[0].y[0]


def test_a_trial_that_diverged_after_its_best_is_ranked_and_marked(analyse):
    analysis = analyse([0.2, math.nan, {"other": 1}], [0.5, 0.4], [math.nan], scope="all")
    assert list(analysis.dataframe()["outcome"]) == ["diverged", "completed", "diverged"]
    assert "It diverged: its value at iteration 2 is not finite" in said("best", analysis)
    assert trace(analysis.plot_slices(), "diverged").y[0] == 0.2
    assert len(trace(analysis.plot_learning_curves(), "diverged").x) == 2


def test_a_metric_named_outcome_keeps_its_column(analyse):
    frame = analyse([{"loss": 1, "outcome": "won"}], [2]).dataframe()
    assert (frame["outcome"][0], list(frame["trial_outcome"])) == ("won", ["completed"] * 2)


@pytest.mark.parametrize(
    "options",
    [[0.0100001, 0.0100004], [0.1 + 0.2, 0.3], [1, "1"], ["data/very/long/path/a.csv", "data/very/long/path/b.csv"]],
)
def test_different_values_read_differently(run_inline, options):
    losses = iter([0.010000001, 0.010000004])
    analysis = run_inline(lambda c: next(losses), config={"x": tuner.grid_search(options)}, metric="loss", mode="min")
    for rows in tables(analysis):
        assert "0.010000004" in rows["t00001"]
        assert all(str(option) in row for option, row in zip(options, rows.values(), strict=True))
    assert "t00001 loss=0.010000004" in said("explain", analysis)
