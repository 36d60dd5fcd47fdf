"""Tells the user's own source files from those of Python, tuner and installed packages."""

from __future__ import annotations

import functools
import os
import sys
import sysconfig
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tuner.execution.import_by_name import is_users_file

SCRIPT_NAMES = ("__main__", "__mp_main__")


def own_path_test() -> Callable[[str], bool]:
    """A test of absolute paths. It also knows the packages that `pip install --target` has put on `sys.path`."""
    installed = [sysconfig.get_path("scripts") + os.sep]
    for folder in map(os.path.abspath, sys.path):
        with suppress(OSError):
            if is_users_file(folder + os.sep):
                installed += _installed_in(folder, os.stat(folder).st_mtime_ns)
    prefixes = tuple(installed)
    return lambda path: is_users_file(path) and not (path + os.sep).startswith(prefixes)


def file_of(module: Any) -> str | None:
    """Its source file. A module that loads on first use is not woken."""
    path = namespace_of(module).get("__file__")
    return os.path.abspath(path) if isinstance(path, str) and path.endswith(".py") else None


def namespace_of(value: Any) -> dict[str, Any]:
    """As `vars`, but it runs none of the value's code."""
    try:
        return type.__getattribute__(value, "__dict__") if is_class(value) else _instance_dict(value)
    except (AttributeError, TypeError):
        return {}


def is_class(value: Any) -> bool:
    return issubclass(type(value), type)


def innermost(trainable: Any) -> Any:
    """The function or class inside any `functools.partial`."""
    return innermost(trainable.func) if isinstance(trainable, functools.partial) else trainable


def _instance_dict(value: Any) -> dict[str, Any]:
    return object.__getattribute__(value, "__dict__")


@functools.cache
def _installed_in(folder: str, modified: int) -> list[str]:
    """The packages that pip has installed there. `modified` only keeps the cache fresh."""
    names: set[str] = set()
    for entry in os.listdir(folder):
        if entry.endswith(".dist-info"):
            with suppress(OSError), open(os.path.join(folder, entry, "RECORD"), errors="replace") as record:
                names.update(line.partition(",")[0].partition("/")[0] for line in record)
    return [os.path.join(folder, name, "") for name in names if name.strip()]
