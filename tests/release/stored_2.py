"""The trainables of the experiments in `format_2`, which are never made again. Each is named for what it holds."""

import tuner


def train(config):
    saved = tuner.get_checkpoint()
    start, loss = saved.load() if saved else (0, 1.0)
    for step in range(start + 1, config.get("steps", 3) + 1):
        loss *= 1 - config["rate"]
        tuner.report({"loss": loss}, checkpoint=(step, loss))


def objective(trial):
    import optuna

    rate = trial.suggest_float("rate", 0.05, 0.5, log=True)
    if trial.suggest_categorical("kind", ["plain", "deep"]) == "deep":
        rate /= trial.suggest_int("depth", 1, 3)
    if trial.number == 1:
        raise optuna.TrialPruned
    return 1 - rate
