import gymnasium as gym
import numpy as np
import pytest
import torch

from tests.rl.tasks import worker
from tuner.rl import returns

REWARDS = np.array([1.0, 2, 4, 8, 16, 32])
TERMINATED, TRUNCATED = (np.arange(6) == step for step in (1, 3))


def test_n_step_returns_end_with_the_episode_and_bootstrap_only_after_a_truncation():
    sums, last, discounts = returns.n_step_returns(REWARDS, TERMINATED, TRUNCATED, gamma=0.5, n=3)
    assert sums.tolist() == [1 + 1, 2, 4 + 4, 8, 16 + 16, 32]
    assert last.tolist() == [1, 1, 3, 3, 5, 5]
    assert discounts.tolist() == [0, 0, 0.25, 0.5, 0.25, 0.5]
    never = np.zeros(6, bool)
    sums, last, discounts = returns.n_step_returns(REWARDS, never, never, gamma=0.5, n=3)
    assert (sums[0], last[0], discounts[0]) == (1 + 1 + 1, 2, 0.125)


def test_gae_by_hand():
    values, next_values = np.full(6, 10.0), np.array([10.0, 99, 10, 20, 10, 40])
    deltas = [1 + 5 - 10, 2 - 10, 4 + 5 - 10, 8 + 10 - 10, 16 + 5 - 10, 32 + 20 - 10]
    expected = [
        deltas[0] + 0.4 * deltas[1],
        deltas[1],
        deltas[2] + 0.4 * deltas[3],
        deltas[3],
        deltas[4] + 0.4 * deltas[5],
        deltas[5],
    ]
    assert returns.advantages(REWARDS, values, next_values, TERMINATED, TRUNCATED, 0.5, 0.8) == pytest.approx(expected)


def test_episodes_carry_on_across_calls_and_keep_their_last_observation():
    sampler = worker()
    first, second = sampler.rollout(3), sampler.rollout(3)
    assert [*first.obs[:, 0, 0], *second.obs[:, 0, 0]] == [0, 1, 2, 3, 4, 0]
    assert second.next_obs[:, 1, 0].tolist() == [4, 5, 1]
    assert second.truncated[:, 0].tolist() == [False, True, False] and not second.terminated.any()
    stats = sampler.take_stats()
    assert (stats["episode_rewards"], stats["episode_lengths"]) == ([5, 5], [5, 5]) and stats["frames_per_second"] > 0
    assert sampler.take_stats()["episode_rewards"] == []


def test_frame_skip_sums_rewards_and_preprocessing_shapes_observations():
    rollout = worker(frame_skip=2, preprocess=lambda obs: [obs["time"][0], -1]).rollout(3)
    assert rollout.reward[:, 0].tolist() == [2, 2, 1] and rollout.next_obs[:, 0].tolist() == [[2, -1], [4, -1], [5, -1]]


def test_continuous_actions_stay_within_their_bounds():
    batch = worker(env_config={"actions": gym.spaces.Box(3, 3.5, (2, 2))}, rollout_length=50).sample()
    assert batch["action"].shape == (100, 4) and np.abs(batch["action"]).max() > 1


def test_a_q_worker_explores_at_its_own_rate_and_computes_priorities():
    sampler = worker("q", [0, 0.5], rollout_length=1000, gamma=0.5, n_step=2)
    batch = sampler.sample()
    assert (batch["action"] != sampler.network.act(batch["obs"], None)).mean() == pytest.approx(0.5 * 3 / 4, abs=0.04)
    assert (batch["reward"][:10:2].tolist(), batch["discount"][:10:2].tolist()) == ([1.5] * 4 + [1], [0.25] * 4 + [0.5])
    with torch.no_grad():
        values, next_values = (sampler.network(batch[name]).numpy() for name in ("obs", "next_obs"))
    errors = values[np.arange(2000), batch["action"]] - batch["reward"] - batch["discount"] * next_values.max(1)
    assert batch["priority"] == pytest.approx(np.abs(errors), abs=1e-5)
