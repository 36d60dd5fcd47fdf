"""The `config` of a file as a search space: `{loguniform: [1e-4, 1e-1]}` becomes that domain."""

from __future__ import annotations

import inspect
from typing import Any

from tuner.errors import InputError, Path, brief, closest
from tuner.space.constructors import CONSTRUCTORS
from tuner.space.domains import Domain

_WITH_OPTIONS = ("choice", "ordinal", "grid_search")
_CODE_KEYS = ("eval", "sample_from")
# What other tools call them.
_OTHER_NAMES = {"grid": "grid_search", "categorical": "choice", "choices": "choice", "int_uniform": "randint"}


def with_domains(value: Any, path: Path) -> Any:
    if isinstance(value, list):
        return [with_domains(item, (*path, index)) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    if len(path) > 1 and (domain := _domain_in(value, path)):  # at the top, every key is a parameter's name
        return domain
    return {key: with_domains(item, (*path, key)) for key, item in value.items()}


def _domain_in(mapping: dict[Any, Any], path: Path) -> Domain | None:
    if len(mapping) != 1:
        for key, arguments in mapping.items():
            if key in CONSTRUCTORS and isinstance(arguments, list):
                others = ", ".join(str(other) for other in mapping if other != key)
                raise InputError(
                    f"{key} must be the only key here, but there is also {others}. Check the indentation.",
                    path,
                )
        return None
    [(key, arguments)] = mapping.items()
    kind = str(key).lower()
    if kind in _CODE_KEYS and isinstance(arguments, str):
        raise InputError(
            f"{key} is refused: a file's values never run as code. Use a domain such as {{uniform: [0, 1]}}, "
            "or work the value out in the trainable.",
            path,
        )
    if kind in CONSTRUCTORS and kind not in _CODE_KEYS:
        return _construct(kind, arguments, path, key)
    if isinstance(arguments, list) and (meant := _OTHER_NAMES.get(kind) or closest(kind, CONSTRUCTORS, 0.8)):
        raise InputError(f"{key!r} is not a domain. Did you mean {meant!r}?", path)
    return None


def _construct(kind: str, arguments: Any, path: Path, key: Any) -> Domain:
    constructor = CONSTRUCTORS[kind]
    signature = inspect.signature(constructor)
    names = [name for name in signature.parameters if name != "base"]
    try:
        if kind in _WITH_OPTIONS:
            bound = signature.bind(with_domains(arguments, (*path, key)) if isinstance(arguments, list) else arguments)
        elif isinstance(arguments, dict):
            bound = signature.bind(**arguments)
        elif isinstance(arguments, list) and len(arguments) <= len(names):
            bound = signature.bind(*arguments)
        else:
            raise TypeError
    except TypeError:
        raise InputError(f"{kind} takes [{', '.join(names)}], got {brief(arguments)}.", path) from None
    try:
        return constructor(*bound.args, **bound.kwargs)
    except InputError as error:
        raise error.under(*path) from None
