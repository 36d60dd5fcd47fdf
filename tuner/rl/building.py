"""Builds the network that suits an environment's spaces and the settings, or says why there is none."""

from __future__ import annotations

from contextlib import closing
from typing import Any

import gymnasium as gym
import torch

from tuner.errors import InputError, brief
from tuner.rl import images
from tuner.rl.actions import Actions
from tuner.rl.environments import Environment
from tuner.rl.nested import leaves
from tuner.rl.networks import NETWORKS, ActorCritic, QNetwork
from tuner.rl.observations import Observations, space_after
from tuner.rl.pickling import dumps_with_code
from tuner.rl.settings import AlgorithmSettings, loaded

_IMAGE_SIZE, _FRAME_STACK = 84, 4  # as in Mnih et al. (2015)


def build_network(settings: AlgorithmSettings, kind: str, seed: int = 0) -> ActorCritic | QNetwork:
    network_class = NETWORKS[kind]
    with closing(Environment(settings)) as env:
        actions = Actions(env.action_space, network_class.max_joint_actions, settings.is_format_1)
        observations = _observations(settings, env)
    if network_class is QNetwork and actions.num_reals:
        raise InputError(
            f"ApexDQN needs Discrete actions, MultiDiscrete or MultiBinary, and these are {actions.space}. Use PPO.",
            ("config", "env"),
        )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        if settings.network is None:
            return network_class(observations, actions, settings.hidden)
        features = _users_module(settings, observations.space)
        try:
            return network_class(observations, actions, settings.hidden, features)
        except Exception as error:
            raise InputError(
                f"failed on a batch of 2 observations from {brief(observations.space, 200)}: {error!r}. "
                "It must give one tensor, with a row of features for each.",
                ("config", "network"),
            ) from error


def _observations(settings: AlgorithmSettings, env: Environment) -> Observations:
    preprocess = loaded(settings.preprocess, "preprocess")
    if isinstance(preprocess, type) and any("__call__" in vars(base) for base in preprocess.__mro__):
        preprocess = preprocess()
    source = env.observation_space if preprocess is None else space_after(preprocess, env.first_observation())
    if settings.is_format_1:
        return Observations(env.observation_space, preprocess, source, finds_images=False)
    # The user's own preprocess or network gets images as they are, unless the settings say otherwise.
    is_ours = preprocess is None and settings.network is None
    has_frames = is_ours and any(_is_single_frame(leaf) for _, leaf in leaves(source))
    return Observations(
        env.observation_space,
        preprocess,
        source,
        frame_stack=settings.frame_stack or (_FRAME_STACK if has_frames else 1),
        image_size=settings.image_size or (_IMAGE_SIZE if is_ours else None),
        grayscale=settings.grayscale,
    )


def _is_single_frame(leaf: gym.Space[Any]) -> bool:
    return images.is_image(leaf, has_bounds=True) and len(leaf.shape) < 4 and images.planes_of(leaf.shape)[0] in (1, 3)


def _users_module(settings: AlgorithmSettings, space: Any) -> torch.nn.Module:
    fix = "Give a class or a function that takes the observation space, and gives a torch.nn.Module."
    make = loaded(settings.network, "network")
    if isinstance(make, torch.nn.Module):
        raise InputError(f"is a module already, which every trial would share. {fix}", ("config", "network"))
    try:
        module = make(space, **(settings.network_config or {}))
    except Exception as error:
        raise InputError(f"failed for {brief(space, 200)}: {error!r}. {fix}", ("config", "network")) from error
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"gave {brief(module)}. {fix}", ("config", "network"))
    try:
        dumps_with_code(module)
    except Exception as error:
        problem = f"cannot be pickled ({error}), and checkpoints hold it. Give a plain module, not a compiled one."
        raise InputError(problem, ("config", "network")) from error
    for part in module.modules():  # as buffers, its tensors are saved and sent with the weights
        for name, value in list(vars(part).items()):
            if type(value) is torch.Tensor and value.is_leaf:
                delattr(part, name)
                part.register_buffer(name, value)
    return module.cpu()
