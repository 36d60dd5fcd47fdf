"""Pickles the user's functions and classes with their code, and not by name."""

from __future__ import annotations

import io
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import torch

from tuner.execution.import_by_name import is_users_file


def dumps_with_code(value: Any) -> bytes:
    """It loads without the user's files, and as it was, whatever has become of them."""
    return _dumps(value, _Pickler)[0]


class Copier:
    """Makes copies of a callable that share no state: not in attributes, a closure, defaults or its globals.

    Classes and a model's parameters are shared.
    """

    def __init__(self, original: Any) -> None:
        self._original = original
        self._pickled: tuple[bytes, list[Any]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Copier, (self._original,)

    def __call__(self) -> Any:
        data, shared = self._pickled = self._pickled or _dumps(self._original, _SharingPickler)
        return _SharingUnpickler(data, shared).load()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, by_value: list[ModuleType] | None) -> None:
        super().__init__(file)
        self.shared: list[Any] = []
        self._by_value = by_value

    def reducer_override(self, value: Any) -> Any:
        if self._by_value is not None and isinstance(value, type | FunctionType):
            module = sys.modules.get(value.__module__)
            path = getattr(module, "__file__", None) or ""
            is_new = value.__module__ not in cloudpickle.list_registry_pickle_by_value()
            if module and is_new and path.endswith(".py") and is_users_file(path):
                cloudpickle.register_pickle_by_value(module)
                self._by_value.append(module)
        return super().reducer_override(value)


class _SharingPickler(_Pickler):
    def persistent_id(self, value: Any) -> int | None:
        if not isinstance(value, type | ModuleType | torch.nn.Parameter):
            return None
        self.shared.append(value)
        return len(self.shared) - 1


class _SharingUnpickler(pickle.Unpickler):
    def __init__(self, data: bytes, shared: list[Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._shared = shared

    def persistent_load(self, index: int) -> Any:
        return self._shared[index]


def _dumps(value: Any, kind: type[_Pickler]) -> tuple[bytes, list[Any]]:
    try:
        with _registrations() as by_value:
            (pickler := kind(file := io.BytesIO(), by_value)).dump(value)
    except (pickle.PicklingError, TypeError, ValueError):  # its code uses a lock, say, so it can only be named
        (pickler := kind(file := io.BytesIO(), None)).dump(value)
    return file.getvalue(), pickler.shared


@contextmanager
def _registrations() -> Iterator[list[ModuleType]]:
    modules: list[ModuleType] = []
    try:
        yield modules
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
