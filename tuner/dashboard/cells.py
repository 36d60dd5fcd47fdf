"""Users' values as the page gets them: as cells of a table, and as exact text to copy."""

from __future__ import annotations

import json
import math
import re
import zlib
from typing import Any

from tuner import text
from tuner.common.values import only_number, to_json
from tuner.model.objective import is_finite

Cell = float | str | tuple[float, str]  # a pair is a number that JavaScript would write otherwise, and its text
_MAX_CHARACTERS = 200
_WIDTH = 60
_READS_AS_ANOTHER_TYPE = re.compile(r"(?is)[-+]?([\d.]+(e[-+]?\d+)?|nan|inf)|none|true|false|[\[({\"\s].*|.*\s|")


def is_exact_in_javascript(value: Any) -> bool:
    """Whether it is a number that the page reads from JSON unchanged."""
    return (type(value) is float and math.isfinite(value)) or (type(value) is int and abs(value) < 2**53)


def config_cell(value: Any) -> Cell:
    """Different values get different cells: 1, 1.0 and "1", and long ones that start alike."""
    if type(value) is float and math.isfinite(value):
        return (value, repr(value)) if value.is_integer() else value
    if type(value) is int and abs(value) < 1e308:
        return value if abs(value) < 2**53 else (float(value), str(value))
    is_plain_text = type(value) is str and value.isprintable() and not _READS_AS_ANOTHER_TYPE.fullmatch(value)
    whole = value if is_plain_text else _one_line(value)
    if len(whole) <= _MAX_CHARACTERS:
        return whole
    return f"{whole[:_MAX_CHARACTERS]}… #{zlib.crc32(whole.encode()):08x}"


def metric_cell(value: Any) -> Cell:
    value = only_number(value)
    return value if is_exact_in_javascript(value) else repr(value) if type(value) is float else config_cell(value)


def number_cell(value: Any) -> float | None:
    """For a curve. None marks a value that is not a finite number."""
    value = only_number(value)
    return float(value) if type(value) in (int, float) and is_finite(value) else None


def as_python(value: Any, indent: str = "") -> str:
    """Source that gives the same value, unless that holds an object which the journal only names."""
    line = _one_line(value)
    if type(value) not in (dict, list, tuple) or len(line) <= _WIDTH or (type(value) is not dict and _is_flat(value)):
        return line
    inner = f"{indent}    "
    if type(value) is dict:
        items = [f"{_one_line(key)}: {as_python(item, inner)}" for key, item in value.items()]
    else:
        items = [as_python(item, inner) for item in value]
    return "".join([line[0], *(f"\n{inner}{item}," for item in items), f"\n{indent}{line[-1]}"])


def as_json(value: Any) -> str:
    """As `tuner best --json` gives it."""
    return json.dumps(to_json(value))


def _is_flat(items: Any) -> bool:
    return not any(type(item) in (dict, list, tuple) for item in items)


def _one_line(value: Any) -> str:
    if type(value) is dict:
        return "{" + ", ".join(f"{_one_line(key)}: {_one_line(item)}" for key, item in value.items()) + "}"
    if type(value) in (list, tuple):
        items = ", ".join(map(_one_line, value))
        return f"[{items}]" if type(value) is list else f"({items}{',' if len(value) == 1 else ''})"
    if type(value) is float and not math.isfinite(value):
        return f'float("{value}")'
    if type(value) is str and value.isprintable():
        return json.dumps(value, ensure_ascii=False)
    return text.printable(repr(value))
