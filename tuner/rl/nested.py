"""Walks spaces that nest `Dict` and `Tuple`, in the order in which Gymnasium flattens them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from tuner.errors import KeyPath


def leaves(space: Any, path: KeyPath = ()) -> list[tuple[KeyPath, Any]]:
    if not isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        return [(path, space)]
    children = space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space)
    return [leaf for key, child in children for leaf in leaves(child, (*path, key))]


def value_at(value: Any, path: KeyPath) -> Any:
    return functools.reduce(operator.getitem, path, value)


def nested(space: Any, values: Iterable[Any], as_dict: Any = dict, as_tuple: Any = tuple) -> Any:
    """One value for each leaf, arranged like the space."""
    values = iter(values)
    if isinstance(space, gym.spaces.Dict):
        return as_dict([(key, nested(child, values, as_dict, as_tuple)) for key, child in space.items()])
    if isinstance(space, gym.spaces.Tuple):
        return as_tuple([nested(child, values, as_dict, as_tuple) for child in space])
    return next(values)


def with_leaves(space: Any, new_leaves: Iterable[Any]) -> Any:
    return nested(space, new_leaves, gym.spaces.Dict, gym.spaces.Tuple)


def rows_of(space: Any, value: Any) -> list[Any] | None:
    """The members of a batch, or None if it is no batch.

    A batch is a list of members, or is laid out as a vector environment's: with an array for each leaf.
    """
    parts = leaves(space)
    if _has_shapes(parts, value):
        return None
    if isinstance(value, list | np.ndarray) and np.iterable(value) and all(_has_shapes(parts, row) for row in value):
        return list(value)
    if not _has_shapes(parts, value, leading_axes=1):
        return None
    return [nested(space, row) for row in zip(*(value_at(value, path) for path, _ in parts), strict=True)]


def _has_shapes(parts: list[tuple[KeyPath, Any]], value: Any, leading_axes: int = 0) -> bool:
    try:
        for path, leaf in parts:
            item = value_at(value, path)
            if isinstance(leaf, gym.spaces.Text) and isinstance(item, str) == bool(leading_axes):
                return False
            if leaf.shape is None:
                continue
            shape = np.shape(item)
            if isinstance(item, Mapping) or len(shape) < leading_axes or shape[leading_axes:] != leaf.shape:
                return False
    except (LookupError, TypeError, ValueError):
        return False
    return True
