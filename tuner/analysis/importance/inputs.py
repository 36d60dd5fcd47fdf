"""Parameters as a model's inputs: on their own scales, with what switches them on, and with values to draw."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tuner.analysis.parameters import Parameter
from tuner.search.surrogates.cube import Array
from tuner.space.domains import Choice, Domain, Grid, Searchable

_DEGREE = 12
_JUMPS = np.arange(1, 20) / 20  # for thresholds, around which polynomials would ripple
_MARGIN = 0.1  # of a range: how far beyond the values tried the model is trusted
_GRID = (np.arange(200) + 0.5) / 200


@dataclass(eq=False)
class Input:
    parameter: Parameter
    column: Array  # for each config: its place in the range from 0 to 1, or its category; NaN where it is off
    draws: Array  # equally likely values
    parent: Input | None = None  # the one whose value switches this on
    was_absent: bool = False  # a change to the space added or removed it

    @property
    def degrees(self) -> Array:
        """Of each feature. Categories all count as linear, and jumps have degree 0."""
        numeric = np.append(np.arange(1, _DEGREE + 1), np.zeros(len(_JUMPS)))
        own = numeric if self.parameter.is_numeric else np.ones(len(self.draws))
        return np.append(own, [1] if self.was_absent else [])

    def features(self, values: Array) -> Array:
        """With a mean of 0 over the draws, and 0 where it is off: what an option does on average is the choice's."""
        is_off = np.isnan(values)[:, None]
        own = np.where(is_off, 0, self._basis(np.nan_to_num(values)) - self._basis(self.draws).mean(axis=0))
        return np.hstack([own, 2 * is_off]) if self.was_absent else own

    def _basis(self, values: Array) -> Array:
        if not self.parameter.is_numeric:
            return np.sqrt(len(self.draws)) * (values[:, None] == self.draws)
        polynomials = np.polynomial.legendre.legvander(2 * values - 1, _DEGREE) * np.sqrt(
            2 * np.arange(_DEGREE + 1) + 1
        )
        return np.hstack([polynomials[:, 1:], 2 * (values[:, None] > _JUMPS)])

    def where_on(self, values: Array, parent_values: Array) -> Array:
        """NaN where it was off in the trial whose parent's value is nearest."""
        assert self.parent
        seen, first = np.unique(self.parent.column, return_index=True)
        nearest = np.nan_to_num(np.abs(parent_values[:, None] - seen), nan=np.inf).argmin(axis=1)
        return np.where(np.isnan(parent_values + self.column[first[nearest]]), np.nan, values)


def inputs_of(parameters: Sequence[Parameter], trials: Sequence[int]) -> tuple[list[Input], list[str]]:
    """Parents come before their children. The notes name the parameters that cannot have a share of their own."""
    inputs: list[Input] = []
    followers: dict[str, list[str]] = defaultdict(list)
    notes = []
    for parameter in sorted(parameters, key=lambda each: (not each.is_selector, not each.domains, len(each.branch))):
        places = np.array([parameter.positions.get(trial, np.nan) for trial in trials])
        if not parameter.domains and not parameter.is_selector:  # an option's constant, or computed
            if leader := next((each for each in inputs if _follows(places, parameter, each)), None):
                followers[leader.parameter.name].append(parameter.name)
                continue
            if not parameter.is_numeric and len(parameter.categories) > max(len(trials) / 2, 8):
                notes.append(f"It leaves out {parameter.name}, which is different in most trials and not a number.")
                continue
        inputs.append(_input(parameter, trials, places, _parent(places, parameter, inputs)))
    for name, others in followers.items():
        notes.append(f"The share of {name} includes what changes only with it: {', '.join(others)}.")
    return inputs, notes


def _input(parameter: Parameter, trials: Sequence[int], places: Array, parent: Input | None) -> Input:
    is_on = ~np.isnan(places)
    was_absent = parent is None and np.count_nonzero(np.diff(is_on)) in (1, 2)
    if not parameter.is_numeric:
        return Input(parameter, places, np.unique(places[is_on]), parent, was_absent)
    groups, values = [is_on], np.array([parameter.values.get(trial) for trial in trials], dtype=object)
    selector = parent if parent and not parent.parameter.is_numeric else None
    if selector and not _is_one_domain(parameter):  # each option's range is scaled by itself
        groups = [is_on & (selector.column == option) for option in selector.draws]
    column, draws = np.full(len(trials), np.nan), []
    for group in groups:
        if len(set(values[group])) > 1:
            column[group], own = _scaled(list(values[group]), parameter.domains)
            draws.append(np.quantile(own, _GRID, method="inverted_cdf"))
    return Input(parameter, column, np.concatenate(draws) if draws else _GRID, parent, was_absent)


def _is_one_domain(parameter: Parameter) -> bool:
    domains = {repr(domain): domain for domain in parameter.domains}
    if len(domains) != 1:
        return False
    [domain] = domains.values()
    return not isinstance(domain, Searchable) or all(value in domain for value in parameter.values.values())


def _scaled(values: list[Any], domains: Sequence[Domain]) -> tuple[Array, Array]:
    """Places from 0 to 1, and equally likely places: the space's own, and not those that a searcher preferred."""
    ranges = {repr(each): each for each in domains if isinstance(each, Searchable) and not isinstance(each, Choice)}
    holding = [each for each in ranges.values() if all(value in each for value in values)]
    if holding:
        narrowest = max(holding, key=lambda each: each.to_unit(max(values)) - each.to_unit(min(values)))
        places = np.array([narrowest.to_unit(value) for value in values])
        draws = np.array([narrowest.to_unit(narrowest.from_unit(unit)) for unit in _GRID])
        return places, draws[(places.min() - _MARGIN <= draws) & (draws <= places.max() + _MARGIN)]
    _, index, counts = np.unique(np.array(values, dtype=float), return_inverse=True, return_counts=True)
    if domains and all(isinstance(each, Choice | Grid) for each in domains):
        ranks = (np.arange(len(counts)) + 0.5) / len(counts)
        return ranks[index], ranks
    places = ((counts.cumsum() - counts / 2) / len(values))[index]
    return places, places


def _parent(places: Array, parameter: Parameter, earlier: Sequence[Input]) -> Input | None:
    """Found from the trials, since a define-by-run objective declares no conditions."""
    is_on = ~np.isnan(places)
    around = [
        each
        for each in reversed(earlier)
        if each.parameter.is_selector and parameter.path[: len(each.parameter.branch)] == each.parameter.branch
    ]
    for each in around if around or is_on.all() else earlier:
        has_value = ~np.isnan(each.column)
        if has_value[is_on].all() and _is_function(is_on[has_value], each.column[has_value]):
            switches = np.count_nonzero(np.diff(is_on[has_value][np.argsort(each.column[has_value])]))
            if around or _has_repeats(each.column[has_value]) or switches == 1:
                return each
    return None


def _follows(places: Array, parameter: Parameter, leader: Input) -> bool:
    is_on = ~np.isnan(places)
    own, theirs = places[is_on], leader.column[is_on]
    if np.isnan(theirs).any() or not _is_function(own, theirs):
        return False
    if leader.parameter.branch and parameter.branch == leader.parameter.branch:
        return True
    steps = np.diff(own[np.argsort(theirs)])
    return len(own) >= 8 and (_has_repeats(theirs) or bool((steps >= 0).all() or (steps <= 0).all()))


def _is_function(values: Array, of: Array) -> bool:
    return len(set(zip(of, values, strict=True))) == len(set(of))


def _has_repeats(values: Array) -> bool:
    """Anything is a function of values that are all different."""
    return len(set(values)) <= len(values) / 3
