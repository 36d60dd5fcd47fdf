"""The validators that only settings need. They are built from those in `tuner.common.validators`."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from typing import Any

from tuner.common.validators import one_of, one_or_list, refuse, text, whole
from tuner.common.values import is_number, unboxed
from tuner.errors import InputError, brief
from tuner.model.resources import Resources
from tuner.space.opening import opened_config
from tuner.storage.locations import location_of


def concurrency(value: Any) -> int | None:
    return None if is_number(value) and value == 0 else whole(1)(value)  # Ray Tune's 0 is no limit


def flag_or_auto(value: Any) -> bool | str:
    if isinstance(value, str) and value.lower() == "auto":
        return "auto"
    if isinstance(value := unboxed(value), bool):
        return value
    raise refuse('true, false or "auto"', value)


def name_or_false(value: Any) -> str | bool:
    if unboxed(value) is False:
        return False
    if not isinstance(value, str):
        raise refuse('the name of a reported value, such as "time_total_s", or false', value)
    return text(value)


metrics = one_or_list(text)
modes = one_or_list(one_of("min", "max"))


def config(value: Any) -> dict[Any, Any]:
    if (opened := opened_config(value)) is None:
        error = refuse("a dict of parameter names", value)
        is_object = hasattr(value, "__dict__") or hasattr(value, "__slots__")
        raise InputError(f'{error} Put it under a name, as in {{"args": ...}}.') if is_object else error
    return opened


def folder_name(value: Any) -> str:
    name = text(str(value) if isinstance(value, int) and not isinstance(value, bool) else value)
    if os.sep in name or name in (".", "..") or len(name.encode()) > 255:
        raise InputError(f"must be the name of one folder, got {brief(name)}. Put the rest in storage_path.")
    return name


def folder(value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise refuse("a path", value)
    return location_of(text(os.fspath(value)))


def resources(value: Any) -> Any:
    parsed = Resources.parse(value)
    bundles = [{"custom_resources": _custom(b), **_standard(b)} if _custom(b) else _standard(b) for b in parsed.bundles]
    return bundles if parsed.strategy == "PACK" else {"bundles": bundles, "strategy": parsed.strategy}


def _standard(bundle: dict[str, float]) -> dict[str, Any]:
    return {name.lower(): amount for name, amount in bundle.items() if name in ("CPU", "GPU", "memory")}


def _custom(bundle: dict[str, float]) -> dict[str, float]:
    return {name: amount for name, amount in bundle.items() if name not in ("CPU", "GPU", "memory")}


def code(value: Any) -> Any:
    if isinstance(value, str) or callable(value):
        return value
    raise refuse("a function, or its name as file.py:name", value)


def stop(value: Any) -> Any:
    if not isinstance(value, Mapping):
        if isinstance(value, str) or callable(value):
            return value
        raise refuse('a dict such as {"training_iteration": 100}, a function or a Stopper', value)
    limits = {}
    for name, limit in value.items():
        if not isinstance(limit := unboxed(limit), int | float) or limit != limit or abs(limit) == math.inf:
            raise refuse("a finite number", limit).under(name)
        limits[text(name)] = limit
    return limits


def anything(value: Any) -> Any:
    return value


def folders(value: Any) -> list[str]:
    """One or several, as absolute paths."""
    return [folder(each) for each in (value if isinstance(value, list | tuple) else [value])]
