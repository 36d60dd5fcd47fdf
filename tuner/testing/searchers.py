"""What every searcher must do. Each check takes anything that `search_alg` does."""

from __future__ import annotations

import math
import os
import tempfile
from collections import Counter
from collections.abc import Callable
from typing import Any

from tuner.common.values import same
from tuner.errors import InputError
from tuner.model.trial import Status, Trial
from tuner.search import Searcher
from tuner.settings import registry
from tuner.space.constructors import (
    choice,
    grid_search,
    lograndint,
    loguniform,
    ordinal,
    qrandint,
    qrandn,
    quniform,
    sample_from,
    uniform,
)
from tuner.study.ask_tell import Study
from tuner.testing.suite import Check, require, run_checks

Config = dict[str, Any]
_PLANE = {"x": uniform(0, 1), "y": uniform(0, 1)}
_ODD_OPTIONS = ["a", 1, True, None, [64, 64], (3, 3)]


def check_searcher(searcher: Any) -> None:
    """Run the conformance checks on a searcher, which is given as an instance, a class or a name.

    If any check fails, this raises an `AssertionError` that lists every failure.
    """
    run_checks(SEARCHER_CHECKS, searcher)


def _study(searcher: Any, space: Config = _PLANE, **settings: Any) -> Study:
    return Study(
        space, **{"metric": "loss", "mode": "min", "seed": 7, "num_samples": 9, **settings}, search_alg=searcher
    )


def _bowl(config: Config) -> float:
    return (config["x"] - 0.3) ** 2 + (config.get("y", 0.6) - 0.6) ** 2


def _finish(study: Study, loss: Callable[[Config], float] = _bowl) -> list[Config]:
    while trial := study.ask():
        study.tell(trial, loss(trial.config))
    require(study.finished, "it stopped suggesting although nothing was running")
    return [trial.config for trial in study.analysis().trials]


def handles_every_kind_of_domain(searcher: Any) -> None:
    optimizers = [{"name": "sgd", "momentum": uniform(0, 0.99)}, {"name": "adam"}]
    space = {
        "x": loguniform(1e-4, 0.2),
        "nested": {"count": lograndint(1, 100), "sizes": [qrandint(1, 10, 3), ordinal(["s", "m", "l"])]},
        "step": quniform(0, 1, 0.1),
        "noise": qrandn(0, 1, 0.5),
        "odd": choice(_ODD_OPTIONS),
        "only": choice(["this"]),
        "optimizer": choice(optimizers),
    }
    configs = _finish(_study(searcher, space))
    require(len(configs) == 9, f"{len(configs)} trials ran instead of 9")
    for config in configs:
        count, optimizer = config["nested"]["count"], config["optimizer"]
        require(1e-4 <= config["x"] <= 0.2 and type(count) is int and 1 <= count < 100, f"out of bounds: {config}")
        require(
            config["nested"]["sizes"][0] in (3, 6, 9) and config["step"] == round(config["step"], 1),
            f"off step: {config}",
        )
        require(any(same(config["odd"], option) for option in _ODD_OPTIONS), f"an option changed: {config}")
        require(("momentum" in optimizer) == (optimizer["name"] == "sgd"), f"a condition is broken: {config}")


def parallel_asks_differ(searcher: Any) -> None:
    study = _study(searcher, num_samples=16)
    limit = registry.build(searcher, Searcher).max_concurrent or 8
    for _ in range(2):  # the second time it has results to go on
        trials = [trial for _ in range(8) if (trial := study.ask())]
        distinct = len({repr(trial.config) for trial in trials})
        require(distinct == min(limit, 8), f"8 asks before any tell gave {distinct} different configs")
        for trial in reversed(trials):
            study.tell(trial, _bowl(trial.config))


def a_finite_space_is_used_up(searcher: Any) -> None:
    study = _study(searcher, {"x": choice([0, 1]), "kind": choice(["a", "b"])}, num_samples=10)
    configs = _finish(study)
    if registry.build(searcher, Searcher).allow_repeats:
        require(len(configs) == 10, f"it allows repeats, but ran {len(configs)} of 10 trials")
    else:
        require(len(configs) == len(set(map(repr, configs))) == 4, f"a 2 x 2 space gave {configs}")


