import functools
import itertools
import threading
from collections import deque

import gymnasium as gym
import numpy as np
import pytest

import tuner
from tests.rl.tasks import QUICK, Counter, trained, worker
from tuner.errors import InputError, TunerError
from tuner.rl import PPO, load_policy


class Faulty(Counter):
    """Each instance goes wrong in its `at`th step."""

    def __init__(self, fault="raise", at=7, length=5):
        super().__init__(length)
        self.fault, self.left = fault, at

    def reset(self, seed=None, options=None):
        if self.fault == "reset" and self.left <= 0:
            raise OSError("the simulator has gone")
        return super().reset()

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.left -= 1
        if self.left == 0:
            if self.fault == "raise":
                raise OSError("the simulator has gone")
            observation["time"][0] = {"nan": np.nan, "inf": -np.inf}.get(self.fault, self.time)
            reward = {"reward": np.nan, "huge": 1e300}.get(self.fault, reward)
        return observation, reward, *rest

    def close(self):
        if self.left <= 0:
            raise OSError("nor does it close")


@pytest.mark.parametrize("fault", ["raise", "nan", "inf", "reward", "huge"])
def test_a_failed_episode_is_cut_at_its_last_sound_step_and_not_counted(fault):
    sampler = worker(env=Faulty, env_config={"fault": fault}, num_envs_per_worker=1, max_env_failures=1)
    rollout = sampler.rollout(12)
    assert rollout.obs.ravel().tolist() == [0, 1, 2, 3, 4, 0] * 2
    assert rollout.next_obs.ravel().tolist() == [1, 2, 3, 4, 5, 1] * 2
    assert np.flatnonzero(rollout.truncated).tolist() == [4, 5, 10] and (rollout.reward == 1).all()
    stats = sampler.take_stats()
    assert stats["episode_rewards"] == [5, 5] and len(stats["env_failures"]) == 1


@pytest.mark.parametrize("fault", ["raise", "reset", "nan"])
def test_a_trial_goes_on_and_says_how_often(run_inline, caplog, fault):
    config = {**QUICK, "env": Faulty, "env_config": {"fault": fault, "at": 20}}
    [trial] = run_inline(PPO, config=config, stop={"training_iteration": 6}).trials
    assert trial.status == "TERMINATED" and trial.last_result["env_failures_total"] == 8
    assert "t00000: The environment Faulty has failed 4 times in 96 steps, the last with" in caplog.text
    assert all(np.isfinite(each).all() for each in trial.checkpoint.load()["policy"]["weights"])


def test_one_that_keeps_failing_fails_the_trial_by_name():
    with pytest.raises(TunerError, match=r"environment Faulty has failed more than max_env_failures \(10\).*holds nan"):
        trained({**QUICK, "env": Faulty, "env_config": {"fault": "nan", "at": 1}}, 1)


def test_failures_far_apart_never_add_up_though_no_episode_ends():
    options = {"at": 1001, "length": None}
    sampler = worker(env=Faulty, env_config=options, num_envs_per_worker=1, max_env_failures=1, hidden=[1])
    sampler.rollout(3001)
    assert len(sampler.take_stats()["env_failures"]) == 3


def test_one_that_is_made_again_gets_a_new_seed_even_if_making_it_fails_too():
    seeds, made = [], itertools.count()

    class Recorded(Faulty):
        def reset(self, seed=None, options=None):
            seeds.append(seed)
            return super().reset()

    def make():
        if next(made) == 2:
            raise OSError("the port is in use")
        return Recorded(at=3)

    worker(env=make, num_envs_per_worker=1, max_env_failures=3).rollout(5)
    assert len(set(seeds)) == 3 and None not in seeds


