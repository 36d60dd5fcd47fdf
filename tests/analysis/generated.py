"""Experiments made from a seed, each with the answer that follows from what its trials reported.

The answer is worked out here from the reports alone, with none of tuner's ranking code.
"""

import math
import random
import statistics
from collections import defaultdict
from typing import NamedTuple

import tuner

LENGTH = 9
SCHEDULERS = [
    "fifo",
    "auto",
    {"type": "asha", "max_t": LENGTH, "reduction_factor": 3},
    {"type": "hyperband", "max_t": LENGTH, "reduction_factor": 3},
    {"type": "median", "grace_period": 2},
    {"type": "pbt", "perturbation_interval": 3, "quantile_fraction": 0.5},
    {"type": "pb2", "perturbation_interval": 3, "quantile_fraction": 0.5},
]


class Answer(NamedTuple):
    trial_id: str  # with repeats, the best repeat of the config with the best mean
    value: float  # with repeats, that mean
    own_value: float
    config: dict


class Generated(NamedTuple):
    answer: Answer | None  # None if no trial has a finite value
    rows: dict  # by trial id, the value that it counts by and the config that produced that
    features: set  # what happened in it


def generate(seed, path):
    """Write an experiment to the folder `path`. Its metric is "score"."""
    rng = random.Random(seed)
    scheduler = SCHEDULERS[seed % len(SCHEDULERS)]
    kind = scheduler if isinstance(scheduler, str) else scheduler["type"]
    mode, scope = rng.choice(["min", "max"]), rng.choice(["last", "all"])
    repeats = 1 if kind.startswith("pb") else rng.choice([1, 1, 3])
    samples = 4 if repeats > 1 or kind == "pb2" else 8
    space = {"x": tuner.uniform(0, 1), "opt": {"lr": tuner.loguniform(1e-3, 1)}, "note": "constant"}
    driver = Driver(rng, every=rng.choice([1, 1, 2, 3]))
    driver.features |= {kind, mode, scope, f"repeats={repeats}", f"every={driver.every}"}
    settings = {"metric": "score", "mode": mode, "scope": scope, "repeats": repeats, "search_alg": "random"}
    first = tuner.Study(space, scheduler=scheduler, num_samples=samples, seed=seed, path=path, **settings)
    if not driver.run(first, crash_after=rng.choice([None, rng.randrange(10, 30)])):
        driver.run(tuner.Study(path=path), crash_after=rng.choice([None, None, rng.randrange(1, 10)]))
    if rng.random() < 0.3:
        driver.features.add("changed")
        wider = {**space, "x": tuner.uniform(0, 2)}
        driver.run(tuner.Study(wider, path=path, num_samples=samples + 2, allow_changes=True), crash_after=None)
    rows = {name: row for name, reports in driver.reports.items() if (row := _counted(reports, mode, scope))}
    alive = {name: row for name, row in rows.items() if name not in driver.failed}
    return Generated(_winner(alive, mode, repeats), rows, driver.features)


class Driver:
    """Trains up to three trials at a time, and keeps the reports that stand."""

    def __init__(self, rng, every):
        self.rng, self.every = rng, every
        self.reports = defaultdict(list)  # by trial id: a value or None, and the config, for each iteration
        self.failed, self.features = set(), set()
        self._running = []

    def run(self, study, crash_after):
        """Whether it came to the end."""
        self._running, steps = [], 0
        with study:
            self._take_back(study.analysis().trials)
            while self._fill(study):
                if steps == crash_after:
                    return False
                self._step(study, *self.rng.choice(self._running))
                steps += 1
        return True

    def _take_back(self, trials):
        for trial in trials:
            if trial.iteration < len(self.reports[trial.trial_id]):
                self.features.add("rewound")
                del self.reports[trial.trial_id][trial.iteration :]

    def _fill(self, study):
        while len(self._running) < 3 and (trial := study.ask()):
            self._take_back([trial])
            if trial.iteration >= LENGTH:  # it was paused or given a copy at its last step
                study.tell(trial)
            else:
                self._running.append((trial, trial.config))
        return self._running

    def _step(self, study, trial, config):
        rng, step, reports = self.rng, trial.iteration + 1, self.reports[trial.trial_id]
        if rng.random() < 0.015:
            study.tell(trial, error="it broke")
            self.failed.add(trial.trial_id)
            self.features.add("failed")
            self._running.remove((trial, config))
            return
        value = config["x"] + config["opt"]["lr"] + 1 / step + rng.gauss(0, 0.3)
        if rng.random() < 0.03:
            value = rng.choice([math.nan, math.inf, -math.inf])
            self.features.add("not finite")
        value = None if step % self.every else value
        if reports and reports[-1][1] != config:
            self.features.add("exploited")
        reports.append((value, config))
        metrics = {"step": step} if value is None else {"step": step, "score": value}
        decision = study.report(trial, metrics, checkpoint=None if step % 3 else step)
        if decision == "CONTINUE" and step == LENGTH:
            study.tell(trial)
        if decision != "CONTINUE" or step == LENGTH:
            self._running.remove((trial, config))


def _badness(value, mode):
    return math.inf if not math.isfinite(value) else value if mode == "min" else -value


def _counted(reports, mode, scope):
    scored = [report for report in reports if report[0] is not None]
    return scored and (scored[-1] if scope == "last" else min(scored, key=lambda each: _badness(each[0], mode)))


def _winner(rows, mode, repeats):
    configs = defaultdict(list)
    for name in sorted(rows):
        configs[int(name[1:]) // repeats].append(name)
    answers = []
    for names in configs.values():
        if all(math.isfinite(rows[name][0]) for name in names):
            best = min(names, key=lambda name: _badness(rows[name][0], mode))
            answers.append(Answer(best, statistics.fmean(rows[name][0] for name in names), *rows[best]))
    return min(answers, key=lambda each: _badness(each.value, mode), default=None)
