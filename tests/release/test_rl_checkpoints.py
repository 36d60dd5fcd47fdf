"""Policies and checkpoints of format 1 act as they did, and train on."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import tuner.rl
from tests.release.rl_tasks import TASKS, observations
from tuner.rl import load_policy

FOLDER = Path(__file__).parent / "format_1_rl"
ACTIONS = json.loads((FOLDER / "actions.json").read_text())


def assert_acts_as_it_did(policy, name):
    actions = [policy.act(each) for each in observations(TASKS[name][1])]
    np.testing.assert_allclose(actions, ACTIONS[name], atol=1e-5)


@pytest.mark.parametrize("name", TASKS)
def test_a_checkpoint_and_a_pickled_policy_act_as_they_did(name):
    assert_acts_as_it_did(load_policy(FOLDER / name), name)
    policy = pickle.loads((FOLDER / name / "policy.pkl").read_bytes())
    assert_acts_as_it_did(policy, name)
    assert_acts_as_it_did(pickle.loads(pickle.dumps(policy)), name)


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.ray] * ("apex" in n)) for n in TASKS])
def test_training_goes_on_from_it_and_from_the_checkpoints_that_follow(name, request):
    if "apex" in name:
        request.getfixturevalue("shared_ray")
    algorithm, config = TASKS[name]
    checkpoint = tuner.Checkpoint(FOLDER / name).load()
    for _ in range(1 if "apex" in name else 2):
        learner = getattr(tuner.rl, algorithm)({**config, "lr": 1e-12})
        learner.load_checkpoint(checkpoint)
        assert_acts_as_it_did(learner.get_policy(), name)
        checkpoint = learner.save_checkpoint("")
        assert learner.step()["timesteps_total"] > checkpoint["progress"][0] > 0
        learner.cleanup()