def goes_on_after_bad_scores(searcher: Any) -> None:
    study = _study(searcher, num_samples=12)
    scores = [math.nan, math.inf, "error", -math.inf, None, 1e308, -1e308, 0.5, 0.5, "error", 0.1, 0.2]
    for score in scores:
        trial = study.ask()
        require(trial, "it stopped suggesting after a bad score")
        assert trial
        if score == "error":
            study.tell(trial, error="it broke")
        else:
            study.tell(trial, {"loss": score})
    require(len({repr(trial.config) for trial in study.analysis().trials}) == 12, "it got stuck on one config")


def minimising_mirrors_maximising(searcher: Any) -> None:
    maximised = _finish(_study(searcher, mode="max"), lambda config: -_bowl(config))
    require(_finish(_study(searcher)) == maximised, "minimising f and maximising -f gave different configs")


def resumes_exactly(searcher: Any) -> None:
    expected = _finish(_study(searcher))
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "study")
        for trials in (2, 4, 1):
            with _study(searcher, path=path) as study:
                for _ in range(trials):
                    trial = study.ask()
                    assert trial
                    study.tell(trial, _bowl(trial.config))
                study.ask()  # left running
        with _study(searcher, path=path) as study:
            resumed = _finish(study)
    require(resumed == expected, "a resume gave other configs: change state only in observe, and draw only from rng")


def works_inside_a_grid_and_with_sample_from(searcher: Any) -> None:
    space = {"x": uniform(0, 1), "cell": grid_search(["a", "b"]), "twice": sample_from(lambda spec: 2 * spec.config.x)}
    configs = _finish(_study(searcher, space, num_samples=5))
    require(Counter(config["cell"] for config in configs) == {"a": 5, "b": 5}, f"the cells are uneven: {configs}")
    require(all(config["twice"] == 2 * config["x"] for config in configs), f"sample_from is wrong: {configs}")


def tries_given_points_first(searcher: Any) -> None:
    configs = _finish(_study(searcher, points_to_evaluate=[{"x": 0.123, "y": 0.9}, {"y": 0.25}]))
    require(configs[0] == {"x": 0.123, "y": 0.9} and configs[1]["y"] == 0.25, f"it began with {configs[:2]}")
    require(len(configs) == 9, f"{len(configs)} trials ran instead of 9")


def keeps_to_the_constraint(searcher: Any) -> None:
    configs = _finish(_study(searcher, constraint=lambda config: config["x"] > config["y"] + 0.5))
    require(len(configs) == 9 and all(c["x"] > c["y"] + 0.5 for c in configs), f"it gave {configs}")
    try:
        _study(searcher, constraint=lambda config: False).ask()
    except InputError:
        return
    require(False, "a constraint that nothing satisfies was no error")


def repeats_each_config(searcher: Any) -> None:
    study = _study(searcher, num_samples=6, repeats=2)
    configs = _finish(study)
    require(len(configs) == 12 and configs[::2] == configs[1::2], f"it gave {configs}")
    require(len({trial.seed for trial in study.analysis().trials}) == 12, "two trials share a seed")


def works_with_early_stopping(searcher: Any) -> None:
    study = _study(searcher, scheduler={"type": "asha", "max_t": 4, "reduction_factor": 2})
    trials: list[Trial] = []
    while trial := study.ask():
        trials.append(trial)
        while study.report(trial, _bowl(trial.config) + 1 / (trial.iteration + 1)) == "CONTINUE":
            pass
    require([trial.status for trial in trials] == [Status.TERMINATED] * 9, f"it gave {trials}")


SEARCHER_CHECKS: tuple[Check, ...] = (
    handles_every_kind_of_domain,
    parallel_asks_differ,
    a_finite_space_is_used_up,
    goes_on_after_bad_scores,
    minimising_mirrors_maximising,
    resumes_exactly,
    works_inside_a_grid_and_with_sample_from,
    tries_given_points_first,
    keeps_to_the_constraint,
    repeats_each_config,
    works_with_early_stopping,
)
