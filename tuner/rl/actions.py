"""Turns a network's choices and real numbers into an environment's actions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tuner.errors import InputError, dotted
from tuner.rl.nested import leaves, nested
from tuner.rl.trees import Array

_MAX_CHOICES = 256  # a Box of integers with more values than this is learned as a real number, and rounded
_NO_BOUND = 1e12  # a bound of this size stands for none, and so does the largest value of the dtype
_MAX_EXPONENT = 40.0


class _Choices(NamedTuple):
    """A discrete leaf. Each element is one digit of a head's choice, in a mixed radix."""

    heads: Array
    strides: Array
    sizes: Array
    starts: Array

    def decode(self, choices: Any, reals: Any, constant: Callable[[Array], Any]) -> Any:
        return choices[:, constant(self.heads)] // constant(self.strides) % constant(self.sizes) + constant(self.starts)


class _Reals(NamedTuple):
    """A continuous leaf. Between two bounds -1 to 1 spans the range.

    Towards an open side the action grows with sinh: linearly at first, and then fast enough to reach any size.
    """

    columns: slice
    centre: Array
    slope: Array
    growth: Array
    low: Array
    high: Array
    is_whole: bool

    def decode(self, choices: Any, reals: Any, constant: Callable[[Array], Any]) -> Any:
        outputs = reals[:, self.columns]
        values = constant(self.centre) + constant(self.slope) * outputs
        if self.growth.any():
            power = math.e ** outputs.clip(-_MAX_EXPONENT, _MAX_EXPONENT)
            values = values + constant(self.growth) * (power - 1 / power) / 2
        return (values.round() if self.is_whole else values).clip(constant(self.low), constant(self.high))


class Actions:
    """An action space as a network sees it: heads that each make a choice, and then real numbers.

    Neighbouring discrete elements share a head for as long as they have at most `max_joint` combinations.
    """

    def __init__(self, space: Any, max_joint: int = 1, is_format_1: bool = False) -> None:
        self.space, self.leaves = space, leaves(space)
        self.head_sizes: list[int] = []
        self.num_reals = 0
        self.has_open_bounds = False
        self._parts: list[_Choices | _Reals] = []
        for path, leaf in self.leaves:
            if ranges := _whole_ranges(leaf):
                self._parts.append(self._add_choices(*ranges, max_joint))
            elif isinstance(leaf, gym.spaces.Box):
                self._parts.append(self._add_reals(leaf, is_format_1))
            else:
                raise InputError(
                    f"its actions{f' at {dotted(path)}' if path else ''}, {leaf}, are not supported. Build them from "
                    "Discrete, MultiDiscrete, MultiBinary and Box, in any Tuple or Dict.",
                    ("config", "env"),
                )
        if not self.head_sizes and not self.num_reals:
            raise InputError(f"its actions, {space}, leave nothing to choose.", ("config", "env"))

    def decode(self, actions: Array) -> list[Any]:
        """A member of the space for each row of a network's actions."""
        if isinstance(self.space, gym.spaces.Discrete):  # the common case, at a tenth of the cost
            return (actions + int(self.space.start)).tolist()
        columns = [
            column.tolist() if isinstance(leaf, gym.spaces.Discrete) else [column[i, ...] for i in range(len(column))]
            for (_, leaf), column in zip(self.leaves, self._arrays(actions), strict=True)
        ]
        return [nested(self.space, row) for row in zip(*columns, strict=True)]

    def decode_batch(self, actions: Array) -> Any:
        """As a vector environment takes them: with an array for each leaf."""
        return nested(self.space, self._arrays(actions))

    def decode_leaves(self, choices: Any, reals: Any, constant: Callable[[Array], Any]) -> list[Any]:
        """For arrays or tensors of int64 and float64. `constant` turns an array into their kind."""
        return [
            part.decode(choices, reals, constant).reshape(choices.shape[0], *leaf.shape)
            for part, (_, leaf) in zip(self._parts, self.leaves, strict=True)
        ]

    def _arrays(self, actions: Array) -> list[Array]:
        rows, heads = actions.reshape(len(actions), len(self.head_sizes) + self.num_reals), len(self.head_sizes)
        columns = self.decode_leaves(rows[:, :heads].astype(np.int64), rows[:, heads:].astype(float), np.asarray)
        return [column.astype(leaf.dtype) for column, (_, leaf) in zip(columns, self.leaves, strict=True)]

    def _add_choices(self, sizes: Array, starts: Array, max_joint: int) -> _Choices:
        heads, strides = [], []
        for size in sizes.tolist():
            if not self.head_sizes or self.head_sizes[-1] * size > max_joint:
                self.head_sizes.append(1)
            heads.append(len(self.head_sizes) - 1)
            strides.append(self.head_sizes[-1])
            self.head_sizes[-1] *= size
        return _Choices(np.array(heads, np.int64), np.array(strides, np.int64), sizes, starts)

    def _add_reals(self, box: Any, is_format_1: bool) -> _Reals:
        is_whole = box.dtype.kind != "f"
        limit = min(float((np.iinfo if is_whole else np.finfo)(box.dtype).max), _NO_BOUND)
        low, high = box.low.astype(float).ravel(), box.high.astype(float).ravel()
        has_low, has_high = low > -limit, high < limit
        is_open = ~(has_low & has_high)
        lower, upper = np.where(has_low, low, 0), np.where(has_high, high, 0)
        # Beside one bound, the first actions lie inside it by about its own size.
        growth = np.where(is_open, np.maximum(np.abs(lower + upper), 1), 0)
        centre = np.where(is_open, lower + upper + growth * has_low - growth * has_high, (lower + upper) / 2)
        slope = np.where(is_open, 0, (upper - lower) / 2)
        if is_format_1 and is_open.any():  # such a network was trained on the environment's own units
            centre, slope, growth = np.zeros_like(low), np.ones_like(low), np.zeros_like(low)
        self.has_open_bounds |= bool(is_open.any())
        columns = slice(self.num_reals, self.num_reals + low.size)
        self.num_reals += low.size
        largest = float(np.finfo(box.dtype).max) if not is_whole else 2.0**53  # which the cast keeps as it is
        return _Reals(columns, centre, slope, growth, low.clip(-largest), high.clip(None, largest), is_whole)


def _whole_ranges(leaf: Any) -> tuple[Array, Array] | None:
    """For a discrete space: how many values each element has, and its lowest."""
    if isinstance(leaf, gym.spaces.Discrete):
        sizes, starts = leaf.n, leaf.start
    elif isinstance(leaf, gym.spaces.MultiDiscrete):
        sizes, starts = leaf.nvec, leaf.start
    elif isinstance(leaf, gym.spaces.MultiBinary):
        sizes, starts = np.full(leaf.shape, 2), np.zeros(leaf.shape)
    elif isinstance(leaf, gym.spaces.Box) and leaf.dtype.kind != "f":
        sizes, starts = leaf.high.astype(float) - leaf.low + 1, leaf.low
        if (sizes > _MAX_CHOICES).any():
            return None
    else:
        return None
    return np.ravel(sizes).astype(np.int64), np.ravel(starts).astype(np.int64)
