import math
import statistics

import pytest

from tests.schedulers.streams import decisions, is_finite, play, study_with
from tuner.errors import InputError
from tuner.schedulers import MedianStoppingRule


def obvious_rule(grace_period=1, min_samples_required=3):
    def counted(results):
        return [r for r in results if r.time is not None and r.time >= grace_period and is_finite(r.loss)]

    def should_stop(number, results, others):
        now, loss = results[-1]
        if now is None or loss is None or now < grace_period:
            return False
        if not is_finite(loss):
            return True
        means = [
            statistics.mean(r.loss for r in rows if r.time <= now)
            for rows in map(counted, others.values())
            if rows and rows[0].time <= now <= rows[-1].time
        ]
        return len(means) >= min_samples_required and min(r.loss for r in counted(results)) > statistics.median(means)

    return should_stop


@pytest.mark.parametrize("time_attr", ["training_iteration", "epoch"])
@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("arguments", [{}, {"grace_period": 3, "min_samples_required": 1}], ids=str)
def test_it_decides_as_the_obvious_rule(arguments, mode, time_attr):
    rule, spec = obvious_rule(**arguments), {"type": "median", **arguments}
    seen = set().union(*(play(spec, rule, seed, mode, time_attr=time_attr) for seed in range(6)))
    assert len(seen) == 4


@pytest.mark.parametrize("time_attr", ["training_iteration", "epoch"])
@pytest.mark.parametrize(("seed", "mode"), [(0, "min"), (1, "max"), (2, "min")])
def test_rewound_results_stop_counting(tmp_path, seed, mode, time_attr):
    assert "rewind" in play({"type": "median"}, obvious_rule(), seed, mode, tmp_path, time_attr)


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
def test_a_value_that_is_not_finite_is_stopped_and_moves_no_median(mode, sign, bad):
    study = study_with("median", mode)
    said = [decisions(study, [sign * loss])[0] for loss in (1, 2, 3, bad, bad, 2, 2.1)]
    assert said == ["CONTINUE"] * 3 + ["STOP", "STOP", "CONTINUE", "STOP"]


def test_a_stopped_trial_says_why():
    study = study_with("median", "max")
    for loss in (0.5, 0.7, 0.9, 0.1):
        decisions(study, [loss])
    trial = study.analysis().trials[-1]
    assert trial.stop_reason == "scheduler"
    assert "0.1, is worse than 0.7, the median running mean of 3 other trials" in trial.stop_detail


def test_trials_with_the_same_curve_are_never_stopped():
    study = study_with("median")
    assert {said for _ in range(5) for said in decisions(study, [0.1] * 30)} == {"CONTINUE"}


def test_long_trials_are_still_compared():
    study = study_with(MedianStoppingRule(grace_period=1100, min_samples_required=1))
    decisions(study, [1.0] * 1150)
    assert len(decisions(study, [2.0] * 1150)) == 1100


def test_a_soft_stop_pauses_until_no_new_trial_is_left():
    study = study_with(MedianStoppingRule(min_samples_required=1, hard_stop=False), num_samples=3)
    decisions(study, [1, 1])
    slow = study.ask()
    assert study.report(slow, {"loss": 5}, checkpoint="state") == "PAUSE"
    assert [study.ask().number, study.ask().number] == [2, 1]
    assert slow.checkpoint.load() == "state"


@pytest.mark.parametrize("name", ["grace_period", "min_samples_required", "min_time_slice", "time_attr", "grace"])
def test_a_bad_argument_is_named(name):
    with pytest.raises(InputError, match=f"^{name}: "):
        MedianStoppingRule(**{name: -1})
