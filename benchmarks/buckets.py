"""What a bucket costs: results a second beside a local folder's, and the requests of `tuner status`.

python -m benchmarks.buckets [--delay-ms 50] [--repeats 3] [--seconds 20] [--trials 10000] [--only speed|status]

MinIO and the proxy that adds the delay run on this machine, and take their share of its processors.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import tuner
from benchmarks import bucket_server

CASES = {
    "no checkpoints, no work in a step": {"step_s": 0.0, "steps": 1000, "every": 0},
    "no checkpoints, trials of one step": {"step_s": 0.0, "steps": 1, "every": 0},
    "a checkpoint with each step of 100 ms": {"step_s": 0.1, "steps": 20, "every": 1},
    "a checkpoint with every 10th step of 10 ms": {"step_s": 0.01, "steps": 200, "every": 10},
    "a checkpoint with each step, no work in it": {"step_s": 0.0, "steps": 100, "every": 1},
}


def train(config: dict[str, Any]) -> None:
    for step in range(1, config["steps"] + 1):
        if config["step_s"]:
            time.sleep(config["step_s"])
        is_saved = config["every"] and step % config["every"] == 0
        tuner.report({"loss": config["x"] / step}, checkpoint=os.urandom(100_000) if is_saved else None)


def results_a_second(storage: str, case: dict[str, Any], seconds: float) -> float:
    """From the first result until `run()` has returned, so with the last uploads. Ray is up already."""
    config = {**case, "x": tuner.uniform(0, 1)}
    settings = {"search_alg": "random", "num_samples": -1, "time_budget_s": seconds, "verbose": 0}
    analysis = tuner.run(train, config=config, metric="loss", mode="min", storage_path=storage, **settings)
    ended, times = time.time(), analysis.history()["timestamp"]
    return len(times) / (ended - times.min())


def speed(root: Path, repeats: int, seconds: float) -> None:
    import ray

    ray.init(include_dashboard=False, logging_level="ERROR")
    tuner.run(train, config={"step_s": 0, "steps": 1, "every": 0, "x": 1}, storage_path=root, verbose=0)  # warms up
    print("| Results a second | Folder | Bucket | Ratio |\n|---|---|---|---|")
    for name, case in CASES.items():
        places = (str(root / "folders"), f"s3://{bucket_server.BUCKET}/speed")
        rates = [[results_a_second(place, case, seconds) for place in places] for _ in range(repeats)]
        folder, bucket = map(statistics.median, zip(*rates, strict=True))
        print(f"| {name} | {folder:,.0f} | {bucket:,.0f} | {bucket / folder:.2f} |", flush=True)


def status(uri: str, trials: int) -> None:
    """Runs `tuner status` as if on another machine, while the writer is at work and after it has ended."""
    with tuner.Study({"x": tuner.uniform(0, 1)}, metric="loss", mode="min", search_alg="random", path=uri) as study:
        for _ in range(trials):
            trial = study.ask()
            for step in range(1, 11):
                study.report(trial, {"loss": trial.config["x"] / step})
            study.tell(trial)
        study._core.store._committer.commit()
        print(f"`tuner status` on {trials:,} trials of 10 results: {requests_of_status(uri, trials)} while it runs")
    print(f"and {requests_of_status(uri, trials)} afterwards")


def requests_of_status(uri: str, trials: int) -> str:
    with bucket_server.Proxy(int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])) as counter:
        elsewhere = {**os.environ, **bucket_server.environment(counter.port), "TUNER_SPOOL_DIR": "/nonexistent"}
        shown = subprocess.check_output([sys.executable, "-m", "tuner", "status", uri, "--json"], env=elsewhere)
    assert json.loads(shown)["num_trials"] == trials, "status has not seen all trials"
    return f"{len(counter.requests)} requests"


def serve(port: int, delay_s: float) -> None:
    """In a process of its own, so that it does not share the driver's interpreter lock."""
    with bucket_server.Proxy(port) as proxy:
        proxy.rule = lambda request: time.sleep(delay_s)
        print(proxy.port, flush=True)
        sys.stdin.read()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--delay-ms", type=float, default=50)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--only", choices=["speed", "status"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, bucket_server.minio(Path(folder)) as port:
        command = [
            sys.executable,
            "-c",
            f"from benchmarks.buckets import serve; serve({port}, {options.delay_ms / 1000})",
        ]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as proxy:
            os.environ.update(
                bucket_server.environment(int(proxy.stdout.readline())), TUNER_SPOOL_DIR=f"{folder}/spool"
            )
            if options.only != "speed":
                status(f"s3://{bucket_server.BUCKET}/status", options.trials)
            if options.only != "status":
                speed(Path(folder), options.repeats, options.seconds)


if __name__ == "__main__":
    main()
