"""The two kinds of network: an actor with a critic, and action values.

Checkpoints and pickled policies name these classes and their attributes, so they must keep their names.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tuner.errors import TunerError
from tuner.rl import images
from tuner.rl.actions import Actions
from tuner.rl.observations import Observations
from tuner.rl.trees import Array

_MAX_DEVIATIONS = 10
_MAX_IMAGES_FOR_SCALE = 64
_REWARD_RANGE = (1.0, 100.0)


class DivergedError(TunerError):
    def __init__(self) -> None:
        super().__init__("Training has diverged: the network's numbers are no longer finite. Lower lr.")

    def __reduce__(self) -> tuple[Any, ...]:
        return DivergedError, ()


class Scale(nn.Module):  # type: ignore[misc]
    """A running mean and standard deviation. They are buffers, so they travel with the weights."""

    def __init__(self, *shape: int) -> None:
        super().__init__()
        for name, value in (("mean", torch.zeros(shape)), ("sd", torch.ones(shape)), ("count", torch.zeros(()))):
            self.register_buffer(name, value)

    def forward(self, values: Tensor) -> Tensor:
        """The deviation has no floor, so values of any size are alike. One that has never varied counts as 0."""
        standardised = (values - self.mean) / self.sd.clamp(min=1e-30)
        return standardised.clamp(-_MAX_DEVIATIONS, _MAX_DEVIATIONS) * (self.sd > 0)

    def update(self, rows: Array | Tensor) -> None:
        values = torch.as_tensor(rows, device=self.mean.device).double()
        if not values.numel():
            return
        self.count += len(values)
        mean, sd = self.mean.double(), self.sd.double()
        weight, delta = len(values) / self.count.double(), values.mean(0) - mean
        variance = (1 - weight) * (sd**2 + weight * delta**2) + weight * (values - values.mean(0)).square().mean(0)
        self.mean.copy_(mean + weight * delta)
        self.sd.copy_(variance.sqrt())


class Network(nn.Module):  # type: ignore[misc]
    """Turns flat observations into features, for a subclass's heads.

    The features are those of the user's module, or else the standardised numbers and each image's convolutions.
    """

    max_joint_actions = 1

    def __init__(self, observations: Observations, actions: Actions, features: nn.Module | None) -> None:
        super().__init__()
        self.observations, self.actions, self.features = observations, actions, features
        own = zip(observations.frame_leaves, observations.sizes, observations.is_image, strict=True)
        parts, frames = [] if features is not None else list(own), observations.frame_stack
        self.observation_scale = Scale(frames * sum(size for _, size, is_image in parts if not is_image))
        self._image_shapes = [leaf.shape for leaf, _, is_image in parts if is_image]
        planes = [images.planes_of(shape) for shape in self._image_shapes]
        self.image_scales = nn.ModuleList(Scale() for _ in planes)
        self.convolutions = nn.ModuleList(images.convolutions(frames * depth, *size) for depth, *size in planes)
        # Logits are laid out as (head, choice), and a head with fewer choices is padded with impossible ones.
        sizes = torch.tensor(actions.head_sizes, dtype=torch.int64)[:, None]
        choices = torch.arange(max(actions.head_sizes, default=1))
        self.register_buffer("_is_choice", choices < sizes, persistent=False)
        self.register_buffer("_logit_index", sizes.cumsum(0) - sizes + choices * self._is_choice, persistent=False)
        self._num_logits, self._is_padded = sum(actions.head_sizes), len(set(actions.head_sizes)) != 1
        # Those that the user has put in evaluation mode, such as a frozen backbone, stay in it.
        self._trained = [] if features is None else [module for module in features.modules() if module.training]
        self.eval()

    @property
    def device(self) -> torch.device:
        return self._is_choice.device

    def greedy(self, obs: Any) -> tuple[Tensor, Tensor]:
        """Each head's logits or advantages, and the means of the real numbers."""
        raise NotImplementedError

    def act(self, obs: Array, rng: np.random.Generator | None) -> Array:
        """The best actions; or with `rng`, ones drawn from the policy if it is stochastic.

        A row holds each head's choice and then the real numbers. A lone choice has no axis of its own.
        """
        with torch.no_grad():
            logits, reals = (each.cpu().numpy() for each in self.greedy(obs))
            if math.isnan(logits.sum()) or not np.isfinite(reals).all():
                raise DivergedError
            if rng:
                logits, reals = self._with_noise(logits, reals, rng)
        choices = logits.argmax(-1)
        if reals.shape[1]:
            return np.concatenate([choices, reals], 1, dtype=np.float32, casting="unsafe")
        return choices[:, 0] if choices.shape[1] == 1 else choices

    def update_scales(self, obs: Array) -> None:
        if self.features is not None:
            return
        numbers, pictures = self._split(torch.as_tensor(obs))
        self.observation_scale.update(numbers)
        for scale, pixels in zip(self.image_scales, pictures, strict=True):
            scale.update(
                pixels[np.linspace(0, len(obs) - 1, min(len(obs), _MAX_IMAGES_FOR_SCALE), dtype=int)].flatten()
            )

    @contextmanager
    def learning(self) -> Iterator[None]:
        """Dropout and batch normalisation in the user's module are in training mode only while it learns."""
        for module in self._trained:
            module.training = True
        try:
            yield
        finally:
            for module in self._trained:
                module.training = False

    def get_weights(self) -> list[Array]:
        return [tensor.cpu().numpy().copy() for tensor in self.state_dict().values()]

    def set_weights(self, weights: Sequence[Array]) -> None:
        own = self.state_dict().values()
        if [each.shape for each in own] != [each.shape for each in weights]:
            raise TunerError(
                "The weights are of a network of another shape. A trial that goes on from a checkpoint needs the "
                "same network, hidden, frame_stack and spaces."
            )
        for tensor, values in zip(own, weights, strict=True):
            tensor.copy_(torch.as_tensor(np.require(values, requirements="W")))

    def _with_noise(self, logits: Array, reals: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        return logits, reals

    def _count_features(self) -> int:
        with torch.no_grad():
            return self._inputs(torch.zeros(2, self.observations.size)).shape[1]

    def _inputs(self, obs: Any) -> Tensor:
        rows = torch.as_tensor(obs, device=self.device).float()
        if self.features is not None:
            # A copy, since the module may scale its input in place.
            return self.features(self.observations.unflatten(rows.clone())).reshape(rows.shape[0], -1)
        if not self._image_shapes:
            return self.observation_scale(rows)
        numbers, pictures = self._split(rows)
        parts = zip(self.convolutions, self.image_scales, pictures, self._image_shapes, strict=True)
        features = [
            layers(images.as_planes(scale(pixels).reshape(*pixels.shape[:2], *shape), shape))
            for layers, scale, pixels, shape in parts
        ]
        return torch.cat([self.observation_scale(numbers), *features] if numbers.shape[1] else features, 1)

    def _split(self, rows: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The numbers that belong to no image, and the pixels of each image."""
        if not self._image_shapes:
            return rows, []
        columns = list(zip(self.observations.columns(rows), self.observations.is_image, strict=True))
        numbers = [column.flatten(1) for column, is_image in columns if not is_image]
        return torch.cat(numbers, 1) if numbers else rows[:, :0], [column for column, is_image in columns if is_image]

    def _by_head(self, outputs: Tensor) -> Tensor:
        if self._is_padded:
            return outputs[:, self._logit_index].masked_fill(~self._is_choice, -1e30)
        return outputs[:, : self._num_logits].reshape(outputs.shape[0], *self._is_choice.shape)


class ActorCritic(Network):
    """Each head is a categorical distribution, and each real number a normal one.

    The critic predicts standardised returns, so that no setting depends on the size of the rewards.
    """

    def __init__(
        self, observations: Observations, actions: Actions, hidden: Sequence[int], features: nn.Module | None = None
    ) -> None:
        super().__init__(observations, actions, features)
        inputs = self._count_features()
        self.actor = _layers([inputs, *hidden, self._num_logits + actions.num_reals], nn.Tanh, last_gain=0.01)
        self.critic = _layers([inputs, *hidden, 1], nn.Tanh, last_gain=1)
        self.log_sd = nn.Parameter(torch.full([actions.num_reals], -0.5)) if actions.num_reals else None
        self.return_scale = Scale()

    def greedy(self, obs: Any) -> tuple[Tensor, Tensor]:
        outputs = self.actor(self._inputs(obs))
        return self._by_head(outputs), outputs[:, self._num_logits :]

    def value(self, obs: Any) -> Tensor:
        return self._value(self._inputs(obs))

    def log_prob_and_value(self, obs: Any, actions: Tensor) -> tuple[Tensor, Tensor]:
        inputs = self._inputs(obs)
        return self._log_prob_and_entropy(inputs, actions)[0], self._value(inputs)

    def assess(self, obs: Any, actions: Tensor, returns: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each action's log-probability, the mean entropy, and the critic's loss."""
        inputs = self._inputs(obs)
        value_loss = (self.critic(inputs).squeeze(-1) - self.return_scale(returns)).square().mean()
        return *self._log_prob_and_entropy(inputs, actions), value_loss

    def _value(self, inputs: Tensor) -> Tensor:
        return self.critic(inputs).squeeze(-1) * self.return_scale.sd + self.return_scale.mean

    def _log_prob_and_entropy(self, inputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        outputs, actions, heads = self.actor(inputs), actions.reshape(len(actions), -1), len(self._is_choice)
        log_prob = entropy = 0.0
        if heads:
            log_probs = self._by_head(outputs).log_softmax(-1)
            log_prob = log_probs.gather(-1, actions[:, :heads, None].long()).sum((1, 2))
            entropy = -(log_probs.exp() * log_probs).sum() / len(actions)
        if self.log_sd is not None:
            normaliser = self.log_sd + math.log(2 * math.pi) / 2
            deviations = (actions[:, heads:] - outputs[:, self._num_logits :]) / self.log_sd.exp()
            log_prob = log_prob - (deviations.square() / 2 + normaliser).sum(-1)
            entropy = entropy + (normaliser + 0.5).sum()
        return log_prob, entropy

    def _with_noise(self, logits: Array, reals: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        if self.log_sd is not None:
            reals = reals + self.log_sd.exp().cpu().numpy() * rng.standard_normal(reals.shape, np.float32)
        return logits + rng.gumbel(size=logits.shape), reals  # the Gumbel-max trick draws from the softmax


class QNetwork(Network):
    """A duelling network: one output is the state's value, and the others are the actions' advantages.

    Wang et al. (2016), "Dueling Network Architectures for Deep Reinforcement Learning". Each combination of a
    compound action has an output of its own. Where there are too many, the advantages of several heads are added.
    """

    max_joint_actions = 1024

    def __init__(
        self, observations: Observations, actions: Actions, hidden: Sequence[int], features: nn.Module | None = None
    ) -> None:
        super().__init__(observations, actions, features)
        self.layers = _layers([self._count_features(), *hidden, 1 + self._num_logits], nn.ReLU, last_gain=0.1)
        self.register_buffer("largest_reward", torch.zeros(()))

    def forward(self, obs: Any) -> Tensor:
        """Each head's share of the action values, the heads one after another."""
        outputs = self.layers(self._inputs(obs))
        heads = outputs[:, 1:].split(self.actions.head_sizes, 1)
        return outputs[:, :1] / len(heads) + torch.cat([head - head.mean(1, keepdim=True) for head in heads], 1)

    def greedy(self, obs: Any) -> tuple[Tensor, Tensor]:
        outputs = self.layers(self._inputs(obs))
        return self._by_head(outputs[:, 1:]), outputs[:, :0]

    def update_reward_scale(self, rewards: Array) -> None:
        self.largest_reward.clamp_(min=float(np.abs(rewards).max()))

    def td_errors(self, batch: dict[str, Tensor], target: QNetwork) -> Tensor:
        """Double Q-learning: this network picks the next action, and the target network values it.

        van Hasselt, Guez and Silver (2016), "Deep Reinforcement Learning with Double Q-learning".
        Rewards are scaled if the largest lies outside the range that the initial weights and `lr` suit.
        """
        largest = float(self.largest_reward) or 1.0
        rewards = batch["reward"] * (min(max(largest, _REWARD_RANGE[0]), _REWARD_RANGE[1]) / largest)
        with torch.no_grad():
            best = self.greedy(batch["next_obs"])[0].argmax(-1)
            td_target = rewards + batch["discount"] * target._value_of(batch["next_obs"], best)
        return self._value_of(batch["obs"], batch["action"].reshape(best.shape)) - td_target

    def _value_of(self, obs: Tensor, choices: Tensor) -> Tensor:
        return self(obs).gather(1, choices + self._logit_index[:, 0]).sum(1)


NETWORKS: dict[str, type[ActorCritic | QNetwork]] = {"actor_critic": ActorCritic, "q": QNetwork}


def tensors(batch: dict[str, Array], device: torch.device) -> dict[str, Tensor]:
    return {name: torch.as_tensor(values, device=device) for name, values in batch.items()}


def standardised(advantages: Tensor) -> Tensor:
    centred = advantages.double() - advantages.double().mean()
    return (centred / centred.square().mean().sqrt().clamp(min=1e-30)).float()


def _layers(widths: list[int], activation: Any, last_gain: float) -> Any:
    linears = [nn.Linear(fan_in, fan_out) for fan_in, fan_out in itertools.pairwise(widths)]
    for layer in linears:
        nn.init.orthogonal_(layer.weight, last_gain if layer is linears[-1] else math.sqrt(2))
        nn.init.zeros_(layer.bias)
    return nn.Sequential(*[module for layer in linears for module in (layer, activation())][:-1])
