"""What every scheduler must do. Each check takes anything that `scheduler` does.

The trials have a hyperparameter `x` from 0.01 to 1, report `loss`, and end by themselves after 12 iterations.
"""

from __future__ import annotations

import math
import os
import random
import tempfile
from collections.abc import Callable
from typing import Any

from tuner.analysis.analysis import results_of
from tuner.model.trial import Trial, state_of
from tuner.space.constructors import uniform
from tuner.study.ask_tell import Study
from tuner.testing.suite import Check, require, run_checks

_TRIALS = 10
_LENGTH = 12
_SEEDS = range(4)
_FAILS = object()

Fault = Callable[[random.Random, float], Any]  # gives what is reported in place of a loss


def check_scheduler(scheduler: Any) -> None:
    """Run the conformance checks on a scheduler, which is given as an instance, a class or a name.

    If any check fails, this raises an `AssertionError` that lists every failure.
    """
    run_checks(SCHEDULER_CHECKS, scheduler)


def _study(scheduler: Any, seed: int, mode: str = "min", **settings: Any) -> Study:
    settings = {"metric": "loss", "mode": mode, "search_alg": "random", "num_samples": _TRIALS, **settings}
    return Study({"x": uniform(0.01, 1)}, scheduler=scheduler, seed=seed, **settings)


def _faultless(rng: random.Random, loss: float) -> float:
    return loss


def _faulty(rng: random.Random, loss: float) -> Any:
    return rng.choice([_FAILS, math.nan, math.inf, -math.inf, None, None]) if rng.random() < 0.12 else loss


def _drive(
    study: Study,
    seed: int,
    workers: int,
    fault: Fault = _faultless,
    sign: int = 1,
    save_every: int = 1,
    steps: int | None = None,
) -> None:
    """Advance trials in a random order, until the study has finished or `steps` have been taken."""
    order = random.Random(seed)
    running: list[Trial] = []
    for _ in range(steps or 4 * _TRIALS * _LENGTH):
        while len(running) < workers and (asked := study.ask()):
            running.append(asked)
        if not running:
            break
        trial = running.pop(order.randrange(len(running)))
        iteration = trial.iteration + 1
        rng = random.Random(f"{seed} {trial.number} {iteration}")
        loss = fault(rng, abs(trial.config["x"] - 0.3) + 1 / iteration + 0.05 * rng.random())
        if iteration > _LENGTH or loss is _FAILS:
            study.tell(trial, error=None if iteration > _LENGTH else "it broke")
            continue
        checkpoint = iteration if save_every and iteration % save_every == 0 else None
        if study.report(trial, {"loss": loss and sign * loss}, checkpoint) == "CONTINUE":
            running.append(trial)
    if steps is None:
        unfinished = [trial for trial in study.analysis().trials if not trial.is_finished()]
        require(study.finished and not unfinished, f"with seed {seed}, these never reached a final state: {unfinished}")


def _outcomes(study: Study) -> list[Any]:
    analysis = study.analysis()
    rows = sorted((row.result.trial, row.result.iteration, row.config["x"]) for row in results_of(analysis).rows)
    return [rows, *((trial.status, trial.stop_reason, trial.iteration) for trial in analysis.trials)]


def finishes_in_any_arrival_order(scheduler: Any) -> None:
    for seed, workers in zip(_SEEDS, (1, 2, 4, _TRIALS), strict=True):
        study = _study(scheduler, seed)
        _drive(study, seed, workers)
        require(len(study.analysis().trials) == _TRIALS, "not every trial ran")


def finishes_despite_failures_nan_and_gaps(scheduler: Any) -> None:
    for seed in _SEEDS:
        _drive(_study(scheduler, seed), seed, seed + 1, _faulty, save_every=1 + seed % 3)


def finishes_if_the_metric_never_comes(scheduler: Any) -> None:
    _drive(_study(scheduler, 0), 0, 3, lambda rng, loss: None)


def finishes_if_every_score_is_the_same_or_nan(scheduler: Any) -> None:
    _drive(_study(scheduler, 0), 0, 3, lambda rng, loss: 1.0)
    _drive(_study(scheduler, 0), 0, 3, lambda rng, loss: math.nan)


def finishes_without_checkpoints(scheduler: Any) -> None:
    study = _study(scheduler, 0)
    _drive(study, 0, 2, save_every=0)
    require(all(state_of(trial).attempts == 1 for trial in study.analysis().trials), "a trial restarted from nothing")


def minimising_mirrors_maximising(scheduler: Any) -> None:
    for seed in _SEEDS[:2]:
        minimised, maximised = _study(scheduler, seed), _study(scheduler, seed, "max")
        _drive(minimised, seed, 3, _faulty)
        _drive(maximised, seed, 3, _faulty, sign=-1)
        require(
            _outcomes(minimised) == _outcomes(maximised),
            "minimising f and maximising -f gave different decisions",
        )


def resumes_exactly(scheduler: Any) -> None:
    for seed in _SEEDS[:2]:
        fault = _faulty if seed else _faultless
        whole = _study(scheduler, seed)
        _drive(whole, seed, 1, fault, save_every=2)
        with tempfile.TemporaryDirectory() as folder:
            for steps in (5, 8, 3, 12, 7, 16, 9, None):
                with _study(scheduler, seed, path=os.path.join(folder, "study")) as study:
                    _drive(study, seed, 1, fault, save_every=2, steps=steps)
                    resumed = _outcomes(study)
        require(
            resumed == _outcomes(whole),
            "a resume gave other decisions: change state only in observe, and forget results on TrialRewound",
        )


def finishes_after_parallel_resumes(scheduler: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for steps in (7, 13, 21, 17, None):
            with _study(scheduler, 0, path=os.path.join(folder, "study")) as study:
                _drive(study, 0, 4, _faulty, save_every=3, steps=steps)


SCHEDULER_CHECKS: tuple[Check, ...] = (
    finishes_in_any_arrival_order,
    finishes_despite_failures_nan_and_gaps,
    finishes_if_the_metric_never_comes,
    finishes_if_every_score_is_the_same_or_nan,
    finishes_without_checkpoints,
    minimising_mirrors_maximising,
    resumes_exactly,
    finishes_after_parallel_resumes,
)
