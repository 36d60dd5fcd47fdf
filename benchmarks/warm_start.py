"""Regret after 5, 10 and 20 trials of a warm start, as a ratio to that of a cold start with the same seed.

    python -m benchmarks.warm_start YAHPO_FOLDER [--families lcbench] [--searchers auto tpe] [--seeds 10]
    python -m benchmarks.warm_start YAHPO_FOLDER --cost

The tasks are YAHPO Gym's surrogates (github.com/slds-lmu/yahpo_data, v1.0.2). The sources of a task are 25-trial
experiments on three other tasks of its family. Regret is the rank of the best config among 2,000 random ones.
"""

import argparse
import contextlib
import io
import tempfile
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import tuner
from benchmarks.yahpo import SPACES, TASKS, trained

BUDGETS = (5, 10, 20)
SOURCES, SOURCE_TRIALS, RANDOM_CONFIGS = 3, 25, 2_000


class Task:
    def __init__(self, folder, family, task):
        self.name, self.space, self._task = f"{family}-{task}", SPACES[family], (folder, family, task)
        rng = np.random.default_rng(0)
        configs = [{key: domain.sample(rng) for key, domain in self.space.items()} for _ in range(RANDOM_CONFIGS)]
        self._random_losses = np.sort(self.losses(configs))

    def losses(self, configs):
        return trained(*self._task, configs)[0]

    def study(self, trials, **settings):
        with contextlib.redirect_stderr(io.StringIO()):
            return tuner.Study(self.space, metric="loss", mode="min", num_samples=trials, **settings)

    def search(self, trials, sign=1, **settings):
        """The regret after each budget."""
        losses = []
        with self.study(trials, **settings) as study:
            while trial := study.ask():
                losses.append(self.losses([trial.config])[0])
                study.tell(trial, sign * losses[-1])
        return [1 + np.searchsorted(self._random_losses, min(losses[:budget])) for budget in BUDGETS]

    def suggestion_ms(self, trials, **settings):
        """The CPU time of each suggestion."""
        spent = []
        with self.study(trials, **settings) as study:
            for _ in range(trials):
                began = time.process_time()
                trial = study.ask()
                spent.append(1000 * (time.process_time() - began))
                study.tell(trial, self.losses([trial.config])[0])
        return spent


def measure(tasks, searchers, seeds, scratch):
    """For each searcher and kind of start, the regrets of every task and seed."""
    regrets = {(searcher, start): [] for searcher in searchers for start in ("cold", "warm", "reversed")}
    for seed in seeds:
        for index, task in enumerate(tasks):
            for start, sign in (("warm", 1), ("reversed", -1)):
                path = scratch / f"{task.name}-{seed}-{start}"
                task.search(SOURCE_TRIALS, sign, seed=10_000 + 100 * seed + index, path=path)
        for index, task in enumerate(tasks):
            others = [other.name for other in tasks if other is not task]
            names = np.random.default_rng([seed, index]).choice(others, SOURCES, replace=False)
            for searcher, start in regrets:
                sources = None if start == "cold" else [scratch / f"{name}-{seed}-{start}" for name in names]
                found = task.search(max(BUDGETS), search_alg=searcher, seed=100 * seed + index, warm_start=sources)
                regrets[searcher, start].append(found)
    return regrets


def print_cost(folder, searchers):
    task, *others = (Task(folder, "lcbench", task) for task in TASKS["lcbench"][: SOURCES + 1])
    print("| Searcher | Sources | Slowest suggestion, ms | Mean of trials 91 to 100, ms |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        paths = [Path(scratch, other.name) for other in others]
        for seed, (other, path) in enumerate(zip(others, paths, strict=True), start=1):
            other.search(1_000, search_alg="random", seed=seed, path=path)
        for searcher in searchers:
            for sources in ([], paths):
                spent = task.suggestion_ms(100, search_alg=searcher, seed=0, warm_start=sources or None)
                print(f"| {searcher} | {len(sources)} | {max(spent):.0f} | {np.mean(spent[-10:]):.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds lcbench/ and rbv2_xgboost/")
    parser.add_argument("--families", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--searchers", nargs="+", default=["auto", "tpe"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--cost", action="store_true", help="time the suggestions, with sources of 1,000 trials")
    arguments = parser.parse_args()
    if arguments.cost:
        print_cost(arguments.folder, arguments.searchers)
        return
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    print(f"Geometric means of the regret after {BUDGETS} trials, their ratios to a cold start, and the ratios' mean")
    for family in arguments.families:
        tasks = [Task(arguments.folder, family, task) for task in TASKS[family]]
        with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
            regrets = measure(tasks, arguments.searchers, seeds, Path(scratch))
        means = {key: np.exp(np.log(values).mean(axis=0)) for key, values in regrets.items()}
        for (searcher, start), mean in means.items():
            ratios = mean / means[searcher, "cold"]
            cells = " ".join(f"{value:7.1f}" for value in mean), " ".join(f"{value:5.2f}" for value in ratios)
            print(f"{family:13} {searcher:7} {start:9} {cells[0]}   {cells[1]}   {ratios.mean():5.2f}", flush=True)


if __name__ == "__main__":
    main()
