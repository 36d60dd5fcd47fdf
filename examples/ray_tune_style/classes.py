"""Class trainables in the style of Ray Tune's tutorials, on a Ray that the script starts itself."""

import json
import os

import ray

import tuner as tune
from tuner.schedulers import HyperBandScheduler, PopulationBasedTraining

STORAGE = os.path.abspath("results")


class Climber(tune.Trainable):
    def setup(self, config):
        self.height = 0

    def step(self):
        self.height += self.config["stride"]
        return {"height": self.height}

    def save_checkpoint(self, checkpoint_dir):
        return {"height": self.height}

    def load_checkpoint(self, checkpoint):
        self.height = checkpoint["height"]

    def reset_config(self, new_config):
        self.config, self.height = new_config, 0
        return True


def fit(name, scheduler, samples, strides):
    return tune.Tuner(
        Climber,
        param_space={"stride": strides},
        tune_config=tune.TuneConfig(
            metric="height", mode="max", scheduler=scheduler, num_samples=samples, reuse_actors=True
        ),
        run_config=tune.RunConfig(
            name=name,
            storage_path=STORAGE,
            stop={"training_iteration": 9},
            failure_config=tune.FailureConfig(fail_fast=True),
            verbose=0,
        ),
    ).fit()


def hyperband():
    results = fit("hyperband", HyperBandScheduler(max_t=9, reduction_factor=3), 1, tune.grid_search([1, 2, 3, 4, 5]))
    best = results.get_best_result()
    return {"trials": len(results), "best": [best.config, best.metrics["height"]], "saved": bool(best.checkpoint)}


def pbt():
    scheduler = PopulationBasedTraining(
        time_attr="training_iteration", perturbation_interval=3, hyperparam_mutations={"stride": [1, 2, 4]}, synch=True
    )
    results = fit("pbt", scheduler, 2, tune.grid_search([1, 4]))
    return {
        "trials": results.num_terminated,
        "iterations": [result.metrics["training_iteration"] for result in results],
        "copied": sum(result.metrics["height"] > 9 for result in results) > 2,
    }


def older_calls():
    reporter = tune.CLIReporter(metric_columns=["height"], parameter_columns=["stride"], max_report_frequency=60)
    analysis = tune.run(
        Climber,
        config={"stride": tune.grid_search([1, 2])},
        stop={"height": 4},
        resources_per_trial=tune.PlacementGroupFactory([{"CPU": 0.5}, {"CPU": 0.5}]),
        checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=True),
        progress_reporter=reporter,
        storage_path=STORAGE,
    )
    best = analysis.get_best_trial("training_iteration", "min")
    tune.register_trainable("climber", Climber)
    spec = {"run": "climber", "config": {"stride": 3}, "stop": {"height": 6}, "num_samples": 2, "storage_path": STORAGE}
    trials = tune.run_experiments({"climbing": spec}, verbose=0)
    return {
        "best": [best.config, best.last_result["height"], best.status, bool(best.checkpoint)],
        "rows": len(analysis.results_df),
        "heights": [trial.last_result["height"] for trial in trials],
    }


if __name__ == "__main__":
    ray.init(num_cpus=2, include_dashboard=False)
    print(json.dumps({case.__name__: case() for case in (hyperband, pbt, older_calls)}))
