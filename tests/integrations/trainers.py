"""What the tests of the Lightning and Transformers callbacks share. It imports neither."""

import gc
import multiprocessing
import os
import signal
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import tuner

GOAL = {"metric": "loss", "mode": "min"}


@contextmanager
def program(name):
    """Its module. With models this small, threads and the libraries' calls of `gc.collect` would take most time."""
    module = import_module(f"tests.integrations.{name}")
    threads = module.torch.get_num_threads()
    module.torch.set_num_threads(1)
    gc.freeze()
    try:
        yield module
    finally:
        module.torch.set_num_threads(threads)


def fit_on_ranks(config):
    """Only the ranks import Lightning."""
    lit = import_module("tests.integrations.lightning_model")
    trainer = lit.fit(config, strategy="ddp", devices=1, num_nodes=tuner.get_context().get_world_size())
    tuner.report(best_loss=lit.loss_of(trainer.checkpoint_callback.best_model_path))


def first_time(folder, name):
    """True once for each name, in whichever process."""
    mark = Path(folder, f"mark-{name}")
    return not mark.exists() and not mark.touch()


def crash_once(folder, name="crash"):
    if first_time(folder, name):
        raise RuntimeError("a crash")


def kill_once(folder):
    if first_time(folder, "kill"):
        os.kill(os.getpid(), signal.SIGKILL)


def run_until_killed(run):
    """In a fork, which need not import the library again."""
    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


def column(analysis, name, trial=0):
    return analysis.trial_dataframes[analysis.trials[trial].trial_id][name].dropna().tolist()


def distinct_files(folder, pattern):
    """Those that take up space: a file with two names counts once."""
    return len({path.stat().st_ino for path in Path(folder).rglob(pattern) if path.is_file()})


def pbt(**new):
    """Every copy gets these values."""
    return tuner.schedulers.PopulationBasedTraining(
        perturbation_interval=2, synch=True, quantile_fraction=0.5, custom_explore_fn=lambda config: {**config, **new}
    )
