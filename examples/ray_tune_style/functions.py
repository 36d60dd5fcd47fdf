"""Function trainables in the style of Ray Tune's tutorials. Under Ray Tune only the imports differ."""

import json
import os
import tempfile

import nevergrad as ng

import tuner as tune
from tuner.schedulers import ASHAScheduler
from tuner.search import ConcurrencyLimiter
from tuner.search.nevergrad import NevergradSearch
from tuner.stopper import CombinedStopper, MaximumIterationStopper, TrialPlateauStopper

STORAGE = os.path.abspath("results")


def objective(config, offset=0):
    for step in range(1, 9):
        tune.report({"score": (config["x"] - 1) ** 2 + offset + 1 / step, "info": {"step": step}})


def early_stopping():
    results = tune.Tuner(
        tune.with_resources(tune.with_parameters(objective, offset=2), {"cpu": 1}),
        param_space={"x": tune.grid_search([1, 5, 9]), "net": {"act": tune.choice(["relu", "tanh"])}},
        tune_config=tune.TuneConfig(
            metric="score",
            mode="min",
            scheduler=ASHAScheduler(max_t=8, grace_period=2, reduction_factor=2),
            max_concurrent_trials=1,
            reuse_actors=True,
            trial_name_creator=lambda trial: f"x_{trial.config['x']}",
        ),
        run_config=tune.RunConfig(name="asha", storage_path=STORAGE, verbose=0),
    ).fit()
    best = results.get_best_result()
    frame = results.get_dataframe()
    return {
        "trials": len(results),
        "best": [best.config["x"], best.metrics["score"], best.metrics["info"], best.metrics["config"]["x"]],
        "iterations": sorted(result.metrics["training_iteration"] for result in results),
        "rows": len(best.metrics_dataframe),
        "columns": {"score", "info/step", "config/x", "config/net/act", "trial_id", "logdir"} <= set(frame),
    }


def nevergrad_search():
    searcher = ConcurrencyLimiter(NevergradSearch(optimizer=ng.optimizers.OnePlusOne), max_concurrent=2)
    stop = CombinedStopper(MaximumIterationStopper(max_iter=3), TrialPlateauStopper("score", std=1e-9))
    results = tune.Tuner(
        objective,
        param_space={"x": tune.uniform(-3, 3)},
        tune_config=tune.TuneConfig(metric="score", mode="min", search_alg=searcher, num_samples=5, reuse_actors=True),
        run_config=tune.RunConfig(name="nevergrad", storage_path=STORAGE, stop=stop, verbose=0),
    ).fit()
    return {"trials": results.num_terminated, "iterations": [r.metrics["training_iteration"] for r in results]}


def more_samples_than_configs():
    results = tune.Tuner(
        lambda config: {"score": config["x"]},
        param_space={"x": tune.choice([1, 2])},
        tune_config=tune.TuneConfig(metric="score", mode="max", num_samples=7, reuse_actors=True),
        run_config=tune.RunConfig(name="repeats", storage_path=STORAGE, verbose=0),
    ).fit()
    return {"trials": len(results), "errors": results.errors}


def fragile(config):
    start = 0
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder, open(os.path.join(folder, "state.json")) as file:
            start = json.load(file)["step"]
    for step in range(start + 1, 6):
        if step == 4 and config["x"] == 2 and not checkpoint:
            raise RuntimeError("preempted")
        with tempfile.TemporaryDirectory() as folder:
            with open(os.path.join(folder, "state.json"), "w") as file:
                json.dump({"step": step}, file)
            tune.report({"step": step, "start": start}, checkpoint=tune.Checkpoint.from_directory(folder))


def checkpoints_and_restore():
    keep = tune.CheckpointConfig(num_to_keep=2, checkpoint_score_attribute="step", checkpoint_score_order="max")
    first = tune.Tuner(
        fragile,
        param_space={"x": tune.grid_search([1, 2])},
        run_config=tune.RunConfig(name="fragile", storage_path=STORAGE, checkpoint_config=keep, verbose=0),
    ).fit()
    path = first.experiment_path
    second = tune.Tuner.restore(path, trainable=fragile, resume_errored=True).fit()
    stored = tune.Tuner.restore(path, trainable=fragile).get_results()
    ordered = sorted(stored, key=lambda result: result.config["x"])
    return {
        "errors": [first.num_errors, "preempted" in str(first.errors[0]), second.num_errors],
        "restorable": [tune.Tuner.can_restore(path), tune.Tuner.can_restore(path + "_not")],
        "steps": [[result.metrics["start"], result.metrics["step"]] for result in ordered],
        "kept": [metrics["step"] for _, metrics in ordered[0].best_checkpoints],
        "files": os.listdir(ordered[0].get_best_checkpoint("step", "max").path),
    }


if __name__ == "__main__":
    cases = (early_stopping, nevergrad_search, more_samples_than_configs, checkpoints_and_restore)
    print(json.dumps({case.__name__: case() for case in cases}))
