"""Tunes gradient boosting on scikit-learn's diabetes data, and tests the winner against scikit-learn's defaults.

`make demo` runs this file. Each run makes a new experiment under ./tuner_results.
"""

import argparse
import itertools
import json
import subprocess
import sys
from pathlib import Path

from sklearn.datasets import load_diabetes
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import KFold

import tuner

X, Y = load_diabetes(return_X_y=True)
TREES_PER_REPORT = 10
SPACE = {
    "n_estimators": 100,  # the default, so that the winner and the baseline train for equally long
    "learning_rate": tuner.loguniform(0.003, 1),
    "max_depth": tuner.randint(1, 9),
    "min_samples_leaf": tuner.lograndint(1, 64),
    "subsample": tuner.uniform(0.2, 1),
    "max_features": tuner.uniform(0.1, 1),
}
DEFAULTS = {name: value for name, value in GradientBoostingRegressor().get_params().items() if name in SPACE}


def train(config):
    """Reports the error of 3-fold cross-validation as trees are added. The trial's seed draws the folds."""
    seed = tuner.get_context().get_seed()
    folds = list(KFold(3, shuffle=True, random_state=seed).split(X))
    if saved := tuner.get_checkpoint():
        models, trees = saved.load()
    else:
        models, trees = [GradientBoostingRegressor(**config, warm_start=True, random_state=seed) for _ in folds], 0
    while trees < config["n_estimators"]:
        trees = min(trees + TREES_PER_REPORT, config["n_estimators"])
        errors = []
        for model, (fitted, held_out) in zip(models, folds, strict=True):
            model.set_params(n_estimators=trees).fit(X[fitted], Y[fitted])
            errors.append(root_mean_squared_error(Y[held_out], model.predict(X[held_out])))
        tuner.report({"rmse": sum(errors) / len(errors)}, checkpoint=(models, trees))


def tuner_command(*arguments):
    command = [sys.executable, "-m", "tuner", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def unused_folder():
    names = (f"demo_{number}" if number > 1 else "demo" for number in itertools.count(1))
    return next(folder for name in names if not (folder := Path("tuner_results", name)).exists())


def listed(config):
    return ", ".join(f"{name}={value:.3g}" if value else f"{name}={value}" for name, value in config.items())


def main(num_samples, seeds):
    folder = unused_folder()
    page = folder.with_suffix(".html")

    print(f"1. Tuning GradientBoostingRegressor on the diabetes data, with {num_samples} trials.\n", flush=True)
    search = tuner.run(
        f"{__file__}:train",  # given by name, so that `tuner resume` and `tuner rerun` can find it later
        config=SPACE,
        metric="rmse",
        mode="min",
        num_samples=num_samples,
        scheduler="auto",
        keep_checkpoints_num=1,
        name=folder.name,
    )

    print(f"\n2. Training the winner and scikit-learn's defaults under the same {seeds} fresh seeds.\n", flush=True)
    rerun = tuner.rerun(folder, seeds=seeds, baseline=DEFAULTS)
    verdict = json.loads(tuner_command("status", rerun.experiment_path, "--json"))["verdict"]

    print("\n3. Writing the report.\n", flush=True)
    tuner_command("report", folder, "--output", page)

    winner, baseline = verdict["configs"]
    stopped = (search.dataframe()["outcome"] == "stopped early").sum()
    print(f"""
The search ran {len(search.trials)} trials, and stopped {stopped} of them early. Over {seeds} new splits of the data:

  The winner, {verdict["winner"]}, has a mean RMSE of {winner["mean"]:.1f}, with
    {listed(search.best_config)}
  The baseline, scikit-learn's defaults, has {baseline["mean"]:.1f}, with
    {listed(DEFAULTS)}

{verdict["text"]}

What to try next (`make demo` has installed tuner in .venv, so first run `. .venv/bin/activate`):

  Open {page} in a browser.
  Read why each trial stopped:  tuner explain {folder}
  Add trials to this search:    tuner resume {folder} --num-samples {2 * num_samples}
                                Kill it on the way, and run it again: no finished trial is repeated.
  Tune a script of your own:    docs/tutorial.md""")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num-samples", type=int, default=30, help="the number of trials in the search")
    parser.add_argument("--seeds", type=int, default=5, help="the number of seeds that confirm the winner")
    main(**vars(parser.parse_args()))
