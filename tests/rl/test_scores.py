"""A score is that of the weights which it stands beside."""

import random

import gymnasium as gym
import numpy as np
import pytest

import tuner
from tests.rl.tasks import QUICK, Counter, trained
from tests.rl.test_environments import Faulty
from tuner.errors import InputError
from tuner.rl import PPO, load_policy

PENDULUM = {**QUICK, "env": "Pendulum-v1", "env_config": {"max_episode_steps": 10}, "evaluation_duration": 3}
BY_EVALUATION = {"metric": "evaluation_reward_mean", "mode": "max"}


def greedy_return(policy):
    env, total = gym.make("Pendulum-v1", max_episode_steps=10), 0
    for seed in range(1_500_000_000, 1_500_000_003):
        observation, _ = env.reset(seed=seed)
        for _ in range(10):
            observation, reward, *_ = env.step(policy.act(observation))
            total += reward
    return total / 3


@pytest.mark.parametrize("scope", ["last", "all"])
def test_the_best_checkpoint_earns_the_best_score_again(run_inline, tmp_path, scope):
    config = {**PENDULUM, "evaluation_interval": 2, "lr": tuner.loguniform(0.03, 0.3), "num_envs_per_worker": 2}
    analysis = run_inline(
        PPO, config=config, num_samples=2, stop={"training_iteration": 7}, scope=scope, seed=0, **BY_EVALUATION
    )
    scores = analysis.trial_dataframes["t00000"]["evaluation_reward_mean"]
    assert list(scores.notna()) == [False, True] * 3 + [False] and scores.nunique() == 3
    best = analysis.best_result["evaluation_reward_mean"]
    assert greedy_return(load_policy(analysis.best_checkpoint)) == pytest.approx(best, rel=1e-5)
    assert len(list(tmp_path.glob("exp/trials/*/*/checkpoint_*"))) <= 4  # each trial's last, and that of its score


class Lottery(Counter):
    """Its luck is drawn at each reset: from its seed, and from the global generators, as many do."""

    def __init__(self, bonus=0):
        super().__init__(2)
        self.bonus = bonus + np.random.rand()

    def reset(self, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        self.luck = self.np_random.random() + np.random.rand() + random.random()
        return super().reset()

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.bonus + self.luck, *rest


def test_every_trial_is_tested_on_the_same_episodes_of_its_own_environments():
    config = {**QUICK, "env": Lottery, "evaluation_interval": 1, "evaluation_env_config": {"bonus": 100}}
    learners = [trained({**config, "seed": seed, "num_envs_per_worker": 1 + 3 * seed}, 2) for seed in range(2)]
    results = [result for learner in learners for result in learner.results]
    [(mean, sem)] = {(each["evaluation_reward_mean"], each["evaluation_reward_sem"]) for each in results}
    assert 200 < mean < 208 and sem > 0 and all(each["episode_reward_mean"] < 8 for each in results)


def test_evaluating_does_not_change_the_training():
    plain, evaluated = (trained({**PENDULUM, "evaluation_interval": each}, 3) for each in (None, 1))
    np.testing.assert_equal(plain.network.get_weights(), evaluated.network.get_weights())
    assert "evaluation_reward_mean" not in plain.results[0] and evaluated.timesteps_total == 96


def test_an_endless_test_episode_is_cut_off_and_a_failed_one_is_run_again(caplog):
    config = {**QUICK, "env": Faulty, "env_config": {"at": 0}, "evaluation_interval": 1, "evaluation_max_steps": 9}
    [result] = trained({**config, "evaluation_env_config": {"length": None, "at": 12}}, 1).results
    assert (result["evaluation_reward_mean"], result["evaluation_len_mean"]) == (9, 9) and result["env_failures_total"]
    assert "reached evaluation_max_steps (9)" in caplog.text


def test_a_test_episode_that_always_fails_gets_the_same_substitute_in_every_trial():
    class Cursed(Lottery):
        def reset(self, seed=None, options=None):
            self.is_cursed = seed == 1_500_000_001
            return super().reset(seed)

        def step(self, action):
            assert not self.is_cursed
            return super().step(action)

    first, second = (
        trained({**QUICK, "env": Cursed, "evaluation_interval": 1, "seed": seed}, 1).results[0] for seed in range(2)
    )
    assert first["evaluation_reward_mean"] == second["evaluation_reward_mean"] and first["env_failures_total"] == 2


def test_evaluation_that_cannot_work_is_refused(run_inline):
    config = {**QUICK, "env": Counter, "evaluation_env_config": {"actions": gym.spaces.Discrete(2)}}
    with pytest.raises(InputError, match="config.evaluation_env_config: gives an environment with the actions"):
        run_inline(PPO, config=config)
    [trial] = run_inline(PPO, config=PENDULUM, raise_on_failed_trial=False, **BY_EVALUATION).trials
    assert "config.evaluation_interval: is needed for the metric evaluation_reward_mean" in trial.error


def test_code_around_step_may_report_an_evaluation_of_its_own(run_inline):
    def train(config):
        return {"evaluation_reward_mean": greedy_return(trained(config, 1).get_policy())}

    assert run_inline(train, config=PENDULUM, **BY_EVALUATION).best_result["evaluation_reward_mean"] < 0


class Paid(PPO):
    """Each step pays the trial's present learning rate, so a score tells which config earned it."""

    def _train_once(self):
        Rate.value = self.config["lr"]
        return super()._train_once()


class Rate(Counter):
    value = None

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, Rate.value, *rest


def test_under_pbt_with_long_episodes_a_score_is_its_own_or_none(run_inline, caplog):
    config = {**QUICK, "env": Rate, "env_config": {"length": 5}, "rollout_length": 2, "lr": tuner.uniform(0.01, 0.1)}
    scheduler = {"type": "pbt", "perturbation_interval": 1}
    analysis = run_inline(
        Paid, config=config, scheduler=scheduler, num_samples=4, stop={"training_iteration": 12}, seed=0,
        metric="episode_reward_mean", mode="max",
    )  # fmt: skip
    scored = analysis.history().dropna(subset="episode_reward_mean")
    assert list(scored["episode_reward_mean"]) == pytest.approx(list(5 * scored["config/lr"]))
    assert scored["config/lr"].nunique() > 4 and (scored["training_iteration"] == 12).sum() == 4
    assert "episode_reward_mean is None, because no episode has ended with the present weights" in caplog.text


def test_a_score_lapses_once_episodes_stop_ending():
    class Mastered(Counter):
        def reset(self, seed=None, options=None):
            self.length = None if hasattr(self, "time") else 5
            return super().reset()

    results = trained({**QUICK, "env": Mastered}, 4).results
    assert [each["episode_reward_mean"] for each in results] == [5, 5, None, None]
