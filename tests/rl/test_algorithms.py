import pickle
import subprocess
import sys
import types

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest

import tuner
from tests.rl.tasks import Counter, bandit, trained
from tuner.errors import InputError
from tuner.rl import PPO, ApexDQN, load_policy

CARTPOLE = {"env": "CartPole-v1"}
SMALL = {**CARTPOLE, "num_workers": 0, "rollout_length": 16, "num_epochs": 1}


def episode_reward(policy, env_id, seed):
    env, total, is_over = gym.make(env_id), 0, False
    observation, _ = env.reset(seed=seed)
    while not is_over:
        observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
        total, is_over = total + reward, terminated or truncated
    return total


@pytest.mark.ray
@pytest.mark.parametrize("name", ["A3C", "ApexDQN"])
def test_with_its_defaults_it_learns_on_two_cpus_and_gives_a_policy(run_ray, name):
    stop = {"episode_reward_mean": 100, "timesteps_total": 200_000}  # acting at random earns 22
    [trial] = run_ray(name, config=CARTPOLE, stop=stop, checkpoint_at_end=True, seed=0).trials
    assert trial.last_result["episode_reward_mean"] >= 100
    policy = load_policy(trial.checkpoint)
    assert np.mean([episode_reward(policy, "CartPole-v1", seed) for seed in range(5)]) > 50


class Aiming(gym.Env):
    observation_space, action_space = gym.spaces.Box(10, 20, (1,)), gym.spaces.Box(0, 30, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.uniform(10, 20, 1).astype(np.float32)
        return self.target, {}

    def step(self, action):
        return self.target, -100 * abs(action - self.target)[0], True, False, {}


def test_ppo_learns_continuous_actions_whatever_their_scale():
    ppo = PPO({"env": Aiming, "num_workers": 0, "rollout_length": 32, "seed": 0})
    for _ in range(15):
        ppo.step()
    aims = [ppo.get_policy().act(np.array([target], np.float32))[0] for target in (11, 19)]
    assert aims == pytest.approx([11, 19], abs=1.5)


def test_a_checkpoint_carries_everything_but_the_donors_hyperparameters():
    donor, recipient = PPO({**SMALL, "lr": 0.5}), PPO({**SMALL, "seed": 1})
    donor.step()
    assert recipient.reset_config({**SMALL, "seed": 1, "lr": 0, "gamma": 0.5, "rollout_length": 8})
    recipient.load_checkpoint(donor.save_checkpoint(""))
    assert recipient.step()["timesteps_total"] == 16 * 16 + 16 * 8
    for ours, theirs in zip(recipient.network.parameters(), donor.network.parameters(), strict=True):
        assert (ours == theirs).all() and recipient.optimizer.state[ours]["step"] == 2
    assert not recipient.reset_config({**SMALL, "seed": 1, "hidden": [8]})


@pytest.mark.parametrize("is_own", [True, False])
def test_episodes_carry_on_over_a_pause_but_not_over_a_copy(is_own):
    config = {"env": lambda: Counter(5), "num_workers": 0, "rollout_length": 3, "num_envs_per_worker": 1}
    ppo, other = PPO(config), PPO(config)
    ppo.step(), other.step()
    assert ppo.reset_config({**config, "env": cloudpickle.loads(cloudpickle.dumps(config["env"]))})
    ppo.load_checkpoint((ppo if is_own else other).save_checkpoint(""))
    assert ppo.step()["episode_reward_mean"] == (5 if is_own else None)


@pytest.mark.ray
@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("A3C", {"num_workers": 1, "grads_per_step": 2}),
        ("ApexDQN", {"num_workers": 1, "num_replay_shards": 2, "timesteps_per_iteration": 1000, "learning_starts": 1}),
    ],
)
def test_pbt_changes_reach_workers_that_stay_alive(run_ray, name, config):
    class Watched(getattr(tuner.rl, name)):
        def step(self):
            seen = self.workers.foreach(lambda worker: (worker.settings.gamma, id(worker)))[-1]
            if name == "ApexDQN" and self.iteration:  # it has just taken over from the other trial
                assert self._shards.foreach(len) == [0, 0] or self._last == self.trial_id
            self._last = self.trial_id
            return {**super().step(), "score": self.config["gamma"], "gamma": seen[0], "worker": seen[1]}

    scheduler = {"type": "pbt", "perturbation_interval": 1, "hyperparam_mutations": {"gamma": tuner.uniform(0.1, 0.9)}}
    settings = {"metric": "score", "mode": "max", "num_samples": 2, "stop": {"training_iteration": 3}, "seed": 0}
    analysis = run_ray(Watched, config={**CARTPOLE, **config}, scheduler=scheduler, max_concurrent_trials=1, **settings)
    history = analysis.history()
    assert len(history) == 6 and (history["gamma"] == history["config/gamma"]).all() and history["gamma"].nunique() > 2
    assert history["worker"].nunique() <= 3  # one for each start, and one more once a trial has ended
    assert all(rows["timesteps_total"].is_monotonic_increasing for rows in analysis.trial_dataframes.values())


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        ("PPO", {}, "needs an env"),
        ("PPO", {"env": "CartPol-v1"}, "config.env: cannot make 'CartPol-v1'.*CartPole"),
        ("PPO", {**CARTPOLE, "gama": 0.9}, "config.gama: is not a setting.*Did you mean 'gamma'"),
        ("PPO", {**CARTPOLE, "n_step": 3}, "config.n_step: is not a setting"),
        ("A3C", {**CARTPOLE, "gamma": 2}, "config.gamma: must be a number from 0 to 1"),
        (
            "A3C",
            {"env": Counter, "env_config": {"actions": gym.spaces.Dict(say=gym.spaces.Text(2))}},
            "actions at say, Text.*are not",
        ),
        ("ApexDQN", {"env": "Pendulum-v1"}, "needs Discrete actions.*Use PPO"),
    ],
)
def test_a_bad_config_is_refused_before_anything_starts(tmp_path, name, config, message):
    with pytest.raises(InputError, match=message):
        tuner.run(name, config=config, storage_path=tmp_path)
    assert not list(tmp_path.iterdir())


