"""RLlib's config keys: ours for those that mean the same, and what to do without the rest."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from tuner.errors import InputError, KeyPath, brief, closest, dotted

_GROUPS = ("model", "model_config", "replay_buffer_config", "evaluation_config")
_OURS = {
    "num_sgd_iter": "num_epochs",
    "sgd_minibatch_size": "minibatch_size",
    "train_batch_size_per_learner": "train_batch_size",
    "rollout_fragment_length": "rollout_length",
    "sample_batch_size": "rollout_length",
    "num_rollout_workers": "num_workers",
    "num_env_runners": "num_workers",
    "num_envs_per_env_runner": "num_envs_per_worker",
    "num_cpus_per_env_runner": "num_cpus_per_worker",
    "num_cpus_for_driver": "num_cpus_for_learner",
    "num_cpus_for_local_worker": "num_cpus_for_learner",
    "num_cpus_for_main_process": "num_cpus_for_learner",
    "metrics_num_episodes_for_smoothing": "metrics_window",
    "metrics_smoothing_episodes": "metrics_window",
    "num_steps_sampled_before_learning_starts": "learning_starts",
    "min_sample_timesteps_per_iteration": "timesteps_per_iteration",
    "num_gpus": "num_gpus_for_learner",
    "num_gpus_per_learner": "num_gpus_for_learner",
    "evaluation_num_episodes": "evaluation_duration",
    "evaluation_config.env_config": "evaluation_env_config",
    "store_buffer_in_checkpoints": "save_replay",
    "model.fcnet_hiddens": "hidden",
    "model.dim": "image_size",
    "model.grayscale": "grayscale",
    "replay_buffer_config.capacity": "buffer_size",
    "replay_buffer_config.prioritized_replay_alpha": "prioritized_replay_alpha",
    "replay_buffer_config.prioritized_replay_beta": "prioritized_replay_beta",
    "replay_buffer_config.alpha": "prioritized_replay_alpha",
    "replay_buffer_config.beta": "prioritized_replay_beta",
}
# What tuner always does: the values that ask for just that, and the reason to refuse any other.
_Always = dict[str, tuple[tuple[Any, ...], str]]
_CPU_ONLY = ((0,), "Workers sample on the CPU; num_gpus_for_learner gives the learner a GPU.")
_ALWAYS: _Always = {
    "framework": (("torch",), "The networks are PyTorch's."),
    "num_gpus_per_worker": _CPU_ONLY,
    "num_gpus_per_env_runner": _CPU_ONLY,
    "evaluation_duration_unit": (("episodes",), "evaluation_duration counts episodes."),
    "evaluation_config.explore": ((False,), "Evaluation is greedy."),
    "num_learners": ((0,), "There is one learner, in the trial's own process."),
    "batch_mode": (("truncate_episodes",), "A rollout has rollout_length steps, wherever episodes end."),
    "observation_filter": (("MeanStdFilter",), "Observations are always standardised."),
    "lr_schedule": ((None,), "lr is constant, unless PBT changes it."),
    "entropy_coeff_schedule": ((None,), "entropy_coeff is constant, unless PBT changes it."),
    "horizon": ((None,), "Limit episodes in the environment, as with max_episode_steps in env_config."),
    "model.use_lstm": ((False,), "There are no recurrent policies."),
    "model.use_attention": ((False,), "There are no recurrent policies."),
    "model.conv_filters": ((None,), "Give layers of your own as network."),
    "model.custom_model": ((None,), "Give a torch.nn.Module of your own as network."),
}
_SEPARATE = ((False,), "The policy and the value have separate hidden layers.")
_ACTOR_CRITIC: _Always = {
    "use_gae": ((True,), "Advantages always use GAE; lambda: 1 gives plain returns."),
    "use_critic": ((True,), "There is always a critic."),
    "use_kl_loss": ((False,), "The loss has no KL penalty."),
    "kl_coeff": ((0,), "The loss has no KL penalty."),
    "vf_share_layers": _SEPARATE,
    "model.vf_share_layers": _SEPARATE,
    "model.fcnet_activation": (("tanh",), "The activation is tanh."),
}
_Q_LEARNING: _Always = {
    "double_q": ((True,), "It always uses double Q-learning."),
    "dueling": ((True,), "The network is always dueling."),
    "noisy": ((False,), "It explores by exploration_epsilon, not by noisy layers."),
    "num_atoms": ((1,), "It learns the mean return, not a distribution."),
    "prioritized_replay": ((True,), "Replay is always prioritized; prioritized_replay_alpha: 0 makes it uniform."),
    "model.fcnet_activation": (("relu",), "The activation is ReLU."),
}
_INSTEAD = {
    "train_batch_size": "A gradient is made from one worker's rollout_length * num_envs_per_worker steps.",
    "kl_target": "The loss has no KL penalty. Remove it.",
    "vf_clip_param": "The value loss is not clipped, since returns are standardised. Remove it.",
    "target_network_update_freq": "Ape-X has target_update_interval, which counts updates and not steps.",
    "training_intensity": "Ape-X has steps_per_update: the steps sampled for each update.",
    "exploration_config": "Ape-X has exploration_epsilon, and PPO and A3C have entropy_coeff.",
    "hiddens": "hidden gives the widths of the whole network.",
    "log_level": "Use the experiment's verbose setting.",
}


def with_our_keys(config: Mapping[Any, Any], ours: Collection[str]) -> dict[str, tuple[KeyPath, Any]]:
    """For each of our settings, where the config gives it, and its value."""
    always = {**_ALWAYS, **(_ACTOR_CRITIC if "lambda" in ours else _Q_LEARNING)}
    found: dict[str, tuple[KeyPath, Any]] = {}
    for path, value in _items(config, ours):
        key = dotted(path).replace("model_config.", "model.")
        name = key.rstrip("_") if key.rstrip("_") in ours else _OURS.get(key, key)
        if key == "rollout_fragment_length" and (value == "auto" or _sets_batch_size(config, ours)):
            continue  # there it only says in what pieces the batch is sent
        if name in ours:
            if name in found and found[name][1] != value:
                raise InputError(f"is another name for {dotted(found[name][0])}, and they differ. Give one.", path)
            found[name] = path, value
        elif key not in always:
            raise InputError(f"is not a setting of this algorithm. {_hint(key, ours)}", path)
        elif value not in always[key][0]:
            raise InputError(f"cannot be {brief(value)}. {always[key][1]} Remove it.", path)
    return found


def _sets_batch_size(config: Mapping[Any, Any], ours: Collection[str]) -> bool:
    return "num_epochs" in ours and any(key in config for key in ("train_batch_size", "train_batch_size_per_learner"))


def _items(config: Mapping[Any, Any], ours: Collection[str]) -> Iterator[tuple[KeyPath, Any]]:
    for key, value in config.items():
        if key in _GROUPS and key not in ours and isinstance(value, Mapping):
            yield from (((key, inner), item) for inner, item in value.items())
        else:
            yield (key,), value


def _hint(key: str, ours: Collection[str]) -> str:
    if key in _INSTEAD:
        return _INSTEAD[key]
    # Names of this field share many letters, so only a near miss is taken for a slip.
    is_rllibs = key in {*_OURS, *_OURS.values(), *_ACTOR_CRITIC, *_Q_LEARNING}
    known = [*ours, *(theirs for theirs, name in _OURS.items() if name in ours)]
    if not is_rllibs and (guess := closest(key, known, 0.8)):
        return f"Did you mean {guess!r}?"
    return f"Remove it, or use one of: {', '.join(ours)}. A subclass names keys of its own in extra_config_keys."
