"""The trainable of the stored experiments, and the settings that made them. The folders are never made again."""

import math
import os
import signal

import tuner

STEPS = 6
RATE = {"rate": tuner.loguniform(0.05, 0.5)}
ODD = {"shape": (3, 3), "limit": math.inf, "names": {1: "one"}, "words": list(range(1001))}
ASHA = {"type": "asha", "max_t": STEPS, "grace_period": 2, "reduction_factor": 2}
LOSS = {"metric": "loss", "mode": "min"}
EXPERIMENTS = {
    "finished": {
        "config": {**RATE, **ODD, "model": tuner.choice([{"kind": "a"}, {"kind": "b", "depth": tuner.randint(1, 4)}])},
        "points_to_evaluate": [{"rate": 0.5}, {"rate": 0.05}],
        "scheduler": ASHA,
        "num_samples": 7,
        "max_failures": 1,
        **LOSS,
    },
    "interrupted": {"config": {**RATE, "size": tuner.grid_search([1, 2])}, "num_samples": 2, **LOSS},
    "pbt": {"config": RATE, "scheduler": {"type": "pbt", "perturbation_interval": 2}, "num_samples": 3, **LOSS},
    "objectives": {"config": RATE, "metric": ["loss", "cost"], "mode": "min", "num_samples": 6},
}


def train(config):
    context, saved = tuner.get_context(), tuner.get_checkpoint()
    start, loss = saved.load() if saved else (0, 1.0)
    for step in range(start + 1, STEPS + 1):
        if os.environ.get("KILL_AT") == f"{context.get_trial_id()}:{step}":
            os.kill(os.getpid(), signal.SIGKILL)
        if config["rate"] == 0.05:
            raise ValueError("too slow")
        loss *= 1 - config["rate"]
        metrics = {"loss": loss, "cost": abs(config["rate"] - 0.1), "extra": {"gap": math.nan}}
        tuner.report(metrics, checkpoint=(step, loss) if step % 2 == 0 else None)
