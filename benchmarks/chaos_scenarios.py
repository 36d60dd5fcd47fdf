"""The experiments that `chaos.py` kills, and how to tell that each of their trials ended right."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

TRAINABLE = Path(__file__).resolve().with_name("chaos_trial.py")
WITH_TORCH = TRAINABLE.with_name("chaos_torch.py")
TARGETS = {"actor": 4, "driver": 3, "everything": 2, "starting driver": 1}  # and their weights
EXTENDED, EXTENDED_STEPS = 4, 40
ROLLOUT = {"num_envs_per_worker": 4, "rollout_length": 16}
# Commands of tuner. The experiment that is checked is `exp`.
RUN = "run chaos.json"
CHANGE = f"{RUN} --allow-changes --set 'config.lr={{uniform: [0.01, 0.7]}}' --num-samples 24"
EXTEND = f"extend exp --top {EXTENDED} --set config.steps={EXTENDED_STEPS}"
SEARCH_FIRST = f"{RUN} --name first --set config.log=/dev/null"
RERUN = "rerun first --top 6 --seeds 5 --set name=exp --set resume=auto --set config.log=LOG"

Notes = list[dict[str, Any]]


class Scenario(NamedTuple):
    settings: dict[str, Any]
    trials: int  # in each experiment
    targets: dict[str, int]
    is_right: Callable[[Notes, list[Any]], bool]  # given one trial's rows of the history, and its ancestry
    stages: tuple[str, ...] = (RUN,)  # each is run again after a kill, until it has ended


def _follows_its_curve(rows: Notes, ancestry: list[Any]) -> bool:
    """A restart from any but the right checkpoint would bend it."""
    return all(abs(row["loss"] - (1 - row["config/lr"]) ** row["training_iteration"]) < 1e-9 for row in rows)


def _matches_its_lineage(rows: Notes, ancestry: list[Any]) -> bool:
    """The last loss is the product of every step that the weights took, whichever trial took it."""
    expected = math.prod((1 - stint.config["lr"]) ** (stint.end - stint.start) for stint in ancestry)
    return len(rows) == ancestry[-1].end and math.isclose(rows[-1]["loss"], expected, rel_tol=1e-9)


def _counts_its_steps(rows: Notes, ancestry: list[Any]) -> bool:
    """The learner's own count comes from its checkpoint."""
    return all(row["timesteps_total"] == math.prod(ROLLOUT.values()) * row["training_iteration"] for row in rows)


SCENARIOS = {
    "asha": Scenario(
        {"scheduler": {"type": "asha", "grace_period": 3, "reduction_factor": 2}, "keep_checkpoints_num": 1},
        80,
        TARGETS,
        _follows_its_curve,
    ),
    # In step, so that a donor is as far on as its recipient and the trials' log can go by step numbers.
    "pbt": Scenario(
        {"scheduler": {"type": "pbt", "perturbation_interval": 4, "synch": True}, "keep_checkpoints_num": 1},
        24,
        {**TARGETS, "exploiting driver": 6},
        _matches_its_lineage,
    ),
    "second-day": Scenario(
        {"keep_checkpoints_num": 1},
        12,
        {**TARGETS, "steered driver": 6, "changing driver": 3, "extending driver": 3},
        _follows_its_curve,
        (RUN, CHANGE, EXTEND),
    ),
    "rerun": Scenario({}, 6, TARGETS, _follows_its_curve, (SEARCH_FIRST, RERUN)),
    "class": Scenario(
        {
            "trainable": f"{TRAINABLE}:Decay",
            "search_alg": "auto",
            "scheduler": {"type": "asha", "max_t": 10, "grace_period": 2, "reduction_factor": 2, "promote": True},
            "checkpoint_freq": 4,
        },
        80,
        TARGETS,
        _follows_its_curve,
    ),
    "command": Scenario(
        {"trainable": None, "command": [sys.executable, str(TRAINABLE)], "search_alg": "auto", "scheduler": "auto"},
        60,
        TARGETS,
        _follows_its_curve,
    ),
    "optuna": Scenario(
        {"trainable": None, "optuna_objective": f"{TRAINABLE}:objective", "config": {}, "search_alg": "tpe"},
        40,
        TARGETS,
        _follows_its_curve,
    ),
    "ranks": Scenario(
        {
            "trainable": f"{WITH_TORCH}:on_two_ranks",
            "resources_per_trial": None,
            "max_concurrent_trials": 1,
            "reuse_actors": True,
        },
        30,
        TARGETS,
        _follows_its_curve,
    ),
    "rl": Scenario(
        {
            "trainable": f"{WITH_TORCH}:Learner",
            "config": {
                "env": "CartPole-v1",
                "lr": {"loguniform": [1e-4, 1e-2]},
                "num_workers": 0,
                **ROLLOUT,
                "evaluation_interval": 4,
                "evaluation_duration": 2,
            },
            "metric": "evaluation_reward_mean",
            "mode": "max",
            "max_concurrent_trials": 1,
        },
        30,
        TARGETS,
        _counts_its_steps,
    ),
}
