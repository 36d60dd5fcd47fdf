"""The space of a define-by-run objective, as far as its trials have asked for it.

A searcher offers a trial a unit, from 0 to 1, for each known name. The trial reads it against the range that it asks
with. Where that range differs between trials, because it depends on other values, the unit itself is searched.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from tuner.common.values import same
from tuner.space.asked import Distribution, domain_of
from tuner.space.conditions import Condition, conditions_for
from tuner.space.constructors import uniform
from tuner.space.domains import Searchable
from tuner.space.projection import project
from tuner.space.space import Point, Space

MAX_NAMES = 200  # a cost cap; further ones are drawn at random
_FIRST_EXAMPLES = 50  # after these, only trials that the conditions get wrong are kept
_MAX_EXAMPLES = 150  # a cost cap


@dataclass(eq=False)
class Asks:
    """What one trial was offered, and what it has asked for."""

    values: dict[str, Any]  # its config
    offer: dict[str, float]
    distributions: dict[str, Distribution] = field(default_factory=dict)
    length: float = 0  # the iteration at which it was stopped; infinite if it returned, and so asked for all it needs


class DiscoveredSpace:
    """Owns the names that were asked for, their domains, and their conditions. `declared` is the user's config."""

    def __init__(self, declared: dict[str, Any]) -> None:
        self._declared, self._declared_space = declared, Space(declared)
        self._distributions: dict[str, Distribution | None] = {}  # None where it differs between trials
        self._asked_at: dict[str, int] = {}  # for the names that today's code has asked for, the latest iteration
        self._examples: list[Asks] = []
        self._conditions: dict[str, list[Condition]] = {}
        self._build()

    def on_code_changed(self) -> None:
        """A range that differs from now on was edited, and does not depend on other values."""
        self._asked_at.clear()
        self._examples.clear()

    def on_ask(self, name: str, distribution: Distribution, iteration: int) -> None:
        is_first = name not in self._asked_at
        if name in self._declared or (name not in self._distributions and len(self._distributions) >= MAX_NAMES):
            return
        self._asked_at[name] = max(iteration, self._asked_at.get(name, 0))
        known = self._distributions.get(name)
        if not same(known, distribution) and (is_first or known is not None):
            self._distributions[name] = distribution if is_first else None
            self._conditions = {}  # they are in units of the old domains
            self._build()
            self._infer_conditions()

    def on_end(self, trial: Asks) -> None:
        if len(self._examples) >= _MAX_EXAMPLES:
            return
        point = self.space.snap(self._units(trial))
        is_wrong = any(
            math.isnan(point[index]) == (name in trial.distributions)
            for name, index in self._index.items()
            if name in trial.distributions or self._would_have_asked(trial, name)
        )
        if is_wrong or len(self._examples) < _FIRST_EXAMPLES:
            self._examples.append(trial)
            self._infer_conditions()

    def offer_at(self, point: Point) -> dict[str, float]:
        return {name: point[index] for name, index in self._index.items() if not math.isnan(point[index])}

    def declared_part(self, config: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in config.items() if key in self._declared}

    def point_of(self, trial: Asks) -> list[float] | None:
        """Its snapped point, with NaN for the names that it knows nothing of. None if it lies outside today's space."""
        units = self._units(trial)
        if math.inf in units:
            return None
        return [snapped if unit == unit else unit for unit, snapped in zip(units, self.space.snap(units), strict=True)]

    def _units(self, trial: Asks) -> list[float]:
        found = project(self._declared_space, {**trial.values})
        has_moved = found.outside or any(
            len(path) == 1 and path[0] in trial.distributions for path in found.differences
        )
        declared = [math.inf if has_moved else found.units.get(i, math.nan) for i in range(len(self._declared_space))]
        return declared + [self._unit(trial, name) for name in self._distributions]

    def _unit(self, trial: Asks, name: str) -> float:
        offered = trial.offer.get(name, math.nan)
        if name not in trial.distributions:
            return offered
        value, domain = trial.values[name], self._domains[name]
        if self._distributions[name] is None:
            domain = domain_of(trial.distributions[name])
        if offered == offered and same(domain.from_unit(offered), value):
            return offered
        return domain.to_unit(value) if value in domain else math.inf

    def _would_have_asked(self, trial: Asks, name: str) -> bool:
        """Whether it came as far as other trials had when they asked for the name."""
        return trial.length > self._asked_at.get(name, math.inf)

    def _build(self) -> None:
        self._domains: dict[str, Searchable] = {
            name: domain_of(each) if each else uniform(0, 1) for name, each in self._distributions.items()
        }
        # A warm start goes by these keys, and must not take a value for a position.
        keys = (name if each else f"{name} (position)" for name, each in self._distributions.items())
        tree = {**self._declared, **dict(zip(keys, self._domains.values(), strict=True))}
        self._index = {name: index for index, name in enumerate(self._domains, len(self._declared_space))}
        self.space = Space(tree)
        self.space.conditions = [each for name in self._index for each in self._conditions.get(name, ())]

    def _infer_conditions(self) -> None:
        dimensions, conditions = self.space.dimensions, dict(self._conditions)
        rows = [(trial, self._row(trial)) for trial in self._examples]
        for name, index in self._index.items():
            if on := [row for trial, row in rows if name in trial.distributions]:
                off = [row for t, row in rows if name not in t.distributions and self._would_have_asked(t, name)]
                conditions[name] = conditions_for(index, [each.domain for each in dimensions], on, off)
        if [*filter(None, conditions.values())] != [*filter(None, self._conditions.values())]:
            self._conditions = conditions
            self._build()

    def _row(self, trial: Asks) -> list[float]:
        names = [*(each.path[0] for each in self._declared_space.dimensions), *self._distributions]
        pairs = zip(names, self._units(trial), strict=True)
        return [unit if name in trial.distributions and unit != math.inf else math.nan for name, unit in pairs]
