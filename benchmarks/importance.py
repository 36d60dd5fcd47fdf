"""tuner's parameter importance beside Optuna's evaluators, on the same trials of functions with known shares.

    python -m benchmarks.importance [--trials 100] [--seeds 3] [--functions additive ishigami]
    python -m benchmarks.importance --cost

The true shares are total effects at full length, scaled to sum to 1. An error is the largest over the parameters.
"""

import argparse
import math
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import tuner
from tuner.analysis.analysis import results_of
from tuner.analysis.importance import importance_of

LENGTH = 27
ASHA = {"type": "asha", "max_t": LENGTH, "grace_period": 1, "reduction_factor": 3}
U = tuner.uniform(0, 1)


class Function(NamedTuple):
    space: dict
    loss: Callable  # of a config and an iteration
    noise: float = 0.0
    needs: dict = {}  # for a conditional parameter: the parameter and the values that switch it on  # noqa: RUF012


def uniform(names):
    return dict.fromkeys(names.split(), U)


def ishigami(c, t):
    a, b, d = (math.pi * (2 * c[name] - 1) for name in "abc")
    return math.sin(a) * (1 + 0.1 * d**4) + 7 * math.sin(b) ** 2 + 10 / t


FUNCTIONS = {
    "additive": Function(
        {"lr": tuner.loguniform(1e-5, 1e-1), **uniform("a b unused unused2")},
        lambda c, t: (math.log10(c["lr"]) + 3.5) ** 2 / 3 + 1.5 * c["a"] + math.sin(3 * c["b"]) + 3 / t,
    ),
    "ishigami": Function(uniform("a b c unused"), ishigami),
    "product": Function(
        uniform("a b c unused unused2"), lambda c, t: (8 * (c["a"] - 0.5) * (c["b"] - 0.5) + c["c"] + 3) * (1 + 2 / t)
    ),
    "categorical": Function(
        {"kind": tuner.choice(list("wxyz")), **uniform("a b"), "unused": tuner.choice(list("pqrst"))},
        lambda c, t: {"w": 0, "x": 0.3, "y": 1, "z": 0.5}[c["kind"]] * (1 + c["a"]) + c["b"] + t**-0.5,
    ),
    "conditional": Function(
        {"opt": tuner.choice(["sgd", "adam"]), **uniform("momentum lr unused")},
        lambda c, t: (2 * c["momentum"] if c["opt"] == "sgd" else 0.6) + 4 * (c["lr"] - 0.4) ** 2 + 2 / t,
        needs={"momentum": ("opt", ["sgd"])},
    ),
    "noisy": Function(uniform("a b c unused unused2"), lambda c, t: 3 * c["a"] + 2 * c["b"] + c["c"] + 3 / t, 0.4),
    "matters only early": Function(
        uniform("a b warmup unused"),
        lambda c, t: 2 * c["a"] + 4 * (c["b"] - 0.5) ** 2 + 4 * c["warmup"] * math.exp(-t / 3),
        0.02,
    ),
    "matters only late": Function(
        uniform("a b decay unused"), lambda c, t: c["a"] + 0.5 * c["b"] + 1.5 * c["decay"] * (t / LENGTH) + 2 / t, 0.02
    ),
    "learning speed": Function(
        {"speed": tuner.loguniform(0.15, 1.5), **uniform("a b unused")},
        lambda c, t: (c["a"] - 0.3) ** 2 + 0.3 * c["b"] + 2 * math.exp(-c["speed"] * t),
        0.01,
    ),
}


def true_shares(function, pairs=10_000):
    rng, effects = np.random.default_rng(0), defaultdict(float)
    for _ in range(pairs):
        config = {name: domain.sample(rng) for name, domain in function.space.items()}
        before = function.loss(config, LENGTH)
        for name, domain in function.space.items():
            effects[name] += (function.loss({**config, name: domain.sample(rng)}, LENGTH) - before) ** 2
    return {name: effect / sum(effects.values()) for name, effect in effects.items()}


