import itertools
import json
import time
from collections import defaultdict

import pytest

import tuner
from tests.analysis import experiments


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    return experiments.early_stopping(tmp_path_factory.mktemp("asha"))


def trace(figure, name):
    return next(each for each in figure.data if each.name == name)


def test_best_so_far_falls_to_the_best(stopped):
    line = trace(stopped.plot_best_so_far(), "best so far")
    assert list(line.y) == sorted(line.y, reverse=True) and line.y[-1] == stopped.best_result["loss"]


def test_curves_mark_each_stop_where_it_happened(stopped):
    figure = stopped.plot_learning_curves()
    marks = trace(figure, "stopped early")
    cut = [t for t in stopped.trials if t.status == "TERMINATED" and t.iteration < 9 and t.number != 5]
    assert set(zip(marks.x, marks.y, strict=True)) == {(t.iteration, t.last_result["loss"]) for t in cut}
    assert len(trace(figure, "failed").x) == 1


def test_slices_show_a_conditional_parameter_only_where_it_is_on(stopped):
    figure = stopped.plot_slices()
    by_name = defaultdict(list)
    for each in (each for each in figure.data if each.name != "best"):
        by_name[figure.layout[each.xaxis.replace("x", "xaxis")].title.text] += each.x
    frame = stopped.dataframe().query("status == 'TERMINATED'")
    assert sorted(by_name["optimizer/momentum"]) == sorted(frame["config/optimizer/momentum"].dropna())
    assert len(by_name["lr"]) == len(frame) and figure.layout.xaxis.type == "log"


@pytest.mark.parametrize("name", ["learning_curves", "parallel_coordinates", "slices", "importance", "timeline"])
def test_users_text_is_no_markup(stopped, name):
    figure = getattr(stopped, f"plot_{name}")()
    assert figure.data and "<img" not in json.dumps(figure.to_dict())


def test_the_timeline_has_a_lane_for_each_trial_that_ran_at_once():
    study = tuner.Study({"x": tuner.uniform(0, 1)})
    study._core.clock = itertools.count(time.time()).__next__
    first, second = study.ask(), study.ask()
    study.tell(first)
    study.tell(study.ask())
    study.tell(second, error="no")
    figure = study.analysis().plot_timeline()
    assert trace(figure, "finished").y == (0, 0, None, 0, 0, None) and trace(figure, "failed").y == (1, 1, None)


def test_the_timeline_joins_trials_that_are_too_short_to_see():
    study = tuner.Study({"x": tuner.uniform(0, 1)})
    study._core.clock = itertools.count(time.time()).__next__
    for _ in range(2000):
        study.tell(study.ask())
    x = trace(study.analysis().plot_timeline(), "finished").x
    assert len(x) < 3 * 600 and sum(x[1::3]) - sum(x[::3]) > 0.6 * x[-2]


def test_lineage_and_schedule_follow_the_ancestry(tmp_path):
    analysis = experiments.population(tmp_path)
    stints = analysis.ancestry()
    path = trace(analysis.plot_lineage(), f"the weights of {analysis.best_trial}")
    assert len(stints) > 1 and list(path.y[:-1:2]) == [int(stint.trial_id[1:]) for stint in stints]
    assert list(analysis.plot_schedule().data[0].y[:-1:2]) == [stint.config["lr"] for stint in stints]


def test_the_pareto_front(tmp_path, stopped):
    analysis = experiments.two_objectives(tmp_path)
    front = trace(analysis.plot_pareto_front(), "Pareto front")
    assert sorted(front.y) == sorted(trial.last_result["latency"] for trial in analysis.pareto_front())
    with pytest.raises(tuner.TunerError, match="several objectives"):
        stopped.plot_pareto_front()
