"""A search space as a searcher sees it: a unit cube, with one dimension for each domain."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tuner.common.values import is_number, same, unboxed
from tuner.errors import InputError, KeyPath, brief, did_you_mean, dotted
from tuner.space.conditions import Condition
from tuner.space.domains import Choice, Computed, Searchable, Stepped
from tuner.space.tree import Shared, children, describe, rebuilt
from tuner.space.wandb_distributions import WandbDistribution

if TYPE_CHECKING:
    import numpy as np

Point = Sequence[float]
Fixed = dict[int, Any]  # by dimension: the exact number, or the index of the option


@dataclass(frozen=True, eq=False)
class Dimension:
    """A dimension is one domain of a space, and one coordinate of its points.

    `index` is its position in a point, and `path` has the keys that lead to it in a config. If the domain is inside an
    option of a choice, `parent` has the index of that choice's dimension and the index of the option.
    """

    index: int
    path: KeyPath
    domain: Searchable
    parent: tuple[int, int] | None
    branches: list[Any] = field(default_factory=list, repr=False)
    first_equal: list[int] = field(default_factory=list, repr=False)  # an option may be listed twice

    @property
    def name(self) -> str:
        """The name is the path joined with dots, such as `optimizer.lr`."""
        return dotted(self.path)


class Space:
    """A space maps the configs of one grid cell to points of the unit cube, and back.

    A point has a number from 0 to 1 for each entry of `dimensions`. In a snapped point, the number of a discrete value
    is the middle of that value's bin, and NaN marks a dimension that a choice has switched off. So two snapped points
    are equal exactly when their configs are.
    """

    def __init__(self, tree: Any, constraint: Callable[[dict[str, Any]], bool] | None = None) -> None:
        self.dimensions: list[Dimension] = []
        # A define-by-run space sets these. A parent's own come before those that depend on it.
        self.conditions: Sequence[Condition] = ()
        self.is_computed = False  # whether sample_from takes part
        self._plan = self._compile(tree, (), None)
        self._constraint = constraint
        self.size = self._count(self._plan)  # the number of configs; None if it has no end

    def __len__(self) -> int:
        return len(self.dimensions)

    def sample(self, rng: np.random.Generator) -> list[float]:
        """Return a random point. Its values follow the distributions of the domains."""
        return rng.random(len(self.dimensions)).tolist()

    def decode(self, point: Point) -> dict[str, Any]:
        """Return the config at this point."""
        return self.realise(point)[0]

    def snap(self, point: Point) -> list[float]:
        """Return the snapped point that stands for the same config as this point."""
        return self.realise(point)[1]

    def encode(self, config: Mapping[str, Any]) -> list[float]:
        """Return the snapped point of a config. A dimension that the config leaves out takes its middle value."""
        return self.realise([0.5] * len(self), self.match(config))[1]

    def allows(self, point: Point) -> bool:
        """Return whether the experiment's constraint accepts the config at this point."""
        # With sample_from a point does not settle the config, so the constraint is checked afterwards.
        return self._constraint is None or self.is_computed or bool(self._constraint(self.decode(point)))

    def realise(self, point: Point, fixed: Fixed | None = None) -> tuple[dict[str, Any], list[float]]:
        """Return the config at a point, and its snapped point.

        `fixed` has values to use instead of the point's, in the form that `match` returns.
        """
        snapped = [math.nan] * len(self.dimensions)
        config = self._build(self._plan, point, fixed or {}, snapped)
        for condition in self.conditions:
            if not condition.holds(snapped[condition.parent]):
                snapped[condition.dimension] = math.nan
                config.pop(self.dimensions[condition.dimension].path[0], None)
        return config, snapped

    def match(self, config: Mapping[str, Any]) -> Fixed:
        """Return the values that a whole or partial config gives, by the index of their dimension.

        For a choice, the value is the index of the option. A config from outside the space raises a `ValueError`.
        """
        return self._match(self._plan, dict(config), (), lenient=True)

    def all_points(self) -> Iterator[list[float]]:
        """Yield every snapped point of a finite space."""
        for units in self._enumerate([self._plan]):
            yield [units.get(index, math.nan) for index in range(len(self))]

    def _compile(self, node: Any, path: KeyPath, parent: tuple[int, int] | None) -> Any:
        if isinstance(node, Searchable):
            dimension = Dimension(len(self.dimensions), path, node, parent)
            self.dimensions.append(dimension)
            first_seen: dict[str, int] = {}
            for index, option in enumerate(node.options if isinstance(node, Choice) else ()):
                dimension.branches.append(self._compile(option, path, (dimension.index, index)))
                dimension.first_equal.append(first_seen.setdefault(_identity(option), index))
            return dimension
        self.is_computed |= isinstance(node, Computed)
        if type(node) not in (dict, list, tuple):
            return node
        return rebuilt(node, [self._compile(item, (*path, key), parent) for key, item in children(node)])

    def _build(self, node: Any, point: Point, fixed: Fixed, snapped: list[float]) -> Any:
        kind = type(node)
        if kind is Dimension:
            index, domain = node.index, node.domain
            unit = float(point[index])
            if unit != unit:
                unit = 0.5
            if node.branches:
                option = node.first_equal[fixed[index] if index in fixed else domain.index_at(unit)]
                snapped[index] = domain.unit_of(option)
                return self._build(node.branches[option], point, fixed, snapped)
            value = fixed[index] if index in fixed else domain.from_unit(min(max(unit, 0.0), 1.0))
            snapped[index] = domain.to_unit(value)
            return value
        if kind is dict:
            return {key: self._build(item, point, fixed, snapped) for key, item in node.items()}
        if kind is list or kind is tuple:
            return kind([self._build(item, point, fixed, snapped) for item in node])
        return node.value if kind is Shared else node

    def _match(self, node: Any, value: Any, path: KeyPath, lenient: bool) -> Fixed:
        """When `lenient`, 1 matches 1.0 and a list matches a tuple, since YAML has no tuples."""
        value = unboxed(value)
        if isinstance(node, Dimension):
            return self._match_dimension(node, value, path, lenient)
        if isinstance(node, Computed):
            return {}
        pairs: list[tuple[Any, Any]]
        if type(node) is dict and isinstance(value, Mapping):
            if unknown := [key for key in value if key not in node]:
                raise InputError(f"is not in the config. {did_you_mean(unknown[0], node)}", (*path, unknown[0]))
            if not lenient and len(value) != len(node):
                raise InputError("leaves out keys.", path)
            pairs = list(value.items())
        elif _are_alike_sequences(node, value, lenient):
            pairs = list(enumerate(value))
        else:
            constant = node.value if isinstance(node, Shared) else node
            if same(constant, value) or (lenient and is_number(constant) and is_number(value) and constant == value):
                return {}
            expected = "another shape" if type(node) in (dict, list, tuple) else brief(constant)
            raise InputError(f"got {brief(value)} where the config has {expected}. Make them agree.", path)
        fixed: Fixed = {}
        for key, item in pairs:
            fixed.update(self._match(node[key], item, (*path, key), lenient))
        return fixed

    def _match_dimension(self, dimension: Dimension, value: Any, path: KeyPath, lenient: bool) -> Fixed:
        domain = dimension.domain
        for leniency in (False, True) if lenient else (False,):
            for option, branch in enumerate(dimension.branches):
                try:
                    inner = self._match(branch, value, path, leniency)
                except InputError:
                    continue
                return {dimension.index: option, **inner}
        if dimension.branches or value not in domain:
            raise InputError(
                f"{brief(value)} is outside {brief(domain, 200)}. Change the value or widen the domain.", path
            )
        if isinstance(domain, Stepped):
            return {dimension.index: domain.value_at(domain.index_of(value))}
        return {dimension.index: domain.rounded(value) if isinstance(domain, WandbDistribution) else float(value)}

    def _count(self, node: Any) -> int | None:
        if isinstance(node, Dimension) and not node.branches:
            return node.domain.size
        if isinstance(node, Dimension):
            counts = [self._count(node.branches[option]) for option in set(node.first_equal)]
        else:
            counts = [self._count(item) for _, item in children(node)]
        finite = [count for count in counts if count is not None]
        if len(finite) < len(counts):
            return None
        return sum(finite) if isinstance(node, Dimension) else math.prod(finite)

    def _enumerate(self, nodes: list[Any]) -> Iterator[dict[int, float]]:
        while nodes and not isinstance(nodes[0], Dimension):
            nodes = [item for _, item in children(nodes[0])] + nodes[1:]
        if not nodes:
            yield {}
            return
        dimension, rest = nodes[0], nodes[1:]
        domain = dimension.domain
        for index in sorted(set(dimension.first_equal)) or range(domain.size):
            if dimension.branches:
                unit, later = domain.unit_of(index), [dimension.branches[index], *rest]
            else:
                value = domain.value_at(index) if isinstance(domain, Stepped) else domain.lower
                unit, later = domain.to_unit(value), rest
            for units in self._enumerate(later):
                yield {dimension.index: unit, **units}


