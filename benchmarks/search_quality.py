"""Regret after 25, 50 and 100 trials, beside Optuna's samplers and random search, with the same seeds.

    python -m benchmarks.search_quality [--seeds 10] [--groups tables noisy] [--methods auto optuna-tpe]
    python -m benchmarks.search_quality --cost

Optuna's runs are cached by its version, since its GP takes ten seconds for each.
"""

import argparse
import json
import time
import warnings
from collections import deque
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import tuner
from benchmarks.search_problems import GROUPS, problem_named

BUDGETS = (25, 50, 100)
METHODS = ("random", "optuna-tpe", "optuna-gp", "tpe", "auto")
SLOW_PEER_GROUPS = ("tables", "continuous")
CACHE = Path(__file__).parent / "cache" / "search"


class Tuner:
    def __init__(self, method, space, seed, budget):
        self._study = tuner.Study(
            self._space(space), metric="loss", mode="min", search_alg=method, seed=seed, num_samples=budget
        )

    def _space(self, space):
        makers = {"float": tuner.uniform, "log": tuner.loguniform, "choice": tuner.choice}
        makers["int"] = lambda count: tuner.randint(0, count)
        makers["branch"] = lambda options: tuner.choice([{"name": k, **self._space(v)} for k, v in options.items()])
        return {name: makers[kind](*arguments) for name, (kind, *arguments) in space.items()}

    def ask(self):
        trial = self._study.ask()
        config = trial.config
        for name, value in trial.config.items():
            if isinstance(value, dict):
                config.update(value, **{name: value["name"]})
        return trial, config

    def tell(self, trial, loss):
        self._study.tell(trial, loss)


class Optuna:
    def __init__(self, method, space, seed, budget):
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        samplers = {"optuna-tpe": optuna.samplers.TPESampler, "optuna-gp": optuna.samplers.GPSampler}
        self._study, self._space = optuna.create_study(sampler=samplers[method](seed=seed)), space

    def ask(self):
        trial = self._study.ask()
        self._suggest(trial, self._space)
        return trial, trial.params

    def _suggest(self, trial, space):
        for name, (kind, *arguments) in space.items():
            if kind in ("float", "log"):
                trial.suggest_float(name, *arguments, log=kind == "log")
            elif kind == "int":
                trial.suggest_int(name, 0, arguments[0] - 1)
            else:
                option = trial.suggest_categorical(name, list(arguments[0]))
                if kind == "branch":
                    self._suggest(trial, arguments[0][option])

    def tell(self, trial, loss):
        self._study.tell(trial, loss)


def searcher_for(method, space, seed, budget):
    return (Optuna if str(method).startswith("optuna") else Tuner)(method, space, seed, budget)


def regrets_of_run(method, name, seed):
    """The true regret of the config that looked best, at each budget."""
    problem, noise = problem_named(name), np.random.default_rng(seed)
    searcher = searcher_for(method, problem.space, seed, BUDGETS[-1])
    running, seen = deque(), []
    while len(seen) < BUDGETS[-1]:
        while len(running) < problem.in_flight and len(running) + len(seen) < BUDGETS[-1]:
            running.append(searcher.ask())
        trial, config = running.popleft()
        loss = problem.loss(config) + problem.noise * noise.normal()
        searcher.tell(trial, loss)
        seen.append((loss, problem.regret(config)))
    return [min(seen[:budget])[1] for budget in BUDGETS]


def regrets(method, name, seed):
    if not str(method).startswith("optuna"):
        return regrets_of_run(method, name, seed)
    import optuna

    path = CACHE / f"{method}-{optuna.__version__}-{name}-{seed}.json"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(regrets_of_run(method, name, seed)))
    return json.loads(path.read_text())


def geometric_means(method, names, seeds):
    return np.exp(np.log([regrets(method, name, seed) for name in names for seed in seeds]).mean(axis=0))


def compare(groups, methods, seeds):
    print("| Problems | Searcher | 25 trials | 50 | 100 | Against Optuna's TPE |\n|---|---|---|---|---|---|")
    for group in groups:
        baseline = geometric_means("optuna-tpe", GROUPS[group], seeds)
        for method in methods:
            if method != "optuna-gp" or group in SLOW_PEER_GROUPS:
                means = geometric_means(method, GROUPS[group], seeds)
                cells = " | ".join(f"{mean:.3g}" for mean in means)
                print(f"| {group} | {method} | {cells} | {np.mean(means / baseline):.2f} |", flush=True)


def cost_ms(method, name, history, asks=10):
    """CPU time for one suggestion, once that many trials have ended."""
    problem = problem_named(name)
    searcher = searcher_for(method, problem.space, 0, history + asks)
    if history > 1000 and isinstance(searcher, Optuna):  # its own suggestions would take many minutes
        import optuna

        sampler, searcher._study.sampler = searcher._study.sampler, optuna.samplers.RandomSampler(0)
    else:
        sampler = None
    spent = []
    for number in range(history + asks):
        if sampler and number == history:
            searcher._study.sampler = sampler
        began = time.process_time()
        trial, config = searcher.ask()
        spent.append(time.process_time() - began)
        searcher.tell(trial, problem.loss(config))
    return 1000 * np.mean(spent[history:])


def compare_cost():
    print("| Problem | Trials | auto, ms | Peer | Peer, ms | Ratio |\n|---|---|---|---|---|---|")
    for name in ("protein_structure", "wells-6"):
        for history, peer in ((100, "optuna-gp"), (5000, "optuna-tpe")):
            ours, theirs = cost_ms("auto", name, history), cost_ms(peer, name, history)
            print(f"| {name} | {history} | {ours:.1f} | {peer} | {theirs:.1f} | {ours / theirs:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--groups", nargs="+", default=list(GROUPS), choices=list(GROUPS))
    parser.add_argument("--methods", nargs="+", default=METHODS)
    parser.add_argument("--cost", action="store_true", help="measure the time for a suggestion instead")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        compare_cost() if options.cost else compare(options.groups, options.methods, range(options.seeds))


if __name__ == "__main__":
    main()
