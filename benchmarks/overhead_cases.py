"""One case of the overhead benchmark, under one library, in a process of its own. It prints the outcome.

python -m benchmarks.overhead_cases tuner trials
"""

import importlib
import os
import sys
import tempfile
import time
from contextlib import contextmanager


def experiments(tune, schedulers):
    """The same script serves tuner and Ray Tune. Each entry has the trainable and the settings."""

    def curve(config):
        for step in range(config["steps"]):
            tune.report({"loss": config["x"] + 1 / (step + 1)})

    class Member(tune.Trainable):
        def setup(self, config):
            self.loss = 1.0

        def step(self):
            self.loss *= 1 - self.config["x"] / 100
            return {"loss": self.loss}

        def save_checkpoint(self, checkpoint_dir):
            return {"loss": self.loss}

        def load_checkpoint(self, checkpoint):
            self.loss = checkpoint["loss"]

        def reset_config(self, config):
            self.config, self.loss = config, 1.0
            return True

    x, timed = tune.uniform(0, 1), {"time_attr": "training_iteration"}
    median = schedulers.MedianStoppingRule(grace_period=1, min_samples_required=3, **timed)
    pbt = schedulers.PopulationBasedTraining(perturbation_interval=2, hyperparam_mutations={"x": x}, **timed)
    return {
        "one": (curve, {"config": {"x": x, "steps": 1}}),
        "trials": (curve, {"config": {"x": x, "steps": 1}, "num_samples": 1000}),
        "shared": (curve, {"config": {"x": x, "steps": 1}, "num_samples": 1000}),
        "results": (curve, {"config": {"x": x, "steps": 2000}, "num_samples": 4}),
        "median": (curve, {"config": {"x": x, "steps": 20}, "num_samples": 300, "scheduler": median}),
        "asha": (
            curve,
            {"config": {"x": x, "steps": 20}, "num_samples": 300, "scheduler": schedulers.ASHAScheduler(max_t=20)},
        ),
        "pbt": (Member, {"config": {"x": x}, "num_samples": 8, "scheduler": pbt, "stop": {"training_iteration": 60}}),
    }


def results_per_second(library, case, folder):
    tune, schedulers = importlib.import_module(library), importlib.import_module(f"{library}.schedulers")
    searcher = importlib.import_module(f"{library}.search").BasicVariantGenerator()
    trainable, settings = experiments(tune, schedulers)[case]
    reuse = "auto" if library == "tuner" and case != "shared" else True  # by default each trial of ours is forked
    began = time.perf_counter()
    analysis = tune.run(
        trainable, metric="loss", mode="min", search_alg=searcher, reuse_actors=reuse, verbose=0, storage_path=folder,
        **settings,
    )  # fmt: skip
    seconds = time.perf_counter() - began
    return sum(trial.last_result["training_iteration"] for trial in analysis.trials) / seconds


def bare_calls_per_second():
    """Two warm actors, and one blocking call for each result."""
    import ray

    @ray.remote(num_cpus=1, enable_task_events=False)
    class Stepper:
        def step(self):
            return {"loss": 0.5}

    actors = [Stepper.remote() for _ in range(2)]
    ray.get([actor.step.remote() for actor in actors])
    began, running = time.perf_counter(), {actor.step.remote(): actor for actor in actors}
    for _ in range(8000):
        [done], _ = ray.wait(list(running))
        ray.get(done)
        actor = running.pop(done)
        running[actor.step.remote()] = actor
    return 8000 / (time.perf_counter() - began)


def study_rate(library, case, folder):
    """Trials a second with one result each, or results a second with 100 each."""
    trials, steps = (2000, 0) if case == "study-trials" else (50, 100)
    if library == "tuner":
        import tuner

        space = {"x": tuner.uniform(0, 1), "y": tuner.loguniform(1e-4, 1)}
        study = tuner.Study(space, metric="loss", mode="min", search_alg="random", path=os.path.join(folder, "s"))
    else:
        import optuna
        from optuna.storages import journal

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        storage = journal.JournalStorage(journal.JournalFileBackend(os.path.join(folder, "s")))
        study = optuna.create_study(storage=storage, sampler=optuna.samplers.RandomSampler())
    began = time.perf_counter()
    for _ in range(trials):
        trial = study.ask()
        if library == "tuner":
            loss = sum(trial.config.values())
        else:
            loss = trial.suggest_float("x", 0, 1) + trial.suggest_float("y", 1e-4, 1, log=True)
        for step in range(steps):
            study.report(trial, {"loss": loss}) if library == "tuner" else trial.report(loss, step)
        study.tell(trial, loss)
    return trials * max(steps, 1) / (time.perf_counter() - began)


@contextmanager
def on_other_nodes():
    """A head with no CPUs, and two more nodes with one each."""
    import ray
    from ray.cluster_utils import Cluster

    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
    try:
        for _ in range(2):
            cluster.add_node(num_cpus=1)
        with ray.init(cluster.address, log_to_driver=False):
            yield
    finally:
        cluster.shutdown()


def measure_remote(library, case, folder):
    os.environ["TUNER_SHARED_FILESYSTEM"] = "0"
    with on_other_nodes():
        if case == "checkpoint":
            from benchmarks import large_checkpoint

            return large_checkpoint.describe(storage_path=folder)
        results_per_second(library, "one", folder)
        return results_per_second(library, case, folder)


def measure(library, case, folder):
    if case.startswith("study"):
        return study_rate(library, case, folder)
    if case.startswith("remote-"):
        return measure_remote(library, case.removeprefix("remote-"), folder)
    if case == "cold":
        return results_per_second(library, "one", folder)
    import ray

    ray.init(num_cpus=2, include_dashboard=False, log_to_driver=False)
    if library == "bare":
        return bare_calls_per_second()
    results_per_second(library, "one", folder)  # so that imports are not timed
    return results_per_second(library, case, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(f"\noutcome={measure(*sys.argv[1:], scratch)}")
