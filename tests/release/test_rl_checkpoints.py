"""Stored policies and checkpoints act as they did, and train on."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import tuner.rl
from tests.release.rl_tasks import TASKS, actions_of
from tuner.rl import load_policy

HERE = Path(__file__).parent
ACTIONS = {
    f"{folder}/{name}": actions
    for folder in ("format_1_rl", "format_2_rl")
    for name, actions in json.loads((HERE / folder / "actions.json").read_text()).items()
}


def assert_acts_as_it_did(policy, name):
    np.testing.assert_allclose(actions_of(policy, TASKS[Path(name).name][1]), ACTIONS[name], atol=1e-5)


@pytest.mark.parametrize("name", ACTIONS)
def test_a_checkpoint_and_a_pickled_policy_act_as_they_did(name):
    assert_acts_as_it_did(load_policy(HERE / name), name)
    policy = pickle.loads((HERE / name / "policy.pkl").read_bytes())
    assert_acts_as_it_did(policy, name)
    assert_acts_as_it_did(pickle.loads(pickle.dumps(policy)), name)


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.ray] * ("apex" in n)) for n in ACTIONS])
def test_training_goes_on_from_it_and_from_the_checkpoints_that_follow(name, request):
    if "apex" in name:
        request.getfixturevalue("shared_ray")
    algorithm, config = TASKS[Path(name).name]
    checkpoint = tuner.Checkpoint(HERE / name).load()
    for _ in range(1 if "apex" in name else 2):
        learner = getattr(tuner.rl, algorithm)({**config, "lr": 1e-12})
        learner.load_checkpoint(checkpoint)
        assert_acts_as_it_did(learner.get_policy(), name)
        checkpoint = learner.save_checkpoint("")
        assert learner.step()["timesteps_total"] > checkpoint["progress"][0] > 0
        learner.cleanup()
