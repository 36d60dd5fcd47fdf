import math
from collections import Counter

import numpy as np
import pytest

import tuner
from tests.schedulers.streams import decisions, is_finite, play, study_with
from tuner.errors import InputError
from tuner.schedulers import ASHAScheduler, AsyncHyperBandScheduler


def obvious_rule(max_t, reduction_factor, grace_period=1, stop_last_trials=True, brackets=1):
    rungs = [time for power in range(50) if (time := grace_period * reduction_factor**power) < max_t]
    bracket_of = first_rungs(max_t, reduction_factor, grace_period, brackets, 30)

    def arrivals(number, results):
        """The first value at each rung. A result that jumps several counts at the highest."""
        found = {}
        for index, (time, loss) in enumerate(results):
            passed = [rung for rung in rungs if time is not None and bracket_of[number] <= rung <= time]
            if passed and is_finite(loss):
                found.setdefault(passed[-1], (index, loss))
        return found

    def should_stop(number, results, others):
        now, loss = results[-1]
        if now is not None and now >= max_t and stop_last_trials:
            return True
        if now is None or loss is None:
            return False
        if not is_finite(loss):
            return now >= grace_period
        for rung, (index, _) in arrivals(number, results).items():
            if index == len(results) - 1:
                peers = [arrivals(n, each) for n, each in others.items() if bracket_of[n] == bracket_of[number]]
                before = [peer[rung][1] for peer in peers if rung in peer]
                return bool(before) and loss > np.quantile(before, 1 / reduction_factor) + 1e-6
        return False

    return should_stop


def first_rungs(max_t, reduction_factor, grace_period, brackets, count):
    """Where each trial is first judged, which shows its bracket: every trial here is the worst so far."""
    if brackets == 1:
        return [grace_period] * count
    arguments = {"grace_period": grace_period, "reduction_factor": reduction_factor, "brackets": brackets}
    study = study_with(ASHAScheduler(max_t=max_t, **arguments))
    trials = [study.ask() for _ in range(count)]
    for _ in range(30):  # later ones fill every bracket's rungs
        decisions(study, [0] * max_t)
    found = []
    for trial in trials:
        while study.report(trial, {"loss": 1 + trial.number}) == "CONTINUE":
            pass
        found.append(trial.iteration)
    return found


ARGUMENTS = [
    {"max_t": 9, "reduction_factor": 3},
    {"max_t": 20, "reduction_factor": 2, "grace_period": 2},
    {"max_t": 6, "reduction_factor": 1.5, "stop_last_trials": False},
    {"max_t": 10, "reduction_factor": 2, "brackets": 3},
]


@pytest.mark.parametrize("time_attr", ["training_iteration", "epoch"])
@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("arguments", ARGUMENTS, ids=str)
def test_it_decides_as_the_obvious_rule(arguments, mode, time_attr):
    rule, spec = obvious_rule(**arguments), {"type": "asha", **arguments}
    seen = set().union(*(play(spec, rule, seed, mode, time_attr=time_attr) for seed in range(4)))
    assert len(seen) == 4


@pytest.mark.parametrize(("mode", "time_attr"), [("min", "training_iteration"), ("max", "epoch")])
@pytest.mark.parametrize("arguments", ARGUMENTS, ids=str)
def test_rewound_results_stop_counting(tmp_path, arguments, mode, time_attr):
    assert "rewind" in play({"type": "asha", **arguments}, obvious_rule(**arguments), 1, mode, tmp_path, time_attr)


def test_brackets_share_the_trials_as_hyperband_does():
    shares = Counter(first_rungs(27, 3, 1, 3, 175))
    weights = {1: 27 / 4, 3: 9 / 3, 9: 3 / 2}
    assert shares == pytest.approx({rung: 175 * w / sum(weights.values()) for rung, w in weights.items()}, abs=3)


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
def test_a_value_that_is_not_finite_is_stopped_and_moves_no_cut_off(mode, sign, bad):
    study = study_with(ASHAScheduler(reduction_factor=2), mode)
    said = [decisions(study, [sign * loss])[0] for loss in (3, 1, bad, bad, 2, 2.1)]
    assert said == ["CONTINUE", "CONTINUE", "STOP", "STOP", "CONTINUE", "STOP"]


def test_a_stopped_trial_says_why():
    study = study_with(AsyncHyperBandScheduler(max_t=3), "max")
    decisions(study, [0.9] * 5)
    decisions(study, [0.2] * 5)
    first, second = study.analysis().trials
    assert (first.iteration, first.stop_detail) == (3, "reached max_t, training_iteration 3")
    assert second.stop_detail == "loss 0.2 at iteration 1; the rung's cut-off was 0.9"


@pytest.mark.parametrize(("ends", "status"), [(False, "ERROR"), (True, "TERMINATED")])
@pytest.mark.parametrize("epoch", ["3/10", math.nan])
def test_a_time_that_is_no_number_leaves_the_folder_usable(tmp_path, epoch, ends, status):
    with study_with(ASHAScheduler(time_attr="epoch"), path=tmp_path) as study:
        study.report(study.ask(), {"loss": 1, "epoch": epoch, "done": ends})
    with tuner.Study(path=tmp_path) as study:
        [trial] = study.analysis().trials
    assert trial.status == status
    assert ends or "'epoch'" in trial.error


@pytest.mark.parametrize(
    "arguments",
    [{"max_t": 0}, {"max_t": math.inf}, {"max_t": 2, "grace_period": 3}, {"reduction_factor": 1}, {"brackets": 1.5}],
    ids=str,
)
def test_a_bad_argument_is_named(arguments):
    with pytest.raises(InputError, match=f"^{next(iter(arguments))}: "):
        ASHAScheduler(**arguments)
