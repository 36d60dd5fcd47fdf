import gymnasium as gym
import numpy as np

from tuner.rl import PPO, RolloutWorker

QUICK = {"num_workers": 0, "num_envs_per_worker": 4, "rollout_length": 8, "num_epochs": 1, "hidden": [8], "seed": 0}


class Counter(gym.Env):
    """Shows the time, pays 1 a frame, and is cut off after `length` frames."""

    observation_space = gym.spaces.Dict({"time": gym.spaces.Box(0, 99, (1,))})

    def __init__(self, length=5, actions=None):
        self.length, self.action_space = length, actions or gym.spaces.Discrete(4, start=1)

    def reset(self, seed=None, options=None):
        self.time = 0
        return {"time": np.zeros(1, np.float32)}, {}

    def step(self, action):
        assert action in self.action_space
        self.time += 1
        return {"time": np.full(1, self.time, np.float32)}, 1, False, self.time == self.length, {}


class Bandit(gym.Env):
    """Episodes of one step: a random observation, and `pay(observation, action)`."""

    def __init__(self, observations, actions, pay=lambda observation, action: 0.0):
        self.observation_space, self.action_space, self.pay = observations, actions, pay

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.observation = self.observation_space.sample()
        return self.observation, {}

    def step(self, action):
        assert action in self.action_space, action
        return self.observation, self.pay(self.observation, action), True, False, {}


def bandit(observations, actions, pay=lambda observation, action: 0.0, **config):
    """With no failures allowed, an action outside the space fails the test."""
    options = {"observations": observations, "actions": actions, "pay": pay}
    return {**QUICK, "env": Bandit, "env_config": options, "max_env_failures": 0, **config}


def worker(kind="actor_critic", epsilons=(), **config):
    settings = {"env": Counter, "num_envs_per_worker": 2, "seed": 0, "max_env_failures": 0}
    return RolloutWorker(1, {**settings, **config}, kind, epsilons)


def trained(config, iterations, algorithm=PPO):
    learner = algorithm(config)
    learner.results = [learner.step() for _ in range(iterations)]
    return learner
