"""Findings that depend on the shape of curves, or of the search's progress."""

import math
import random

import pytest

import tuner
from tuner.analysis.analysis import results_of
from tuner.diagnostics.learning_curves import is_still_improving
from tuner.diagnostics.results import findings_of


def findings(curves, mode="min", **settings):
    study = tuner.Study({"x": tuner.uniform(0, 1)}, metric="loss", mode=mode, search_alg="random", seed=0, **settings)
    for curve in curves:
        trial = study.ask()
        if all(study.report(trial, value) == "CONTINUE" for value in curve):
            study.tell(trial)
    return "\n".join(findings_of(results_of(study.analysis())))


@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
def test_a_better_best_epoch_names_the_scope(mode, sign):
    curves = [[sign * v for v in each] for each in ([0.6, 0.4, 0.309, 0.35, 0.402], [0.5, 0.28, 0.36, 0.45, 0.55])]
    said = findings(curves, mode)
    assert f"the winner's is {sign * 0.402}. But t00001 had {sign * 0.28} at iteration 2" in said
    assert 'scope="all"' in said and "scope" not in findings(curves, mode, scope="all")


@pytest.mark.parametrize("length", [5, 20, 100])
@pytest.mark.parametrize(("overfitting", "low", "high"), [(0, 0, 1), (0.3, 19, 20)])
def test_the_scope_is_named_for_overfitting_and_not_for_noise(length, overfitting, low, high):
    def curve(rng):
        level = rng.uniform(0.3, 0.5)
        shares = (step / (length - 1) for step in range(length))
        return [level + math.exp(-12 * at) + overfitting * at**2 + rng.gauss(0, 0.02) for at in shares]

    said = ["scope" in findings([curve(rng) for _ in range(10)]) for rng in map(random.Random, range(20))]
    assert low <= sum(said) <= high


@pytest.mark.parametrize(("slope", "low", "high"), [(0, 0, 10), (0.02, 90, 100)])
def test_noise_is_not_taken_for_improvement(slope, low, high):
    curves = ([1 - slope * step + rng.gauss(0, 0.01) for step in range(20)] for rng in map(random.Random, range(100)))
    assert low <= sum(map(is_still_improving, curves)) <= high


@pytest.mark.parametrize(
    ("mode", "first", "early", "late", "has_levelled"),
    [
        ("min", 30, 0.021, 5e-6, False),
        ("max", -30, -0.021, -5e-6, False),
        ("max", 0.1, 0.995, 0.9999, False),
        ("min", 1e6, 0.4, 0.3, False),
        ("min", 30, 0.021, 0.0209, True),
        ("max", 0.1, 0.9, 0.9005, True),
    ],
)
def test_a_gain_is_judged_against_what_was_left_to_gain(mode, first, early, late, has_levelled):
    values = [first] * 6 + [early] + [first] * 20 + [late]
    assert ("levelled off" in findings([[value] for value in values], mode)) == has_levelled


def test_where_most_trials_were_stopped_at_once_the_grace_period_is_named():
    curves = [[0.5 + abs(number - 2) / 100] * 64 for number in range(20)]
    said = findings(curves, scheduler={"type": "asha", "max_t": 64, "grace_period": 4})
    assert "levelled off" not in said and "of 20 were stopped by iteration" in said and "grace_period, now 4" in said
    assert "levelled off" in findings(curves)