KILLED = """
import os, signal, sys, tuner
from tuner.rl import PPO

class Killer(tuner.Callback):
    def on_trial_result(self, result, **info):
        print(result["training_iteration"], result["timesteps_total"], flush=True)
        if result["training_iteration"] == 3 and sys.argv[1] == "kill":
            os.kill(os.getpid(), signal.SIGKILL)

config = {"env": "CartPole-v1", "num_workers": 0, "rollout_length": 4}
tuner.run(PPO, config=config, stop={"training_iteration": 5}, callbacks=[Killer()], executor="inline",
          storage_path=".", name="exp", resume="auto", verbose=0)
"""


def test_with_no_setting_a_killed_trial_goes_on_from_a_checkpoint_and_keeps_only_its_last(tmp_path):
    def run(word):
        done = subprocess.run([sys.executable, "-c", KILLED, word], cwd=tmp_path, stdout=subprocess.PIPE, text=True)
        return [tuple(map(int, line.split())) for line in done.stdout.splitlines()]

    assert run("kill") == [(1, 64), (2, 128), (3, 192)]
    resumed = run("live")
    assert resumed[0][0] > 1 and resumed[-1] == (5, 320)
    assert [path.name for path in tmp_path.glob("exp/trials/*/*/checkpoint_*")] == ["checkpoint_000005"]


def test_saves_come_every_two_seconds_unless_they_are_slow(monkeypatch):
    now, saved_at = [0.0], []
    monkeypatch.setattr("tuner.rl.algorithm.time", types.SimpleNamespace(monotonic=lambda: now[0]))
    ppo = PPO({**SMALL, "num_envs_per_worker": 1, "rollout_length": 2})
    while len(saved_at) < 4:
        ppo.step()
        now[0] += 1
        if ppo._wants_checkpoint():
            saved_at.append(now[0])
            ppo.save_checkpoint("")
            now[0] += 0.5 * (len(saved_at) == 3)
    assert saved_at == [1, 3, 5, 15.5]


@pytest.mark.ray
def test_apex_learns_a_compound_action_from_tiny_rewards_and_can_keep_its_replay(shared_ray):
    def pay(observation, action):
        return 1e-6 * (action[0] == 2 * observation["wish"] and action[1].tolist() == [1, 0])

    spaces = gym.spaces
    config = bandit(
        spaces.Dict(wish=spaces.Discrete(2)), spaces.Tuple([spaces.Discrete(3), spaces.MultiBinary(2)]), pay
    )
    del config["num_epochs"]
    config |= {"num_workers": 2, "num_replay_shards": 2, "compress_observations": True, "rollout_length": 32}
    config |= {"learning_starts": 500, "timesteps_per_iteration": 4000, "exploration_epsilon": 0.9, "hidden": [32]}
    apex = trained({**config, "save_replay": True, "steps_per_update": 8, "lr": 0.01}, 1, ApexDQN)
    try:
        assert all(pay({"wish": wish}, apex.get_policy().act({"wish": wish})) for wish in (0, 1))
        saved, steps = pickle.loads(pickle.dumps(apex.save_checkpoint(""))), apex.timesteps_total
        apex.step()
        apex.load_checkpoint(saved)
        assert sum(apex._shards.foreach(len)) == apex._steps_stored == steps
        assert apex.step()["num_updates"] > saved["num_updates"] + 450  # it has not waited for learning_starts
        assert apex.reset_config({**apex.config, "save_replay": False})
        saved = apex.save_checkpoint("")
        apex.step()
        apex.load_checkpoint(saved)
        assert "replay" not in saved and apex._shards.foreach(len) == [0, 0]
    finally:
        apex.cleanup()


class Screen(Counter):
    observation_space = gym.spaces.Box(0, 255, (210, 160, 3), np.uint8)

    def __init__(self, is_noisy=False):
        super().__init__()
        self.is_noisy = is_noisy

    def reset(self, seed=None, options=None):
        return self.observation_space.sample() * np.uint8(self.is_noisy), {}


def test_a_replay_buffer_that_cannot_fit_is_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.rl.apex.usable_memory", lambda: 16 * 2**30)
    monkeypatch.setattr("tuner.rl.apex.ray.is_initialized", lambda: False)
    with pytest.raises(
        InputError, match="config.buffer_size: 500,000 transitions need 78.9 GiB.*compress_observations"
    ):
        tuner.run("ApexDQN", config={"env": Screen}, storage_path=tmp_path)
    assert ApexDQN.default_resource_request({"env": Screen, "compress_observations": True})
    noisy = {"is_noisy": True}
    with pytest.raises(InputError, match="although compress_observations is set"):
        ApexDQN.default_resource_request({"env": Screen, "compress_observations": True, "env_config": noisy})


def test_with_its_defaults_ppo_learns_and_evaluation_sees_it_sooner_than_training_episodes():
    result = trained({**CARTPOLE, "num_workers": 0, "evaluation_interval": 3, "seed": 0}, 3).results[-1]
    assert result["evaluation_reward_mean"] > max(150, 2 * result["episode_reward_mean"]) and result["entropy"] < 0.68