def test_weights_stay_finite_when_training_diverges(run_inline):
    config = {**QUICK, "env": "Pendulum-v1", "lr": 1e37, "num_epochs": 30}
    [trial] = run_inline(PPO, config=config, stop={"training_iteration": 9}, raise_on_failed_trial=False).trials
    assert trial.status == "ERROR" and "diverged" in trial.error
    assert not trial.checkpoint or all(np.isfinite(each).all() for each in trial.checkpoint.load()["policy"]["weights"])


def test_a_spare_steps_while_a_reset_is_under_way():
    has_stepped_on, ended = threading.Event(), []

    class Slow(Counter):
        def reset(self, seed=None, options=None):
            if ended == [self]:
                assert has_stepped_on.wait(30)
            return super().reset()

        def step(self, action):
            if ended:
                has_stepped_on.set()
            if self.time == 4:
                ended.append(self)
            return super().step(action)

    sampler = worker(env=Slow, num_envs_per_worker=1, num_background_envs=1)
    assert sampler.rollout(15).obs.ravel().tolist() == [0, 1, 2, 3, 4] * 3
    sampler.close()
    assert ended[0] is ended[2] is not ended[1] and not any("tuner-reset" in t.name for t in threading.enumerate())


def test_spares_keep_a_seeded_run_repeatable():
    first, second = (worker(env="CartPole-v1", num_background_envs=3).rollout(99).obs for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_results_give_the_time_of_episodes_and_resets(monkeypatch):
    clock = [0.0]

    class Timed(Counter):
        def reset(self, seed=None, options=None):
            clock[0] += 7
            return super().reset()

        def step(self, action):
            clock[0] += 2
            return super().step(action)

    monkeypatch.setattr("tuner.rl.environments.time.perf_counter", lambda: clock[0])
    [result] = trained({**QUICK, "env": Timed}, 1).results
    assert (result["episode_time_mean_s"], result["reset_time_mean_s"]) == (10, 7)


class Stack:
    def __init__(self):
        self.frames = deque([-1] * 3, 3)

    def __call__(self, observation):
        self.frames.append(observation["time"][0])
        return np.array(self.frames)


STACK = Stack()
FRAMES = deque([-1] * 3, 3)


def with_a_global(observation):
    return STACK(observation)


def with_a_default(observation, frames=FRAMES.copy()):  # noqa: B008
    frames.append(observation["time"][0])
    return list(frames)


def with_a_closure():
    stack = Stack()
    return lambda observation: stack(observation)


@pytest.mark.parametrize(
    "preprocess",
    [
        Stack,
        Stack(),
        Stack().__call__,
        with_a_closure(),
        with_a_default,
        functools.partial(with_a_default, frames=FRAMES.copy()),
        f"{__file__}:with_a_global",
    ],
)
def test_each_environment_and_episode_has_a_preprocess_of_its_own(preprocess):
    config = {"preprocess": preprocess, "env_config": {"length": 3}, "num_envs_per_worker": 3}
    episode = [[-1, -1, 0], [-1, 0, 1], [0, 1, 2]]
    assert worker(**config).rollout(6).obs.swapaxes(0, 1).tolist() == [episode * 2] * 3


def test_frames_are_stacked_for_each_episode():
    rollout = worker(frame_stack=3, env_config={"length": 3}).rollout(4)
    assert rollout.obs[:, 1].tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 2], [0, 0, 0]]
    assert rollout.next_obs[2, 1].tolist() == [1, 2, 3]


def test_copies_of_a_preprocess_share_its_generator_and_its_tables():
    rng, table = np.random.default_rng(0), np.ones(2**20)
    place = table.ctypes.data
    sampler = worker(preprocess=lambda obs: [rng.random(), table.ctypes.data == place], env_config={"length": 1})
    noise, is_shared = sampler.rollout(3).obs.reshape(6, 2).T
    assert len(set(noise)) == 6 and is_shared.all()


LOCK = threading.Lock()


def with_a_lock(observation):
    with LOCK:
        return observation["time"]


