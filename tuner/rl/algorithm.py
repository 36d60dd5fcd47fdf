"""What the algorithms share: their workers, metrics and checkpoints, and applying PBT's changes."""

from __future__ import annotations

import copy
import math
import statistics
import time
import uuid
from collections.abc import Collection
from contextlib import closing
from typing import Any, ClassVar, Generic, TypeVar

import torch

from tuner.common.seeds import derived_seed
from tuner.distributed import WorkerSet
from tuner.errors import InputError
from tuner.execution import session
from tuner.execution.trainable import Trainable
from tuner.execution.trial.attempt import Attempt
from tuner.rl.building import build_network
from tuner.rl.environments import Episode, name_of
from tuner.rl.episodes import RecentEpisodes
from tuner.rl.evaluation import Evaluator
from tuner.rl.networks import DivergedError, Network
from tuner.rl.policy import Policy, policy_state, was_trained_in_format_1, weights_in
from tuner.rl.rollout import RolloutWorker
from tuner.rl.settings import AlgorithmSettings, are_same

S = TypeVar("S", bound=AlgorithmSettings)

_EVALUATION_METRICS = ("evaluation_reward_mean", "evaluation_reward_sem", "evaluation_len_mean")
_MIN_SAVE_INTERVAL_S = 2.0
_TRAINING_PER_SAVE = 20  # so that saving takes at most 5% of the time
_MAX_SKIPPED_UPDATES = 100  # in a row


