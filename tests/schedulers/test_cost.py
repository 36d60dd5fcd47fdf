"""A scheduler's work for each result grows no faster than the logarithm of the number of trials."""

import random
import sys

import pytest

import tuner
from tuner.schedulers import HyperBandScheduler, PopulationBasedTraining


def lines_per_result(scheduler, trials, workers):
    """The lines of Python that the scheduler's own methods run, with all that they call."""
    lines = 0

    def count(frame, event, argument):
        nonlocal lines
        lines += 1
        return count

    def counted(method):
        def call(*arguments):
            before = sys.gettrace()
            sys.settrace(count)
            try:
                return method(*arguments)
            finally:
                sys.settrace(before)

        return call

    space, rng, running, results = {"x": tuner.uniform(0, 1)}, random.Random(0), [], 0
    study = tuner.Study(space, metric="m", mode="min", search_alg="random", scheduler=scheduler, num_samples=trials)
    for name in ("decide", "next_trial", "observe"):
        setattr(scheduler, name, counted(getattr(scheduler, name)))
    while not study.finished:
        while len(running) < workers and (trial := study.ask()):
            running.append(trial)
        trial, results = running.pop(0), results + 1
        if study.report(trial, {"m": rng.random(), "done": trial.iteration == 3}, checkpoint=0) == "CONTINUE":
            running.append(trial)
    return lines / results


@pytest.mark.parametrize(
    ("make", "workers"),
    [
        (lambda: HyperBandScheduler(max_t=729), 4),
        (lambda: PopulationBasedTraining(perturbation_interval=1), 4),
        (lambda: PopulationBasedTraining(perturbation_interval=1, synch=True), 4),
        (lambda: PopulationBasedTraining(perturbation_interval=1), 1000),
    ],
    ids=["hyperband", "pbt", "synch", "all at once"],
)
def test_eight_times_the_trials_cost_about_the_same_for_each_result(no_garbage_collection, make, workers):
    assert lines_per_result(make(), 240, workers) < 1.5 * lines_per_result(make(), 30, workers)
