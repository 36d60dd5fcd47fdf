"""The user's script of `network.py`. It runs on the head, and exits with 1 if anything was lost or doubled."""

import json
import os
import sys
import time
from collections import Counter
from pathlib import Path

import tuner
from tuner.storage.bucket.client import Bucket

TRIALS, STEPS = 40, 30


def train(config):
    saved = tuner.get_checkpoint()
    start, loss = saved.load()[:2] if saved else (0, 1.0)
    for step in range(start + 1, STEPS + 1):
        time.sleep(0.1)
        loss *= 1 - config["lr"]
        print(token := os.urandom(8).hex())
        checkpoint = (step, loss, os.urandom(2**20)) if step % 5 == 0 else None
        tuner.report({"loss": loss, "step": step, "token": token}, checkpoint=checkpoint)
    Path(tuner.get_context().get_trial_dir(), "model.txt").write_text(repr(loss))


class Begun(tuner.Callback):
    def on_trial_result(self, **info):
        Path("begun").touch()


def search(address, storage):
    return tuner.run(
        train, config={"lr": tuner.uniform(0.01, 0.3)}, metric="loss", mode="min", num_samples=TRIALS,
        search_alg="random", resources_per_trial={"cpu": 0.5}, address=address, storage_path=storage, name="faults",
        callbacks=[Begun()], verbose=0, trial_output=False,
    )  # fmt: skip


def audit(analysis):
    def read(key):
        place = analysis.experiment_path
        if "://" in place:
            return (Bucket(place).read(key) or b"").decode()
        return Path(place, key).read_text() if Path(place, key).exists() else ""

    events = [json.loads(line) for line in read("journal.jsonl").splitlines()]
    tokens = Counter(event["metrics"]["token"] for event in events if event["event"] == "result")
    faults = Counter({"rows doubled": tokens.total() - len(tokens)})
    for trial in analysis.trials:
        rows, model = analysis.trial_dataframes[trial.trial_id], read(f"trials/{trial.trial_id}/model.txt")
        is_right = list(rows["step"]) == list(range(1, STEPS + 1)) and (
            max(abs(rows["loss"] - (1 - trial.config["lr"]) ** rows["step"])) < 1e-9
        )
        printed = Counter(read(f"trials/{trial.trial_id}/output.log").split())
        faults["trials failed"] += trial.status != "TERMINATED" or trial.num_failures > 0
        faults["trials with wrong rows"] += not is_right
        faults["lines of output lost or doubled"] += sum(printed[token] != 1 for token in rows["token"])
        faults["models or checkpoints lost"] += not model or trial.checkpoint.load()[0] != STEPS
    restarts = Counter(f"restarts: {event['why']}" for event in events if event["event"] == "rewound")
    for name, count in {"trials": len(analysis.trials), "results": len(tokens), **restarts, **faults}.items():
        print(f"{count:6} {name}")
    return int(faults.total() > 0)


if __name__ == "__main__":
    address, storage, part = sys.argv[1:]
    if part == "checkpoint":
        import large_checkpoint

        print(large_checkpoint.describe(address=address, storage_path=storage))
    else:
        sys.exit(audit(search(address, storage)))
