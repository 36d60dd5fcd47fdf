import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st

from tests.rl.tasks import bandit, trained, worker
from tuner.errors import InputError
from tuner.rl import A3C, PPO, RolloutWorker
from tuner.rl.actions import Actions
from tuner.rl.nested import leaves, value_at

LARGEST = float(np.finfo(np.float32).max)
SHAPES = st.sampled_from([(), (1,), (3,), (2, 2)])
BOUNDS = [(-1, 1), (10, 50), (0.1, 0.1), (0, np.inf), (-np.inf, -3), (-np.inf, np.inf), (-LARGEST, LARGEST), (0, 1e-5)]


@st.composite
def boxes(draw, bounds=BOUNDS):
    shape, dtype = draw(SHAPES), draw(st.sampled_from([np.float32, np.float64]))
    pairs = np.array([draw(st.sampled_from(bounds)) for _ in range(int(np.prod(shape)))], dtype)
    return Box(pairs[:, 0].reshape(shape), pairs[:, 1].reshape(shape), shape, dtype)


def nestings(leaf):
    def inside(children):
        lists = st.lists(children, min_size=1, max_size=3)
        return lists.map(Tuple) | lists.map(lambda spaces: Dict(list(zip("zab", spaces, strict=False))))

    return st.recursive(leaf, inside, max_leaves=5)


DISCRETE = st.one_of(
    st.builds(Discrete, st.integers(1, 5), start=st.integers(-2, 2)),
    st.sampled_from([3, [2, 3]]).map(MultiBinary),
    st.sampled_from([[2, 40], [[2, 3], [4, 1]]]).map(lambda n: MultiDiscrete(n, start=np.full(np.shape(n), -1))),
    st.builds(Box, st.just(0), st.integers(1, 9), SHAPES, st.sampled_from([np.int64, np.uint8])),
)
WIDE = st.sampled_from([Box(-5, 1000, (2,), np.int32), Box(0, np.inf, (1,), np.int64)])
OBSERVATIONS = nestings(DISCRETE | boxes(BOUNDS[:6]) | st.just(Box(0, 255, (8, 9, 3), np.uint8)))
ACTIONS = nestings(DISCRETE | boxes() | WIDE)


@given(OBSERVATIONS, ACTIONS, st.sampled_from([PPO, A3C]), st.sampled_from([1, 1e30]))
def test_every_action_that_is_sent_is_in_its_space(observations, actions, algorithm, gain):
    config = bandit(observations, actions, evaluation_interval=1, evaluation_duration=2, rollout_length=3)
    if algorithm is A3C:
        del config["num_epochs"]
        config["grads_per_step"] = 2
    learner = trained(config, 1, algorithm)
    assert learner.results[0]["episodes_total"] >= 12
    with torch.no_grad():
        learner.network.actor[-1].bias.copy_(gain * torch.randn(learner.network.actor[-1].bias.shape))
    policy, rows = learner.get_policy(), [observations.sample() for _ in range(3)]
    assert policy.act(rows[0]) in actions and policy.act(rows[0], explore=True) in actions
    assert policy.act(rows, explore=True) in gym.vector.utils.batch_space(actions, 3)


@given(OBSERVATIONS, nestings(DISCRETE))
def test_a_q_worker_sends_members_too(observations, actions):
    config = {key: value for key, value in bandit(observations, actions).items() if key != "num_epochs"}
    batch = RolloutWorker(0, config, "q", [0.5]).sample()
    assert len(batch["action"]) == 32 and np.isfinite(batch["priority"]).all()


@given(OBSERVATIONS, st.integers(1, 3))
def test_the_users_network_gets_the_observations_themselves(space, frames):
    observations = worker(env=lambda: bandit(space, Discrete(2))["env"](space, Discrete(2)), frame_stack=frames)
    observations, samples = observations.network.observations, [space.sample() for _ in range(frames)]
    encode = observations.new_encoder()
    row = torch.as_tensor([encode(each) for each in samples][-1]).float()[None]
    batch = observations.unflatten(row)
    for (path, _), (_, leaf) in zip(leaves(space), leaves(observations.space), strict=True):
        expected = np.float32([value_at(each, path) for each in samples]).reshape(1, *leaf.shape)
        np.testing.assert_array_equal(value_at(batch, path), expected)
    assert observations.flatten([value_at(batch, path) for path, _ in leaves(space)]).equal(row)


