"""Places a config of another space, or of an earlier version of this one, as near as it comes in today's."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tuner.common.keys import FORM_KEY
from tuner.common.values import Placeholder, is_number, label_of, same
from tuner.errors import KeyPath
from tuner.space.domains import Choice, Computed, Continuous, Normal, Stepped
from tuner.space.space import Dimension, Fixed, Space
from tuner.space.tree import Shared, children
from tuner.space.wandb_distributions import WandbDistribution

# A prefix for the place of another experiment's object, so that the journal does not take it for one of our own.
FOREIGN = "source:"
_BELOW_LOG_RANGE = -0.25  # where 0 and less are put, which a log scale has no place for
_FARTHEST = 10.0  # in lengths of the range


@dataclass
class Projection:
    """A dimension that the config says nothing about is in neither `fixed` nor `units`."""

    fixed: Fixed = field(default_factory=dict)  # the nearest values that the space holds
    units: dict[int, float] = field(default_factory=dict)  # below 0 or above 1 for a number outside its range
    differences: dict[KeyPath, tuple[Any, Any]] = field(default_factory=dict)  # (its value, the space's constant)
    agreements: int = 0  # constants that it has too
    misses: float = 0.0  # keys that one side lacks, and options that are gone

    @property
    def outside(self) -> float:
        """How far it lies beyond the ranges, in their lengths."""
        return sum(max(-unit, unit - 1, 0) for unit in self.units.values())

    def add(self, part: Projection) -> None:
        self.fixed.update(part.fixed)
        self.units.update(part.units)
        self.differences.update(part.differences)
        self.agreements += part.agreements
        self.misses += part.misses


def project(space: Space, config: Any) -> Projection:
    """Values are matched by their keys, and objects by their labels."""
    return _project(space._plan, config, ())


def usable_count(spaces: Iterable[Space], configs: Iterable[Any]) -> int:
    """How many configs have a value for some dimension of one of the spaces, and so can teach a searcher there."""
    left = list(configs)
    total = len(left)
    for space in spaces:
        left = [config for config in left if not project(space, config).fixed]
    return total - len(left)


def is_finite_number(value: Any) -> bool:
    return is_number(value) and -1e300 < value < 1e300


def _project(node: Any, value: Any, path: KeyPath) -> Projection:
    if isinstance(node, Dimension):
        return _option(node, value, path) if node.branches else _number(node, value)
    if isinstance(node, Computed):
        return Projection()
    is_dict = type(node) is dict and type(value) is dict
    if is_dict or (type(node) in (list, tuple) and type(value) in (list, tuple)):
        ours, theirs = dict(children(node)), dict(children(value))
        whole = Projection(misses=len((ours.keys() ^ theirs.keys()) - {FORM_KEY}))
        if not is_dict and whole.misses:  # layers [64] are not layers [64, 64] with something left out
            whole.differences[path] = (len(value), len(node))
        for key, item in ours.items():
            if key in theirs and key != FORM_KEY:
                whole.add(_project(item, theirs[key], (*path, key)))
        return whole
    if isinstance(node, Shared):
        return _object(node, value, path)
    if same(node, value) or (is_number(node) and is_number(value) and node == value):
        return Projection(agreements=1, misses=0 if type(node) is type(value) else 0.5)
    return Projection(differences={path: (value, node)})


def _object(node: Shared, value: Any, path: KeyPath) -> Projection:
    if same(node.value, value):
        return Projection(agreements=1)
    if not isinstance(value, Placeholder) or value.label != label_of(node.value):
        return Projection(differences={path: (value, node)})
    # Two lambdas, or two arrays of one shape, have the same label. Then the place decides.
    return Projection(agreements=1, misses=0.25 if value.place.removeprefix(FOREIGN) == node.place else 0.5)


def _number(dimension: Dimension, value: Any) -> Projection:
    domain, index = dimension.domain, dimension.index
    if not is_finite_number(value):
        return Projection(differences={dimension.path: (value, domain)})
    if isinstance(domain, Normal):
        unit = domain.to_unit(value)
        return Projection({index: float(value) if domain.q is None else domain.from_unit(unit)}, {index: unit})
    if isinstance(domain, WandbDistribution):
        unit = domain.to_unit(value)
        return Projection({index: domain.rounded(value) if value in domain else domain.from_unit(unit)}, {index: unit})
    assert isinstance(domain, Continuous | Stepped)
    nearest = min(max(value, domain.lower), domain.upper)
    unit = domain.to_unit(nearest)
    held = domain.from_unit(unit) if isinstance(domain, Stepped) else float(nearest)
    if value != nearest and domain.log and value <= 0:
        unit = _BELOW_LOG_RANGE
    elif value != nearest:
        scale = math.log if domain.log else float
        beyond = (scale(value) - scale(nearest)) / (scale(domain.upper) - scale(domain.lower) or 1)
        unit += min(max(beyond, -_FARTHEST), _FARTHEST)
    return Projection({index: held}, {index: unit})


def _option(dimension: Dimension, value: Any, path: KeyPath) -> Projection:
    domain = dimension.domain
    assert isinstance(domain, Choice)
    fits = {option: _project(dimension.branches[option], value, path) for option in sorted(set(dimension.first_equal))}
    option = _best_fit(fits)
    if option is not None:
        chosen = fits[option]
    elif is_finite_number(value) and (numbers := [each for each in fits if is_finite_number(domain.options[each])]):
        scale = math.log if value > 0 and all(domain.options[each] > 0 for each in numbers) else float
        option = min(numbers, key=lambda each: abs(scale(domain.options[each]) - scale(value)))
        chosen = Projection(misses=1)
    else:
        return Projection(differences={path: (value, domain)})
    chosen.add(Projection({dimension.index: option}, {dimension.index: domain.unit_of(option)}))
    return chosen


def _best_fit(fits: dict[int, Projection]) -> int | None:
    """An option with a changed constant still fits, if it has more in common with the value than any other has."""
    equal = [
        option
        for option, fit in fits.items()
        if not fit.differences and (fit.agreements or fit.fixed or not fit.misses)
    ]
    if equal:
        return min(equal, key=lambda option: (-fits[option].agreements, fits[option].misses, fits[option].outside))
    most = max(fit.agreements for fit in fits.values())
    nearest = [option for option, fit in fits.items() if fit.agreements == most]
    return nearest[0] if most and len(nearest) == 1 else None
