"""Small experiments of each kind that the plots and pages tell apart."""

import math

import tuner

MARKUP = '<img src=x onerror="window.injected=1"></script><b>$x$ {{style}}'


def early_stopping(path, trials=30):
    optimizer = tuner.choice([{"name": "adam"}, {"name": MARKUP, "momentum": tuner.uniform(0, 1)}])
    space = {"lr": tuner.loguniform(1e-4, 1), "optimizer": optimizer, MARKUP: tuner.randint(0, 3)}
    settings = {"scheduler": {"type": "asha", "max_t": 9, "reduction_factor": 3}, "search_alg": "random", "seed": 0}
    with tuner.Study(space, metric="loss", mode="min", num_samples=trials, path=path, **settings) as study:
        while trial := study.ask():
            gap = math.nan if trial.number == 5 else (math.log10(trial.config["lr"]) + 2) ** 2
            while study.report(trial, {"loss": gap + 1 / (trial.iteration + 1)}) == "CONTINUE":
                if trial.number == 0:
                    study.tell(trial, error=MARKUP)
                    break
    return tuner.load(path)


def population(path):
    settings = {"scheduler": {"type": "pbt", "perturbation_interval": 3}, "search_alg": "random", "seed": 0}
    space = {"lr": tuner.loguniform(1e-3, 1), "batch": tuner.ordinal([16, 32, 64])}
    with tuner.Study(space, metric="loss", mode="min", num_samples=6, path=path, **settings) as study:
        while trial := study.ask():
            error, lr, decision = trial.checkpoint.load() if trial.checkpoint else 1, trial.config["lr"], "CONTINUE"
            while decision == "CONTINUE":
                error = (1 - lr) ** 2 * error + 0.1 * lr**2
                decision = study.report(trial, {"loss": error, "done": trial.iteration == 23}, checkpoint=error)
    return tuner.load(path)


def two_objectives(path):
    space = {"width": tuner.lograndint(8, 512), "lr": tuner.uniform(0, 1)}
    goals = {"metric": ["accuracy", "latency"], "mode": ["max", "min"]}
    with tuner.Study(space, num_samples=20, search_alg="random", seed=0, path=path, **goals) as study:
        while trial := study.ask():
            width, lr = trial.config.values()
            study.tell(trial, {"accuracy": 1 - 4 / width - lr / 5, "latency": width / 10})
    return tuner.load(path)