def is_on(function, config, name):
    return name not in function.needs or config[function.needs[name][0]] in function.needs[name][1]


def search(function, trials, seed, scheduler=None, search_alg="random"):
    """tuner is not told what is conditional in this flat space; Optuna is."""
    rng = np.random.default_rng(seed)
    settings = {"scheduler": scheduler, "search_alg": search_alg, "seed": seed, "num_samples": trials}
    with tuner.Study(function.space, metric="loss", mode="min", **settings) as study:
        while trial := study.ask():
            config = trial.config
            for t in range(1 if scheduler else LENGTH, LENGTH + 1):
                loss = function.loss(config, t) + function.noise * rng.normal()
                if study.report(trial, {"loss": loss, "done": t == LENGTH}) != "CONTINUE":
                    break
        return study.analysis()


def optuna_study(function, analysis):
    """Trials that were stopped early are pruned ones, as they would be in Optuna."""
    import optuna
    from optuna.distributions import CategoricalDistribution, FloatDistribution
    from optuna.trial import TrialState

    distributions = {
        name: CategoricalDistribution(each.options)
        if hasattr(each, "options")
        else FloatDistribution(each.lower, each.upper, log=each.log)
        for name, each in function.space.items()
    }
    study = optuna.create_study()
    for trial in analysis.trials:
        params = {name: value for name, value in trial.config.items() if is_on(function, trial.config, name)}
        study.add_trial(
            optuna.trial.create_trial(
                state=TrialState.COMPLETE if trial.stop_reason == "completed" else TrialState.PRUNED,
                value=trial.last_result["loss"],
                params=params,
                distributions={name: distributions[name] for name in params},
            )
        )
    return study


def all_shares(function, analysis):
    from optuna import importance

    evaluators = {
        "fANOVA": importance.FanovaImportanceEvaluator(seed=0),
        "MDI": importance.MeanDecreaseImpurityImportanceEvaluator(seed=0),
        "PED-ANOVA": importance.PedAnovaImportanceEvaluator(),
    }
    study = optuna_study(function, analysis)
    theirs = {name: importance.get_param_importances(study, evaluator=each) for name, each in evaluators.items()}
    return {"tuner": importance_of(results_of(analysis)).shares, **theirs}


def print_cost():
    """CPU time on one core, once the journal is read."""
    print("| Trials | Scheduler | Seconds |\n|---|---|---|")
    for trials, scheduler in ((50, None), (10_000, ASHA)):
        results = results_of(search(FUNCTIONS["additive"], trials, 0, scheduler))
        with threadpool_limits(1):
            began = time.process_time()
            importance_of(results)
        print(f"| {trials} | {'ASHA' if scheduler else 'none'} | {time.process_time() - began:.2f} |", flush=True)


def main():
    import optuna

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--functions", nargs="+", choices=FUNCTIONS, default=list(FUNCTIONS))
    parser.add_argument("--cost", action="store_true", help="measure the time that tuner's estimate takes instead")
    arguments = parser.parse_args()
    if arguments.cost:
        print_cost()
        return
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    print("| Function | Scheduler | tuner | fANOVA | MDI | PED-ANOVA |\n|---|---|---|---|---|---|")
    for name in arguments.functions:
        function = FUNCTIONS[name]
        truth = true_shares(function)
        for scheduler in (None, ASHA):
            errors, unused = defaultdict(list), defaultdict(list)
            for seed in range(100, 100 + arguments.seeds):
                for who, shares in all_shares(function, search(function, arguments.trials, seed, scheduler)).items():
                    errors[who].append(max(abs(shares.get(each, 0) - share) for each, share in truth.items()))
                    unused[who].append(max(shares.get(each, 0) for each in truth if each.startswith("unused")))
            cells = [f"{np.mean(errors[who]):.2f} ({np.mean(unused[who]):.0%})" for who in errors]
            print(f"| {name} | {'ASHA' if scheduler else 'none'} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
