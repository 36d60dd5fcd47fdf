"""Pickles the user's functions and classes with their code, and not by name."""

from __future__ import annotations

import functools
import io
import pickle
import random
import sys
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
import torch

from tuner.execution import session
from tuner.execution.import_by_name import is_users_file

_CACHED_FUNCTION = type(functools.cache(len))
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
_LARGE_BYTES = 2**22
# Tried in turn, since code that uses a lock, say, can only be named.
_BY_VALUE: tuple[tuple[type, ...], ...] = ((type, FunctionType, ModuleType), (type, FunctionType), ())


def dumps_with_code(value: Any) -> bytes:
    """It loads without the user's files, and as it was, whatever has become of them."""
    pickler = _dump(value, _Pickler)
    if pickler.kinds != _BY_VALUE[0]:
        session.warn(
            "policy needs files",
            "The code of network or preprocess uses something that cannot be pickled, so checkpoints only name it. "
            "To load the policy, keep those files as they are, and importable.",
        )
    return pickler.file.getvalue()


class Copier:
    """Makes copies of a callable that share no memory of calls: in attributes, a closure, defaults or its globals.

    They share classes, modules, random generators, a model's parameters and large tables.
    """

    def __init__(self, original: Any) -> None:
        self._original = original
        pickler = _dump(original, _SharingPickler)
        self._data, self._shared = pickler.file.getvalue(), pickler.shared

    def __reduce__(self) -> tuple[Any, ...]:
        return Copier, (self._original,)

    def __call__(self) -> Any:
        return _SharingUnpickler(self._data, self._shared).load()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles by value whatever is of these kinds and comes from the user's files."""

    def __init__(self, kinds: tuple[type, ...]) -> None:
        self.file, self.kinds = io.BytesIO(), kinds
        super().__init__(self.file)
        self.shared: list[Any] = []
        self.registered: list[ModuleType] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _CACHED_FUNCTION) and self.kinds:
            home = sys.modules.get(value.__module__)  # None if it was itself loaded by value
            if home is None or self._register(home):
                return functools.lru_cache, (value.__wrapped__,)
        if isinstance(value, self.kinds):
            self._register(value if isinstance(value, ModuleType) else sys.modules.get(value.__module__))
        return super().reducer_override(value)

    def _register(self, module: ModuleType | None) -> bool:
        path = getattr(module, "__file__", None) or ""
        if module is None or not path.endswith(".py") or not is_users_file(path):
            return False
        if module.__name__ in sys.modules and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            self.registered.append(module)
        return True


class _SharingPickler(_Pickler):
    def persistent_id(self, value: Any) -> int | None:
        # A buffer of frames starts as zeros. A table is made read-only, so that a wrong guess cannot pass unseen.
        if type(value) is np.ndarray and value.nbytes >= _LARGE_BYTES and value.any():
            value = value.view()
            value.flags.writeable = False
        elif not isinstance(value, (type, ModuleType, torch.nn.Parameter, *_GENERATORS)):
            return None
        self.shared.append(value)
        return len(self.shared) - 1


class _SharingUnpickler(pickle.Unpickler):
    def __init__(self, data: bytes, shared: list[Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._shared = shared

    def persistent_load(self, index: int) -> Any:
        return self._shared[index]


def _dump(value: Any, kind: type[_Pickler], attempt: int = 0) -> _Pickler:
    pickler = kind(_BY_VALUE[attempt])
    try:
        pickler.dump(value)
        return pickler
    except (pickle.PicklingError, TypeError, ValueError):
        if not pickler.kinds:
            raise
    finally:
        for module in pickler.registered:
            cloudpickle.unregister_pickle_by_value(module)
    return _dump(value, kind, attempt + 1)
