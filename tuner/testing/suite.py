"""Runs a list of checks, and reports every one that fails."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from typing import Any

Check = Callable[[Any], None]


def require(condition: object, problem: str) -> None:
    if not condition:
        raise AssertionError(problem)


def run_checks(checks: Iterable[Check], plugin: Any) -> None:
    failures: dict[str, Exception] = {}
    logger = logging.getLogger("tuner")
    level = logger.level
    logger.setLevel(logging.ERROR)  # the checks run odd experiments on purpose
    try:
        for check in checks:
            try:
                check(plugin)
            except Exception as error:
                failures[check.__name__] = error
    finally:
        logger.setLevel(level)
    if failures:
        listing = "".join(f"\n  {name}: {type(error).__name__}: {error}" for name, error in failures.items())
        raise AssertionError(f"{len(failures)} conformance checks failed:{listing}") from next(iter(failures.values()))