class Algorithm(Trainable, Generic[S]):
    """Owns the workers, the learner's network and optimizer, the evaluation and the episode statistics.

    An algorithm gives its settings class and `_train_once`.
    """

    extra_config_keys: ClassVar[Collection[str]] = ()  # a subclass's own, which it reads from `self.config`

    _settings_class: type[S]
    _worker_class: ClassVar[type[RolloutWorker]] = RolloutWorker
    _network_kind = "actor_critic"
    _reset_keeps_weights = True
    _checked: ClassVar[list[list[Any]]] = []  # making an environment to check it may take seconds

    def _train_once(self) -> dict[str, Any]:
        """One iteration. It adds to `timesteps_total`, and gives its own metrics."""
        raise NotImplementedError

    def _worker_params(self) -> dict[str, Any]:
        return {}

    def _counts_episodes_of(self, index_worker: int) -> bool:
        return True

    @classmethod
    def _check_memory(cls, settings: S, network: Network) -> None:
        pass

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> list[dict[str, float]]:
        """This runs in the driver, so it is also where a bad config is refused before anything starts."""
        settings = cls._settings_class.of(config, cls.extra_config_keys)
        values = [cls, *settings.fixed_values()]
        if not any(each[0] is cls and are_same(values[1:], each[1:]) for each in cls._checked):
            network = build_network(settings, cls._network_kind)
            cls._check_memory(settings, network)
            if settings.evaluation_env_config:
                with closing(Evaluator(settings, network)):
                    pass
            cls._checked[:] = [values]
        learner = {"cpu": settings.num_cpus_for_learner or (0 if settings.num_workers else 1)}
        if settings.num_gpus_for_learner:
            learner["gpu"] = settings.num_gpus_for_learner
        return [learner, *[{"cpu": settings.num_cpus_per_worker}] * settings.num_workers]

    def setup(self, config: dict[str, Any]) -> None:
        self.settings = self._settings_class.of(config, self.extra_config_keys)
        self._check_metrics()
        self.timesteps_total = self.episodes_total = self.env_failures_total = 0
        self._state_id = uuid.uuid4().hex  # tells whether a checkpoint was saved from the current state
        self._recent = RecentEpisodes(self.settings.metrics_window)
        self._iterations = self._skipped_updates = 0
        self._is_evaluated, self._next_save = False, 0.0
        self._save_began: float | None = None
        self._build()

    def _check_metrics(self) -> None:
        """Refuse to train for a metric that would never come. Code around `step` may report one of that name."""
        attempt = session.current
        if isinstance(attempt, Attempt) and attempt.target is type(self) and type(self).step is Algorithm.step:
            wanted = set(_EVALUATION_METRICS).intersection(attempt.metrics)
            if wanted and not self.settings.evaluation_interval:
                raise InputError(
                    f"is needed for the metric {min(wanted)}. Set it to 1, or higher to evaluate less often.",
                    ("config", "evaluation_interval"),
                )

    def _build(self) -> None:
        params = {"config": self.settings, "network": self._network_kind, **self._worker_params()}
        self.workers = WorkerSet(self._worker_class, params, self.settings.num_workers)
        self.network = self.workers.local_worker().network.to(self._device())
        self._evaluator: Evaluator | None = None
        self._shared_network: bytes | None = None
        self.optimizer = torch.optim.Adam(self.network.parameters(), self.settings.lr, eps=1e-5, fused=True)
        if hasattr(self.network, "return_scale"):
            self.network.return_scale.sd.zero_()  # values start at 0, or their noise would drown small rewards
        self.workers.sync_weights()

    def _share_network(self) -> None:
        """Once `setup` is over, give the workers the learner's very network: a subclass may have changed it."""
        if self._shared_network is None:
            self._shared_network = policy_state(self.network)["module"]
            self._configure_workers()
            self.workers.sync_weights()
            self._on_network_shared()

    def _on_network_shared(self) -> None:
        pass

    def _device(self) -> str:
        reserved = session.current.context.get_trial_resources().bundles[0] if session.current else {}
        if not (self.settings.num_gpus_for_learner or reserved.get("GPU")):
            return "cpu"
        if not torch.cuda.is_available():
            session.warn("no GPU", "The learner was given a GPU, but PyTorch finds none, so it trains on the CPU.")
            return "cpu"
        return "cuda"

    def step(self) -> dict[str, Any]:
        if self._save_began is not None:
            now = time.monotonic()
            self._next_save = now + max(_MIN_SAVE_INTERVAL_S, _TRAINING_PER_SAVE * (now - self._save_began))
        self._state_id, self._save_began = uuid.uuid4().hex, None
        self._iterations = (self.iteration or self._iterations) + 1  # outside a trial, nothing counts `iteration`
        self._share_network()
        metrics = self._train_once()
        if not all(tensor.isfinite().all() for tensor in self.network.parameters()):
            raise DivergedError
        evaluation = self._evaluate() if self.settings.evaluation_interval else {}
        return {**self._sampling_metrics(), **evaluation, **metrics}

    def _sampling_metrics(self) -> dict[str, Any]:
        stats, steps = self.workers.foreach(RolloutWorker.take_stats), 0
        episodes: list[Episode] = []
        for index, each in enumerate(stats):
            self.episodes_total += len(each["episode_rewards"])
            self._count_failures(each["env_failures"])
            if self._counts_episodes_of(index):
                columns = ("episode_rewards", "episode_lengths", "episode_times_s", "reset_times_s")
                episodes += map(Episode, *(each[name] for name in columns))
                steps = max(steps, each["steps_per_env"])
        self._recent.add(episodes, steps)
        if self._recent.has_forgotten and not self._recent:
            session.warn(
                "no episodes",
                "episode_reward_mean is None, because no episode has ended with the present weights. Episodes under "
                "way are dropped when a trial copies another, restarts or has waited for its turn. Rank by "
                "evaluation_reward_mean with an evaluation_interval, or make rounds longer than episodes.",
            )
        return {
            **self._recent.means(),
            "episodes_total": self.episodes_total,
            "timesteps_total": self.timesteps_total,
            "env_failures_total": self.env_failures_total,
            "frames_per_second": sum(each["frames_per_second"] for each in stats),
        }

    def _evaluate(self) -> dict[str, float | None]:
        """None in the iterations between, whose weights have earned no score."""
        settings = self.settings
        self._is_evaluated = self._iterations % (settings.evaluation_interval or 1) == 0
        if not self._is_evaluated:
            return dict.fromkeys(_EVALUATION_METRICS)
        self._evaluator = self._evaluator or Evaluator(settings, self.network)
        rewards, lengths, *_ = zip(*self._evaluator.run(settings), strict=True)
        for env in self._evaluator.envs:
            self._count_failures(env.take_failures())
        if max(lengths) >= settings.evaluation_max_steps:
            session.warn(
                "evaluation_max_steps",
                f"An evaluation episode reached evaluation_max_steps ({settings.evaluation_max_steps:,}), and counts "
                "with its rewards so far. Change that setting, or give the environment a time limit.",
            )
        sem = statistics.stdev(rewards) / math.sqrt(len(rewards)) if len(rewards) > 1 else None
        return dict(zip(_EVALUATION_METRICS, (statistics.fmean(rewards), sem, statistics.fmean(lengths)), strict=True))

    def _count_failures(self, failures: list[str]) -> None:
        self.env_failures_total += len(failures)
        if failures:
            count = self.env_failures_total
            session.warn(
                f"{len(str(count))}-digit env failures",
                f"The environment {name_of(self.settings.env)} has failed {'once' if count == 1 else f'{count} times'} "
                f"in {self.timesteps_total:,} steps, the last with {failures[-1]}. Each time it is made again, and its "
                "episode is dropped. env_failures_total counts them.",
            )

    def _gradient_step(self, loss: torch.Tensor) -> None:
        self.optimizer.zero_grad()
        loss.backward()
        self._apply_gradients()

    def _apply_gradients(self) -> None:
        """Unless they are not finite, since one such update would ruin the weights for good."""
        norm = torch.nn.utils.clip_grad_norm_(self.network.parameters(), self.settings.grad_clip, foreach=True)
        self._skipped_updates = 0 if math.isfinite(norm) else self._skipped_updates + 1
        if not self._skipped_updates:
            self.optimizer.step()
        elif self._skipped_updates > _MAX_SKIPPED_UPDATES:
            raise DivergedError
        else:
            session.warn("skipped update", "An update was skipped, because its gradient was not finite. Lower lr.")

    def get_policy(self) -> Policy:
        """A copy of the policy as it is now."""
        return Policy(policy_state(self.network))

    def _wants_checkpoint(self) -> bool:
        """An evaluation's score must stand beside the very weights that earned it."""
        return (self._is_evaluated and bool(self.settings.evaluation_interval)) or time.monotonic() >= self._next_save

    def save_checkpoint(self, checkpoint_dir: str) -> dict[str, Any]:
        self._save_began = time.monotonic()
        optimizer = self.optimizer.state_dict()
        moments = {
            index: {name: value.to("cpu", copy=True) for name, value in state.items()}
            for index, state in optimizer["state"].items()
        }
        return {
            "mark": self._state_id,
            "policy": policy_state(self.network, self.settings.is_format_1),
            "optimizer": {**optimizer, "state": moments},
            "progress": (self.timesteps_total, self.episodes_total),
            "env_failures": self.env_failures_total,
        }

    def load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._match_format(was_trained_in_format_1(checkpoint["policy"]))
        self._share_network()
        self.workers.sync_weights(weights_in(checkpoint["policy"]))
        self.optimizer.load_state_dict(copy.deepcopy(checkpoint["optimizer"]))
        self.timesteps_total, self.episodes_total, *_ = checkpoint["progress"]
        self.env_failures_total, self._save_began = checkpoint.get("env_failures", 0), None
        self._apply_settings()  # the optimizer's state may be a donor's, with the donor's learning rate
        if checkpoint["mark"] != self._state_id:  # if they match, it continues exactly where it paused
            self._state_id = uuid.uuid4().hex
            self._replace_experience(checkpoint)

    def _match_format(self, is_format_1: bool) -> None:
        """Build everything again if the checkpoint's network reads images or scales actions otherwise."""
        differs = any(self.network.observations.is_image) or self.network.actions.has_open_bounds
        if is_format_1 != self.settings.is_format_1 and (differs or not is_format_1):
            self._release()
            self.settings = self.settings.in_format_1(is_format_1)
            self._build()

    def _replace_experience(self, checkpoint: dict[str, Any]) -> None:
        """Discard what the workers have gathered: it came from other weights, perhaps those of another trial."""
        base = session.get_context().get_seed() if self.settings.seed is None else self.settings.seed
        seed = derived_seed(base, self.timesteps_total)
        self.workers.foreach(lambda worker: worker.restart(seed))
        self._recent.forget()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        settings = self._settings_class.of(new_config, self.extra_config_keys)
        old, new = (
            [*each.fixed_values(), *map(config.get, self.extra_config_keys)]
            for each, config in ((self.settings, self.config), (settings, new_config))
        )
        if not are_same(old, new):
            return False
        self.config, self.settings = new_config, settings.in_format_1(self.settings.is_format_1)
        self._apply_settings()
        return True

    def cleanup(self) -> None:
        self._release()

    def _release(self) -> None:
        self.workers.stop()
        self.workers.local_worker().close()
        if self._evaluator:
            self._evaluator.close()

    def _apply_settings(self) -> None:
        self.optimizer.param_groups[0]["lr"] = self.settings.lr
        self._recent.resize(self.settings.metrics_window)
        self._configure_workers()

    def _configure_workers(self) -> None:
        settings, network = self.settings, self._shared_network
        self.workers._reconfigure(lambda worker: worker._adopt(settings, network))
