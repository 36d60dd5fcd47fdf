"""The schedulers that pause at rungs: HyperBand, and ASHA with promotion or several objectives."""

import math
from collections import Counter

import pytest

import tuner
from tuner.schedulers import ASHAScheduler, HyperBandScheduler


def drive(scheduler, losses, report=lambda trial, loss: loss, **settings):
    """Trial n has the loss `losses[n]` at every step."""
    settings = {"metric": "loss", "mode": "min", **settings}
    study = tuner.Study({}, scheduler=scheduler, num_samples=len(losses), **settings)
    while trial := study.ask():
        assert (trial.checkpoint.load() if trial.checkpoint else 0) == trial.iteration
        while (value := report(trial, losses[trial.number])) != "fail":
            if study.report(trial, value, checkpoint=trial.iteration + 1) != "CONTINUE":
                break
        else:
            study.tell(trial, error="it broke")
    assert study.finished
    return study.analysis().trials


def lengths(trials):
    return [trial.iteration for trial in trials]


def test_max_t_243_and_factor_3_give_six_brackets():
    brackets = HyperBandScheduler(max_t=243, reduction_factor=3).brackets
    assert [size for size, _ in brackets] == [243, 98, 41, 18, 9, 6]
    assert [rungs for _, rungs in brackets[::5]] == [[1, 3, 9, 27, 81], []]


def test_hyperband_halves_each_bracket_in_turn():
    trials = drive(HyperBandScheduler(max_t=9), [5, 2, 7, 1, 9, 3, 8, 6, 4] + [3, 1, 2, 5, 4] + [1, 2, 3])
    assert lengths(trials) == [1, 3, 1, 9, 1, 3, 1, 1, 1] + [3, 9, 9, 3, 3] + [9, 9, 9]
    assert trials[0].stop_detail == "loss 5 at iteration 1; its bracket kept the best 3 of 9, and the cut-off was 3"


def test_a_part_filled_bracket_still_trains_its_best_in_full():
    assert lengths(drive(HyperBandScheduler(max_t=27), [3, 1, 2, 4])) == [1, 27, 1, 1]


PAUSING = [HyperBandScheduler(max_t=9), ASHAScheduler(max_t=9, reduction_factor=3, promote=True)]


@pytest.mark.parametrize("scheduler", PAUSING)
def test_a_trial_that_fails_at_a_rung_holds_nobody_up(scheduler):
    def report(trial, loss):
        return "fail" if (trial.number, trial.iteration) in ((2, 0), (8, 2)) else loss

    trials = drive(scheduler, [9, 8, 7, 6, 5, 4, 3, 2, 1], report)
    assert Counter(trial.status for trial in trials) == {"TERMINATED": 7, "ERROR": 2}
    assert trials[7].iteration == 9


@pytest.mark.parametrize("scheduler", PAUSING)
def test_a_report_may_jump_two_rungs(scheduler):
    trials = drive(scheduler, [3, 1, 2, 5, 4, 6], lambda trial, loss: {"loss": loss if trial.iteration >= 3 else None})
    assert lengths(trials)[1] == 9
    assert [trial.iteration for trial in trials if trial.last_result["loss"] > 3] == [4, 4, 4]


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("scheduler", PAUSING)
def test_a_value_that_is_not_finite_is_stopped_and_takes_no_place(scheduler, mode, bad):
    losses = [value if mode == "min" else -value for value in (4, 2, 6, 1, 5, 3)]
    with_bad = drive(scheduler, [bad, *losses, bad, bad], mode=mode)
    assert lengths(with_bad) == [1, *lengths(drive(scheduler, losses, mode=mode)), 1, 1]
    assert "not finite" in with_bad[0].stop_detail


def test_asha_promotes_a_paused_trial_once_enough_worse_ones_have_come():
    study = tuner.Study({}, metric="loss", mode="min", scheduler=PAUSING[1])
    for loss in (1, 2, 3):
        assert study.report(study.ask(), loss, checkpoint="weights") == "PAUSE"
    promoted = study.ask()
    assert (promoted.number, promoted.iteration, promoted.checkpoint.load()) == (0, 1, "weights")
    assert study.report(study.ask(), 0.5, checkpoint="weights") == "CONTINUE"


def test_asha_says_why_a_trial_was_never_promoted():
    trials = drive(PAUSING[1], [2, 1])
    assert lengths(trials) == [1, 9]
    assert trials[0].stop_detail == "loss 2 at iteration 1; it was never promoted, as the rung's cut-off was 1"


def test_asha_ranks_several_objectives_by_pareto_front():
    points = [(1, 1), (2, 5), (3, 9), (4, 4), (0.5, 0), (5, 2), (9, 10)]
    trials = drive(
        ASHAScheduler(max_t=2, reduction_factor=2),
        [{"cost": cost, "gain": gain} for cost, gain in points],
        metric=["cost", "gain"],
        mode=["min", "max"],
    )
    assert lengths(trials) == [2, 2, 2, 1, 2, 1, 2]
    assert trials[3].stop_detail.endswith("3 of 3 earlier trials at the rung were on better Pareto fronts")


def test_the_pareto_front_leaves_out_beaten_and_broken_trials():
    study = tuner.Study({}, metric=["cost", "gain"], mode=["min", "max"])
    for values in [(3, 9), (4, 4), (1, 1), (math.nan, 99), (1, 1)]:
        study.tell(study.ask(), values)
    analysis = study.analysis()
    assert [trial.number for trial in analysis.pareto_front()] == [2, 4, 0]
    with pytest.raises(tuner.TunerError, match="pareto_front"):
        _ = analysis.best_trial
