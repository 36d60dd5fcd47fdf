"""The trainable of `chaos.py`. It keeps a log of its own, outside the experiment, of what it was told."""

import json
import os
import time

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
