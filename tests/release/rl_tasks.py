"""The environments of the checkpoints in `tests/release/format_*_rl`, which are never made again."""

import gymnasium as gym
import numpy as np


class Picture(gym.Env):
    """Pays for naming the brighter half of an image."""

    observation_space, action_space = gym.spaces.Box(0, 255, (8, 8, 1), np.uint8), gym.spaces.Discrete(2, start=1)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        self.image = self.np_random.integers(100, size=(8, 8, 1), dtype=np.uint8)
        self.image[4 * self.side : 4 * self.side + 4] += 150
        return self.image, {}

    def step(self, action):
        return self.image, float(action == 1 + self.side), True, False, {}


class HalfOpen(gym.Env):
    observation_space = gym.spaces.Dict({"goal": gym.spaces.Box(0, 2, (2,)), "mode": gym.spaces.Discrete(3)})
    action_space = gym.spaces.Box(np.float32([-1, 0]), np.float32([3, np.inf]))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state = {"goal": self.np_random.uniform(0, 2, 2).astype(np.float32), "mode": 1}
        return self.state, {}

    def step(self, action):
        return self.state, -float(abs(action - self.state["goal"]).sum()), True, False, {}


class Nested(HalfOpen):
    action_space = gym.spaces.Dict(
        move=HalfOpen.action_space, hand=gym.spaces.Tuple([gym.spaces.MultiDiscrete([2, 3]), gym.spaces.MultiBinary(2)])
    )

    def step(self, action):
        return super().step(action["move"] + action["hand"][1])


SMALL = {"hidden": [4], "seed": 0, "rollout_length": 16, "num_envs_per_worker": 4}
PPO = {**SMALL, "num_workers": 0, "lr": 0.02}
APEX = {**SMALL, "num_workers": 1, "learning_starts": 64, "timesteps_per_iteration": 500, "lr": 0.01}
TASKS = {
    "image": ("PPO", {**PPO, "env": Picture}),
    "preprocessed_image": ("PPO", {**PPO, "env": Picture, "preprocess": np.squeeze}),
    "half_open": ("PPO", {**PPO, "env": HalfOpen}),
    "pendulum": ("PPO", {**PPO, "env": "Pendulum-v1"}),
    "image_apex": ("ApexDQN", {**APEX, "env": Picture}),
    "nested": ("PPO", {**PPO, "env": Nested, "frame_stack": 2}),
    "replay_apex": ("ApexDQN", {**APEX, "env": "CartPole-v1", "buffer_size": 256, "save_replay": True}),
}


def actions_of(policy, config):
    """On twelve observations in a row. A nested action is flattened."""
    env = gym.make(config["env"]) if isinstance(config["env"], str) else config["env"]()
    policy.reset()
    actions = [policy.act(env.reset(seed=seed)[0]) for seed in range(12)]
    is_nested = isinstance(env.action_space, gym.spaces.Dict)
    return [gym.spaces.flatten(env.action_space, each) for each in actions] if is_nested else actions
