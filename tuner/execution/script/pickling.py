"""cloudpickle, with the files of the script's functions kept for tracebacks. Some of its releases drop them."""

from __future__ import annotations

import os
from types import CodeType
from typing import Any

import cloudpickle


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:
            return _code_in, (value.co_filename, *self.dispatch_table[CodeType](value))
        if value is os.environ or value is os.environb:  # a copy would carry the driver's secrets to every node
            return _environment, (value is os.environb,)
        return super().reducer_override(value)


def _environment(as_bytes: bool) -> Any:
    return os.environb if as_bytes else os.environ


def _code_in(file: str, make: Any, arguments: tuple[Any, ...]) -> CodeType:
    return make(*arguments).replace(co_filename=file)
