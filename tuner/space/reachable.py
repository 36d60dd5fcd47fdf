"""Finds the domains in a value, whatever holds them."""

from __future__ import annotations

import gc
import io
import logging
import sys
import threading
import types
from typing import Any

from tuner.space.domains import Domain
from tuner.space.forms import Form

_ATOMS = frozenset({int, float, bool, str, bytes, type(None)})
# These lead on to the whole program, and so to domains that have nothing to do with the value.
_NOT_DATA = (
    *(types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.MethodType, types.FrameType),
    *(types.GeneratorType, logging.Logger, logging.Handler, io.IOBase, threading.Thread),
)
_MAX_ARRAY_SIZE = 10_000  # a larger array of objects is data


def is_omegaconf(value: Any) -> bool:
    library = sys.modules.get("omegaconf")
    return library is not None and issubclass(type(value), library.Container)


def is_grid_dict(value: Any) -> bool:
    """Whether it is a grid as Ray Tune spells one."""
    return issubclass(type(value), dict) and len(value) == 1 and "grid_search" in value


def domains_within(value: Any) -> dict[int, Any]:
    """The domains anywhere inside the value, by their `id`."""
    return {id(each): each for each in _special_values(value) if not is_omegaconf(each) and type(each) is not Form}


def is_constant(value: Any) -> bool:
    """Whether it holds no domain, no form and no OmegaConf config."""
    return not _special_values(value)


def _special_values(value: Any) -> list[Any]:
    """The domains, forms and OmegaConf configs that can be reached from the value."""
    found, stack = [], [value]
    seen: dict[int, Any] = {}  # it holds the objects, so that no id is used again
    while stack:
        node = stack.pop()
        kind = type(node)  # isinstance would ask a proxy for its class
        if id(node) in seen or issubclass(kind, _NOT_DATA):
            continue
        seen[id(node)] = node
        if issubclass(kind, Domain | Form) or is_grid_dict(node) or kind.__module__ == "ray.tune.search.sample":
            found.append(node)
        elif issubclass(kind, type):
            found += _class_domains(node, None) if node is value else []
        elif is_omegaconf(node):
            found.append(node)
            stack.append(sys.modules["omegaconf"].OmegaConf.to_container(node))
        else:
            stack += [item for item in _contents(node) if type(item) not in _ATOMS]
    return found


def _contents(node: Any) -> list[Any]:
    kind = type(node)
    if kind in (dict, list, tuple):
        items = list(node.values() if kind is dict else node)
        classes = [item for item in items if issubclass(type(item), type)]
        return items + [domain for each in classes for domain in _class_domains(each, None)]
    numpy = sys.modules.get("numpy")
    if numpy is not None and kind is numpy.ndarray:
        return list(node.flat) if node.dtype == object and node.size <= _MAX_ARRAY_SIZE else []
    return gc.get_referents(node) + (_class_domains(kind, node) if hasattr(kind, "__weakref__") else [])


def _class_domains(kind: type, instance: Any) -> list[Any]:
    """Class attributes, as in `class Config: lr = uniform(0, 1)`, unless the instance has its own."""
    return [
        item
        for owner in kind.__mro__[:-1]
        for name, item in vars(owner).items()
        if issubclass(type(item), Domain) and (instance is None or getattr(instance, name, None) is item)
    ]
