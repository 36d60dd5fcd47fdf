"""Whether cost and memory stay flat as an experiment grows.

python -m benchmarks.scale [--only real simulated data]
"""

import argparse
import json
import multiprocessing
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import tuner
from benchmarks import large_checkpoint

SEARCH = {"metric": "loss", "mode": "min", "search_alg": "random", "seed": 0}
TRIALS, WORKERS = 100_000, 1_000
# With these each scheduler lets a trial report about ten times.
SCHEDULERS = {
    "asha": {"type": "asha", "grace_period": 5, "reduction_factor": 3, "max_t": 45},
    "median": {"type": "median", "grace_period": 9},
    "auto": "auto",
}


def in_a_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def late_over_early(times):
    """The time for the last fifth of the results over that for the first, after a twentieth of warm-up."""
    fifth, start = len(times) // 5, len(times) // 20
    return (times[-1] - times[-1 - fifth]) / (times[start + fifth] - times[start])


def real(folder):
    config = {"x": tuner.uniform(0, 1)}
    analysis = tuner.run(lambda c: c["x"], config=config, num_samples=10_000, storage_path=folder, verbose=0, **SEARCH)
    times = sorted(trial.last_result["timestamp"] for trial in analysis.trials)
    rate = len(times) / (times[-1] - times[0])
    print(f"10,000 real trials: {rate:,.0f} a second; late results cost {late_over_early(times):.2f} of early ones")


def simulate_into(folder, scheduler):
    from tuner.execution.simulated import Step
    from tuner.simulation import simulate

    clock, luck, steps = [], random.Random(0), 0

    def curve(config):
        nonlocal steps
        for step in range(1, 46):
            steps += 1
            if steps % 1000 == 0:
                clock.append(time.process_time())
            yield Step({"loss": config["x"] + 0.1 / step + 0.01 * luck.random()}, 0.5 + luck.random())

    began = time.perf_counter()
    config = {"x": tuner.uniform(0, 1), "y": tuner.loguniform(1e-4, 1)}
    simulate(curve, WORKERS, folder, config=config, scheduler=scheduler, num_samples=TRIALS, **SEARCH)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return steps, time.perf_counter() - began, late_over_early(clock), peak_mb


def seconds(*command):
    began = time.perf_counter()
    subprocess.run([sys.executable, *command], check=True, capture_output=True)
    return time.perf_counter() - began


def parse_seconds(folder):
    began = time.perf_counter()
    with open(os.path.join(folder, "journal.jsonl")) as journal:
        for line in journal:
            json.loads(line)
    return time.perf_counter() - began


def simulated(folder):
    print("| Scheduler | Results | Results/s | Late ÷ early cost | Peak MB | Parsing | `status` | `resume` |")
    print("|---|---|---|---|---|---|---|---|")
    for name, scheduler in SCHEDULERS.items():
        path = os.path.join(folder, name)
        results, took, ratio, peak_mb = in_a_new_process(simulate_into, path, scheduler)
        parsing = parse_seconds(path)
        reads = [seconds("-m", "tuner", command, path) for command in ("status", "resume")]
        cells = " | ".join(f"{read:.1f} s, {read / parsing:.1f}×" for read in reads)
        run = f"{results:,} | {results / took:,.0f} | {ratio:.2f} | {peak_mb:.0f}"
        print(f"| {name} | {run} | {parsing:.1f} s | {cells} |", flush=True)


def private_mb(config, data):
    import psutil

    data.sum()  # touches every page
    memory = psutil.Process().memory_info()
    tuner.report(loss=(memory.rss - memory.shared) / 2**20, total=memory.rss / 2**20)


def data(folder):
    import numpy as np

    shared = {"storage_path": folder, "verbose": 0, **SEARCH}
    trainable = tuner.with_parameters(private_mb, data=np.ones(500 * 2**20 // 8))
    frame = tuner.run(trainable, num_samples=6, **shared).dataframe()
    mapped, own = frame[["total", "loss"]].max()
    print(f"A 500 MB parameter: each trial maps {mapped:.0f} MB, of which {own:.0f} are its own")
    print(large_checkpoint.describe(storage_path=folder))


def main():
    parts = {"real": real, "simulated": simulated, "data": data}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](folder)


if __name__ == "__main__":
    main()
