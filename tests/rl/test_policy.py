import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from torch import nn

from tests.rl.tasks import QUICK, bandit, trained
from tuner.errors import InputError, TunerError
from tuner.rl import Policy, RolloutWorker
from tuner.rl.nested import leaves, value_at
from tuner.rl.policy import policy_state

NESTED = Dict(speed=Box(-3, 3, (2,)), gear=Tuple([Discrete(3, start=1), MultiDiscrete([2, 4]), MultiBinary(2)]))
MIXED = Dict(
    push=Box(np.float32([10, 0, -np.inf]), np.float32([50, np.inf, np.inf])),
    tool=Tuple([Discrete(5, start=-2), MultiBinary([2, 2]), Box(0, 999, (), np.int32)]),
)


def varied_policy(observations, actions, kind="actor_critic", **config):
    """Its weights are large and random, so that its actions depend on the observation."""
    config = {key: value for key, value in bandit(observations, actions, **config).items() if key != "num_epochs"}
    sampler = RolloutWorker(0, config, kind)
    sampler.network.update_scales(sampler.sample()["obs"])
    last = (sampler.network.layers if kind == "q" else sampler.network.actor)[-1]
    nn.init.normal_(last.weight, std=0.5, generator=torch.Generator().manual_seed(0))
    return Policy(policy_state(sampler.network))


@pytest.mark.parametrize("observations", [Box(-1, 1, (3,)), Box(-1, 1, (2, 3)), Discrete(9), NESTED, NESTED["gear"]])
@pytest.mark.parametrize("count", [1, 3])
def test_a_batch_gets_the_actions_that_its_rows_would(observations, count):
    policy, batched = varied_policy(observations, MIXED), gym.vector.utils.batch_space(observations, count)
    rows = list(gym.vector.utils.iterate(batched, batch := batched.sample()))
    for actions in (policy.act(batch), policy.act(rows)):
        for path, _ in leaves(MIXED):
            singles = [value_at(policy.act(row), path) for row in rows]
            np.testing.assert_allclose(value_at(actions, path), singles, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("observation", [np.zeros(5), {"speed": 1}, None, np.full(3, np.nan)])
def test_what_is_no_observation_is_refused(observation):
    with pytest.raises(InputError, match=r"act\(\) (takes|got) an observation"):
        varied_policy(Box(-1, 1, (3,)), Discrete(2)).act(observation)


def test_each_row_has_its_own_frames_until_it_is_reset():
    policy = varied_policy(Box(-1, 1, (1,)), Box(-np.inf, np.inf, (1,)), frame_stack=2)
    [fresh] = policy.act([0.5])
    policy.reset()
    policy.act([[0.5], [-1], [-1], [-1]])
    policy.reset(np.array([False, False, True, False]))
    policy.reset(3)
    assert np.isclose(policy.act([[0.5]] * 4)[:, 0], fresh).tolist() == [True, False, True, True]


def test_a_policy_pickles_even_with_a_lambda():
    policy = trained({**QUICK, "env": "Pendulum-v1", "preprocess": lambda obs: obs[:2]}, 1).get_policy()
    assert pickle.loads(pickle.dumps(policy)).act(np.ones(3)) == policy.act(np.ones(3))


class Embedded(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.gears, self.dropout = nn.Embedding(4, 3), nn.Dropout()

    def forward(self, batch):
        return self.dropout(torch.cat([batch["speed"], self.gears(batch["gear"][0])], 1))


RUN = """
import pickle, sys, onnxruntime
feeds = pickle.load(sys.stdin.buffer)
outputs = []
for path, feed in feeds:
    model = onnxruntime.InferenceSession(path)
    outputs.append(dict(zip([each.name for each in model.get_outputs()], model.run(None, feed))))
assert not {"tuner", "torch"} & set(sys.modules)
pickle.dump(outputs, sys.stdout.buffer)
"""


def named(root, space, value):
    return {".".join(map(str, (root, *path))): value_at(value, path) for path, _ in leaves(space)}


def test_onnxruntime_alone_gives_the_actions_of_act(tmp_path):
    cases = [
        (NESTED, MIXED, {}),
        (NESTED, Box(-2, 2, (1,)), {"network": Embedded}),
        (Box(0, 255, (8, 10, 3), np.uint8), MultiDiscrete([40, 40, 3]), {"kind": "q"}),
    ]
    feeds, expected = [], []
    for number, (observations, actions, config) in enumerate(cases):
        policy, path = varied_policy(observations, actions, **config), str(tmp_path / f"{number}.onnx")
        policy.export(path)
        batched = gym.vector.utils.batch_space(observations, 50 if number != 1 else 1)
        frames = [batched.sample() for _ in range(4)]
        expected.append(named("action", actions, [policy.act(frame) for frame in frames][-1]))
        feed = named("observation", observations, frames[-1] if observations is NESTED else np.stack(frames, 1))
        feeds.append((path, {name: x if x.dtype == np.int64 else np.float32(x) for name, x in feed.items()}))
    done = subprocess.run([sys.executable, "-c", RUN], input=pickle.dumps(feeds), stdout=subprocess.PIPE, check=True)
    for theirs, ours in zip(pickle.loads(done.stdout), expected, strict=True):
        assert theirs.keys() == ours.keys()
        for name, values in ours.items():
            assert (theirs[name].dtype, theirs[name].shape) == (values.dtype, values.shape)
            np.testing.assert_allclose(theirs[name], values, rtol=1e-4, atol=1e-4)
            assert len(values) == 1 or len(np.unique(values, axis=0)) > 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0.onnx", "1.onnx", "2.onnx"]


def test_a_network_that_cannot_be_exported_says_why(tmp_path):
    class Branching(nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    policy = varied_policy(Box(-1, 1, (3,)), Discrete(2), network=lambda space: Branching())
    with pytest.raises(TunerError, match="cannot export this network.*no branch"):
        policy.export(tmp_path / "policy.onnx")
