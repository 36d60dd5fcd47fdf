"""The `metrics` argument, which every training library's callback takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tuner.errors import InputError, brief

Metrics = str | Sequence[str] | Mapping[str, str] | None


def metric_names(metrics: Metrics) -> dict[str, str]:
    """The library's name of each metric, by the name to report it under. Empty means all metrics."""
    names: Any = [metrics] if isinstance(metrics, str) else metrics or ()
    if isinstance(names, Mapping | Sequence):
        pairs = list(names.items() if isinstance(names, Mapping) else zip(names, names, strict=True))
        if all(isinstance(name, str) for pair in pairs for name in pair):
            return dict(pairs)
    raise InputError(
        f"must be a name, a list of names, or a dict of new name: name, got {brief(metrics)}.", ("metrics",)
    )
