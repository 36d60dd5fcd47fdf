"""Code by name: `file.py:attribute` or `module:attribute`."""

from __future__ import annotations

import ast
import hashlib
import importlib
import importlib.machinery
import importlib.util
import os
import sys
import sysconfig
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from tuner.errors import InputError, did_you_mean

TUNER_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_LIBRARY_FOLDERS = (*(sysconfig.get_path(name) + os.sep for name in ("stdlib", "platstdlib")), TUNER_FOLDER)


def is_users_file(path: str) -> bool:
    """False for the files of Python, of tuner and of installed packages."""
    return not path.startswith(_LIBRARY_FOLDERS) and "-packages" + os.sep not in path


def split_reference(reference: str) -> tuple[str, str]:
    source, _, attribute = reference.rpartition(":")
    if not source or not attribute:
        raise InputError(f"{reference!r} does not name code. Write file.py:name or module:name, as in train.py:train.")
    return source, attribute


def anchored(reference: str, folder: str) -> str:
    """The reference with its file made absolute. A module that lies in `folder` is named by its file."""
    source, attribute = split_reference(reference)
    if source.endswith(".py"):
        return f"{os.path.abspath(os.path.join(folder, os.path.expanduser(source)))}:{attribute}"
    stem = os.path.join(os.path.abspath(folder), *source.split("."))
    for path in (f"{stem}.py", os.path.join(stem, "__init__.py")):
        if os.path.isfile(path):
            return f"{path}:{attribute}"
    return reference


def load(reference: str) -> Any:
    source, attribute = split_reference(reference)
    if source.endswith(".py") and os.path.isabs(source) and not os.path.isfile(source):
        # Another node has a copy of the user's files, under a prefix.
        copies = (os.path.join(entry, os.path.basename(source)) for entry in sys.path)
        source = next((path for path in copies if path.endswith(source) and os.path.isfile(path)), source)
    if source.endswith(".py") and not os.path.isfile(source):
        folder = os.path.dirname(source)
        nearby = [name for name in os.listdir(folder) if name.endswith(".py")] if os.path.isdir(folder) else []
        hint = did_you_mean(os.path.basename(source), sorted(nearby)[:20]) if nearby else "Check the path."
        raise InputError(f"there is no file {source}. {hint}")
    try:
        found: Any = _import_file(source) if source.endswith(".py") else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise InputError(f"importing {source} failed: {_import_problem(error)}") from error
    for name in attribute.split("."):
        try:
            is_there = hasattr(found, name)
        except ImportError as error:  # a module that imports its parts on first use
            raise InputError(f"importing {source} failed: {error}") from error
        if not is_there:
            offered = [key for key, value in vars(found).items() if callable(value) and key[0] != "_"]
            raise InputError(f"{source} has no {name!r}. {did_you_mean(name, offered) if offered else 'Define it.'}")
        found = getattr(found, name)
    return found


def reference_to(value: Any) -> str | None:
    """How another process can find a function or class. None for what a script defines or builds."""
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    name = getattr(value, "__qualname__", None)
    if module is None or module.__name__ == "__main__" or not isinstance(name, str):
        return None
    if getattr(module, name, None) is not value:
        return None
    path = getattr(module, "__file__", None) or ""
    return f"{os.path.abspath(path) if path.endswith('.py') and is_users_file(path) else module.__name__}:{name}"


def _import_file(path: str) -> ModuleType:
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("__file__") == path and module.__name__ != "__main__":
            return module
    folder, stem = os.path.split(path.removesuffix(".py").removesuffix(os.sep + "__init__"))
    parts = [stem]
    while os.path.isfile(os.path.join(folder, "__init__.py")):
        folder, package = os.path.split(folder)
        parts.insert(0, package)
    if folder not in sys.path:
        sys.path.insert(0, folder)  # as for a script, so that it can import its neighbours
    importlib.invalidate_caches()
    if os.path.dirname(path) not in sys.path and _imports_a_neighbour(path):
        sys.path.append(os.path.dirname(path))  # a script in a package; last, so that it shadows nothing
    name = ".".join(parts)
    if _leads_to(name, path):
        return importlib.import_module(name)
    # The plain name belongs to another module.
    name = f"{stem.replace('.', '_')}_{hashlib.sha256(os.fsencode(path)).hexdigest()[:8]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _imports_a_neighbour(path: str) -> bool:
    """Whether it names a module of its own folder as a script would, without the package."""
    names = []
    for node in ast.walk(ast.parse(Path(path).read_bytes(), path)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    folders = [os.path.dirname(path)]
    return any(importlib.machinery.PathFinder.find_spec(name.partition(".")[0], folders) for name in names)


def _leads_to(name: str, path: str) -> bool:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return False
    return spec is not None and spec.origin == path and name not in sys.stdlib_module_names


def _import_problem(error: BaseException) -> str:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if os.path.isfile(f.filename)]
    own = [frame for frame in frames if is_users_file(frame.filename)]
    where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    fix = "Install it, or check the name." if isinstance(error, ModuleNotFoundError) else "Fix that first."
    if isinstance(error, SystemExit):
        fix = 'Put the code that runs the file as a script under `if __name__ == "__main__":`.'
    return f"{type(error).__name__}: {error}{where}. {fix}"
