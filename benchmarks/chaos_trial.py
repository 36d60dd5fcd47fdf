"""The trainables of `chaos.py`. Each keeps a log of its own, outside the experiment, of what it was told."""

import json
import os
import time
from pathlib import Path

import tuner

STEPS = 10
CHECKPOINT_EVERY = 4
STEP_S = 0.02


def note(log, kind, trial, **facts):
    """One `write` to a file opened for appending, so that a SIGKILL leaves all of the line or none."""
    with open(log, "ab", buffering=0) as file:
        file.write(json.dumps({"kind": kind, "trial": trial, "at": time.time(), **facts}).encode() + b"\n")


def train(config):
    log, trial = config["log"], tuner.get_context().get_trial_id()
    steps = config.get("steps", STEPS)
    saved = tuner.get_checkpoint()
    start, loss = saved.load() if saved else (0, 1.0)
    note(log, "began", trial, step=start, pid=os.getpid(), steps=steps)
    for step in range(start + 1, steps + 1):
        time.sleep(STEP_S)
        loss *= 1 - config["lr"]
        token, is_saved, is_last = os.urandom(8).hex(), step % CHECKPOINT_EVERY == 0, step == steps
        try:
            metrics = {"loss": loss, "step": step, "token": token, "done": is_last}
            tuner.report(metrics, checkpoint=(step, loss) if is_saved else None)
        except Exception:
            raise
        except BaseException:  # being told to stop is an answer too
            note(log, "acknowledged", trial, step=step, token=token, saved=is_saved, stopped=True)
            raise
        note(log, "acknowledged", trial, step=step, token=token, saved=is_saved)


def objective(trial):
    rate = trial.suggest_float("lr", 0.01, 0.5)
    train({"lr": rate, "log": json.loads(Path("chaos.json").read_text())["config"]["log"]})
    return rate


class Noting:
    """For a class trainable, whose result has been acknowledged once it is asked for the next."""

    _last = None

    def step(self):
        log, trial, step = self.config["log"], self.trial_id, self.iteration + 1
        if self._last and self._last["step"] == self.iteration:
            note(log, "acknowledged", trial, **self._last, saved=self.iteration % CHECKPOINT_EVERY == 0)
        else:
            note(log, "began", trial, step=self.iteration, pid=os.getpid(), steps=STEPS)
        self._last = {"step": step, "token": os.urandom(8).hex()}
        return {**super().step(), **self._last, "done": step == STEPS}


class _Decay(tuner.Trainable):
    loss = 1.0

    def step(self):
        time.sleep(STEP_S)
        self.loss *= 1 - self.config["lr"]
        return {"loss": self.loss}

    def save_checkpoint(self, folder):
        return {"loss": self.loss}

    def load_checkpoint(self, saved):
        self.loss = saved["loss"]


class Decay(Noting, _Decay):
    pass


if __name__ == "__main__":
    train(json.loads(os.environ["TUNER_CONFIG"]))