def test_a_preprocess_that_cannot_be_copied_is_shared(run_inline):
    config = {**QUICK, "env": Counter, "preprocess": with_a_lock}
    [trial] = run_inline(PPO, config=config, stop={"training_iteration": 1}).trials
    assert load_policy(trial.checkpoint).act({"time": np.ones(1)}) in range(1, 5)


class Reusing(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 9, (2,)), gym.spaces.Discrete(2)

    def __init__(self):
        self.state = np.zeros(2, np.float32)

    def reset(self, seed=None, options=None):
        self.state[:] = 0
        return self.state, {}

    def step(self, action):
        self.state += 1
        return self.state, np.ones(1), False, self.state[0] == 3, {}


@pytest.mark.parametrize("preprocess", [None, lambda o: o[:1]])
def test_a_truncated_episode_is_bootstrapped_from_its_last_observation(preprocess):
    sampler = worker(env=Reusing, preprocess=preprocess, num_envs_per_worker=1, rollout_length=5, lambda_=0)
    assert sampler.rollout(6).next_obs[:, 0, 0].tolist() == [1, 2, 3] * 2
    states = np.float32([1, 2, 3, 1, 2])[:, None].repeat(1 if preprocess else 2, 1)
    assert sampler.sample()["target"] == pytest.approx(1 + 0.99 * sampler.network.value(states).detach().numpy())


def test_a_repeated_action_is_the_same_each_time():
    seen = []

    class Scaling(Counter):
        def step(self, action):
            seen.append(float(action[0]))
            action *= 0.5
            return super().step(action)

    worker(env=Scaling, env_config={"actions": gym.spaces.Box(-9, 9)}, frame_skip=3, num_envs_per_worker=1).rollout(1)
    assert seen == [seen[0]] * 3 and seen[0]


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (gym.spaces.Box(0, 255, (8, 8, 3), np.uint8), np.zeros((3, 8, 8), np.uint8), r"has the shape \(3, 8, 8\)"),
        (gym.spaces.Box(0, 255, (2,), np.uint8), [0.2, 0.9], "runs from 0.2 to 0.9, but its space holds bytes"),
        (gym.spaces.Box(0, 255, (2,), np.uint8), [np.nan, 3], "runs from nan"),
        (gym.spaces.Box(0, 9, (2,), np.int32), [np.nan, 3], "holds nan"),
    ],
)
def test_an_observation_that_a_cast_would_spoil_is_refused(space, observation, message):
    class Straying(Counter):
        observation_space = space

        def reset(self, seed=None, options=None):
            return observation, {}

    with pytest.raises(TunerError, match=message):
        worker(env=Straying).rollout(1)


def test_a_later_error_names_preprocess_or_the_form_of_step():
    with pytest.raises(TunerError, match="preprocess raised ZeroDivisionError"):
        worker(preprocess=lambda obs: 1 / (2 - int(obs["time"][0]))).rollout(3)
    with pytest.raises(InputError, match="must return .*terminated, truncated, info"):
        worker(env=OldStep, max_env_failures=9).rollout(1)


class OldStep(Reusing):
    def step(self, action):
        return self.state, 0, False, {}


class OldStyle(Reusing):
    def reset(self, seed=None, options=None):
        return self.state


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"env": OldStyle, "preprocess": np.ravel}, r"config.env: its reset\(\) gave .* Return \(observation, info\)"),
        ({"preprocess": lambda obs: obs["tim"]}, "config.preprocess: failed on .*KeyError"),
        ({"preprocess": lambda obs: None}, "config.preprocess: failed on .*it gave None"),
        ({"preprocess": "nowhere.py:f"}, "config.preprocess: there is no file"),
        ({"preprocess": 3}, "config.preprocess: must be a function"),
    ],
)
def test_mistakes_are_named_before_anything_starts(tmp_path, config, message):
    with pytest.raises(InputError, match=message):
        tuner.run(PPO, config={"env": Counter, **config}, storage_path=tmp_path, stop={"training_iteration": 1})