@pytest.mark.parametrize("max_joint", [1, 6, 1024])
def test_the_heads_reach_every_combination_once(max_joint):
    actions = Actions(Tuple([MultiDiscrete([2, 3]), Discrete(4, start=5)]), max_joint)
    decoded = actions.decode(np.array(list(np.ndindex(*actions.head_sizes))))
    assert sorted((*pair, last - 5) for pair, last in decoded) == list(np.ndindex(2, 3, 4))


def test_each_dimension_is_scaled_by_its_own_bounds():
    low, high = [10, 0, -LARGEST, -np.inf, 0], [50, np.inf, LARGEST, -1000, 1e30]
    decode = Actions(Box(np.float32(low), np.float32(high))).decode
    assert decode(np.zeros((1, 5)))[0].tolist() == [30, 1, 0, -2000, 1]
    assert decode(np.full((1, 5), 0.5))[0] == pytest.approx([40, 1.521, 0.521, -1478.9, 1.521], rel=1e-3)


def test_ppo_learns_beside_an_open_bound():
    actions = Box(np.float32([10, 0]), np.float32([50, np.inf]))
    config = bandit(Box(0, 1), actions, lambda _, action: -abs(action - 40).sum(), rollout_length=64, num_epochs=10)
    policy = trained({**config, "lr": 0.01}, 40).get_policy()
    assert policy.act(np.float32([0.5])) == pytest.approx([40, 40], rel=0.2)


def compound_pay(observation, action):
    hand = action["hand"]
    return float(hand[0] == observation) + float(hand[1][1]) - abs(action["move"][0] - 2 * observation)


def test_ppo_learns_a_nested_action():
    actions = Dict(move=Box(-4, 4, (1,)), hand=Tuple([Discrete(3), MultiBinary(2)]))
    config = bandit(Discrete(2), actions, compound_pay, rollout_length=32, num_epochs=10, lr=0.01)
    action = trained(config, 20).get_policy().act([0, 1])
    assert action["hand"][0].tolist() == [0, 1] and action["hand"][1][:, 1].all()
    assert action["move"][:, 0] == pytest.approx([0, 2], abs=0.5)


@pytest.mark.parametrize("algorithm", [PPO, A3C])
@pytest.mark.parametrize(("size", "reward"), [(1, 1), (1e-5, 1), (1e-20, 1e-9), (1e20, 1e9)])
def test_the_size_of_observations_and_rewards_does_not_matter(algorithm, size, reward):
    config = bandit(Box(0, size), Discrete(2), lambda x, action: reward * (action == (x[0] > size / 2)), lr=0.03)
    own = {"grads_per_step": 10} if algorithm is A3C else {"num_epochs": 10}
    del config["num_epochs"]
    policy = trained({**config, **own}, 6, algorithm).get_policy()
    assert policy.act(size * np.float32([[0.1], [0.3], [0.7], [0.9]])).tolist() == [0, 0, 1, 1]


class Mission(gym.Space):
    """As MiniGrid's: it does not say whether it can be flattened."""

    def sample(self):
        return "get to the goal"


def test_a_space_of_the_users_own_needs_a_preprocess():
    config = bandit(Dict(image=Box(0, 9, (7, 7, 3), np.uint8), mission=Mission()), Discrete(2))
    with pytest.raises(InputError, match="config.env: its observations at mission, .* Give preprocess"):
        PPO(config)
    policy = trained({**config, "preprocess": lambda obs: {"view": obs["image"], "size": len(obs["mission"])}}, 1)
    sample = config["env_config"]["observations"].sample()
    assert policy.get_policy().act(sample) in (0, 1) and policy.get_policy().act([sample] * 3).shape == (3,)
