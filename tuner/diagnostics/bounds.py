"""The parameters whose best value sits at a bound of their range."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tuner.analysis.parameters import Parameter
from tuner.analysis.results import Results
from tuner.common.values import is_number
from tuner.space.domains import Choice, Continuous, Grid, Searchable, Stepped

POPULATIONS = ("pbt", "pb2")
_MAX_VALUES = 150  # of a parameter; so a value within 3 / 150 of the range always counts as near its bound


class AtBound(NamedTuple):
    parameter: Parameter
    best: float
    bound: float
    is_upper: bool

    @property
    def side(self) -> str:
        return "upper" if self.is_upper else "lower"


def at_bounds(results: Results) -> Iterator[AtBound]:
    """A parameter that does not matter is often at a bound by chance, so the other good trials must lean that way."""
    ranking = results.ranking
    trials = [entry.trial.number for entry in ranking]
    if len(trials) < 3 or ranking[0].scores == ranking[-1].scores or results.scheduler.get("type") in POPULATIONS:
        return
    for parameter in results.parameters:
        on = [trial for trial in trials if trial in parameter.values]
        if not parameter.is_numeric or len(on) < 3 or on[0] != trials[0]:
            continue
        best = parameter.values[on[0]]
        # Where branches share a name, the best value is at a bound only if it is so in each that could hold it.
        domains = [each for each in map(_ordered, parameter.domains) if each and best in each]
        for is_upper in (False, True):
            if domains and all(_leans(domain, [parameter.values[t] for t in on], is_upper) for domain in domains):
                bound = domains[0].from_unit(float(is_upper))
                if any(value > bound if is_upper else value < bound for value in map(parameter.values.__getitem__, on)):
                    continue  # the range was once wider, and what lies beyond did worse
                yield AtBound(parameter, best, bound, is_upper)


def _ordered(domain: Any) -> Searchable | None:
    if isinstance(domain, Choice | Grid) and all(map(is_number, domain.options)):
        domain = Choice("ordinal", sorted(set(domain.options)))
    elif not isinstance(domain, Continuous | Stepped):
        return None
    return domain if (domain.size or 3) > 2 else None


def _leans(domain: Searchable, values: Sequence[float], is_upper: bool) -> bool:
    """Whether the best value is at or near that bound, with the next best close by. `values` are best first."""
    inside = itertools.islice((value for value in values if value in domain), _MAX_VALUES)
    gaps = [abs(domain.to_unit(value) - is_upper) for value in inside]
    is_coarse = domain.size is not None and domain.size <= 30
    is_near = not is_coarse and gaps[0] <= min(3 / len(gaps), 0.1)
    good = gaps[: min(max(len(gaps) // 5, 2), 10)]
    return (is_near or values[0] == domain.from_unit(float(is_upper))) and statistics.fmean(good) <= gaps[0] + 0.2