def point_of(space: Space, config: dict[str, Any], hint: Point) -> list[float] | None:
    """The snapped point of a trial's whole config; None if the space does not hold it.

    Where several options of a choice could have given a value, the one that the `hint` point has is taken.
    """
    point = [math.nan] * len(space)

    def locate(node: Any, value: Any) -> bool:
        if type(node) in (dict, list, tuple):
            is_alike = type(value) is type(node) and len(value) == len(node)
            has_keys = is_alike and (type(node) is not dict or node.keys() == value.keys())
            return has_keys and all(locate(item, value[key]) for key, item in children(node))
        if type(node) is not Dimension:
            return isinstance(node, Computed) or same(node.value if isinstance(node, Shared) else node, value)
        domain, index = node.domain, node.index
        if not isinstance(domain, Choice):
            point[index] = domain.to_unit(value) if value in domain else math.nan
            return not math.isnan(point[index])
        hinted = [domain.index_at(hint[index])] if len(hint) == len(point) and 0 <= hint[index] <= 1 else []
        for option in itertools.chain(hinted, range(domain.size)):
            before = point.copy()
            if locate(node.branches[option], value):
                point[index] = domain.unit_of(node.first_equal[option])
                return True
            point[:] = before
        return False

    return point if locate(space._plan, config) else None


def point_key(snapped: Point) -> tuple[float, ...]:
    """A snapped point in a form that sets can hold."""
    return tuple(unit if unit == unit else -1.0 for unit in snapped)


def _identity(option: Any) -> str:
    text = repr(describe(option))
    # Two lambdas have the same label, but are not the same option.
    return f"{text}{id(option)}" if "sample_from" in text else text


def _are_alike_sequences(node: Any, value: Any, lenient: bool) -> bool:
    kinds = (list, tuple) if lenient else (type(node),)
    return type(node) in (list, tuple) and type(value) in kinds and len(node) == len(value)
