"""Trainables, and a driver in a process of its own: `python -m tests.storage.bucket.helpers SETTINGS`."""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import tuner
from tuner.storage.bucket import client, commits, lease, logs, transfers
from tuner.storage.bucket.threads import in_parallel

ROOT = Path(__file__).parents[3]
STEPS = 6


def shorten_timings(set_attribute=setattr):
    for module, name, seconds in [
        (commits, "INTERVAL_S", 0.05), (commits, "HOLD_S", 1.0), (commits, "_GRACE_S", 0.1), (lease, "BEAT_S", 0.2),
        (lease, "LEASE_S", 1.5), (transfers, "HEARTBEAT_S", 0.2), (client, "_BRIEF_S", 0.2), (logs, "_LEAST_S", 0.05),
    ]:  # fmt: skip
        set_attribute(module, name, seconds)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def holding(proxy, text):
    """Uploads with this in their path wait for the event."""
    released = threading.Event()
    proxy.rule = lambda request: (
        released.wait(60) and None if request.method == "PUT" and text in request.path else None
    )
    return released


def wait_for_upload(proxy, text):
    """Until it has begun."""
    wait_until(lambda: any(each.method == "PUT" and text in each.path for each in proxy.requests))


def train(config):
    """Under a driver it prints each acknowledged step, and waits for a line of input before each of `gates`."""
    saved, trial = tuner.get_checkpoint(), tuner.get_context().get_trial_id()
    start, loss = saved.load() if saved else (0, 1.0)
    for step in range(start + 1, config.get("steps", STEPS) + 1):
        if f"{trial} {step}" in os.environ.get("GATES", "").split(","):
            if os.environ.get("FORKS_AT") == f"{trial} {step}" and os.fork() == 0:  # as a data loader does
                sys.stdin.read()
                os._exit(0)
            print("waiting", flush=True)
            sys.stdin.readline()
        loss *= config["x"]
        tuner.report({"loss": loss, "pid": os.getpid()}, checkpoint=(step, loss))
        print("acknowledged", trial, step, flush=True)


SEARCH = {"config": {"x": tuner.uniform(0.1, 0.9)}, "num_samples": 3}


def assert_finished(analysis, trials=3):
    """Each step counts once, and a restart from any but the right checkpoint would bend the curve."""
    assert [trial.status for trial in analysis.trials] == ["TERMINATED"] * trials
    for trial in analysis.trials:
        losses = analysis.trial_dataframes[trial.trial_id]["loss"]
        assert [round(loss / trial.config["x"] ** step, 9) for step, loss in enumerate(losses, 1)] == [1] * STEPS
        assert trial.checkpoint.load()[0] == STEPS


def contents(bucket):
    return in_parallel(bucket.read, bucket.under(""))


def download(bucket, folder):
    for key in bucket.under(""):
        bucket.download(key, str(folder / key))
    return folder


def upload(folder, bucket):
    for path in folder.rglob("*"):
        if path.is_file():
            bucket.upload(str(path.relative_to(folder)), str(path))


class Driver:
    def __init__(self, folder, settings):
        self._errors = folder / f"driver-{os.urandom(4).hex()}.log"
        environment = {**os.environ, "GATES": settings.pop("gates", ""), **settings.pop("environment", {})}
        with self._errors.open("w") as errors:
            self.process = subprocess.Popen(
                [sys.executable, "-m", __name__, json.dumps(settings)],
                cwd=ROOT, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True,
            )  # fmt: skip

    @property
    def errors(self):
        return self._errors.read_text()

    def wait_for_gate(self):
        assert "waiting\n" in iter(self.process.stdout.readline, ""), self.errors

    def go_on(self):
        print(file=self.process.stdin, flush=True)

    def kill(self):
        self.process.kill()
        self.process.communicate()


if __name__ == "__main__":
    shorten_timings()
    commits.HOLD_S = float(os.environ.get("HOLD_S", commits.HOLD_S))
    given = {"executor": "inline", "search_alg": "random", "metric": "loss", "mode": "min", "seed": 0, "name": "exp"}
    tuner.run(f"{__file__}:train", **{**SEARCH, **given, **json.loads(sys.argv[1])})
