"""The distributions of a W&B sweep that no other domain has."""

from __future__ import annotations

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any, NamedTuple

from tuner.common.values import is_number
from tuner.space.domains import TAIL, Searchable, exact

_MAX_EXPONENT = 690


class _Family(NamedTuple):
    """Each function also takes the distribution's two numbers."""

    quantile: Callable[[float, float, float], float]
    cdf: Callable[[float, float, float], float]


def _special() -> Any:
    import scipy.special

    return scipy.special


def _log(value: float) -> float:
    return math.log(value) if value > 0 else -math.inf


FAMILIES = {
    "uniform": _Family(lambda p, low, high: low + p * (high - low), lambda x, low, high: (x - low) / (high - low)),
    "log_uniform_values": _Family(
        lambda p, low, high: math.exp(_log(low) + p * (_log(high) - _log(low))),
        lambda x, low, high: (_log(x) - _log(low)) / (_log(high) - _log(low)),
    ),
    "normal": _Family(lambda p, mu, sd: NormalDist(mu, sd).inv_cdf(p), lambda x, mu, sd: NormalDist(mu, sd).cdf(x)),
    "log_normal": _Family(
        lambda p, mu, sd: math.exp(min(NormalDist(mu, sd).inv_cdf(p), _MAX_EXPONENT)),
        lambda x, mu, sd: NormalDist(mu, sd).cdf(_log(x)),
    ),
    "beta": _Family(
        lambda p, a, b: float(_special().betaincinv(a, b, p)),
        lambda x, a, b: float(_special().betainc(a, b, min(max(x, 0), 1))),
    ),
}


class WandbDistribution(Searchable):
    """With `q`, a draw is rounded to the nearest multiple, which may lie beyond a bound. A whole `q` gives integers."""

    def __init__(self, name: str, first: float, second: float, q: float | None) -> None:
        super().__init__("wandb_distribution", (name, first, second) if q is None else (name, first, second, q))
        self._family, self._numbers, self.q = name.removeprefix("q_"), (first, second), q

    def from_unit(self, unit: float) -> Any:
        value = FAMILIES[self._family].quantile(min(max(unit, TAIL), 1 - TAIL), *self._numbers)
        return self.rounded(value)

    def rounded(self, value: float) -> Any:
        if self.q is None:
            return float(value)
        multiple = round(exact(value) / exact(self.q)) * exact(self.q)
        return int(multiple) if self.q == int(self.q) else float(multiple)

    def to_unit(self, value: float) -> float:
        half = (self.q or 0) / 2
        return (self._cdf(value - half) + self._cdf(value + half)) / 2

    def __contains__(self, value: Any) -> bool:
        if not is_number(value) or not self.from_unit(0) <= value <= self.from_unit(1):
            return False
        return math.isclose(value, self.rounded(value), rel_tol=1e-12)

    def _cdf(self, value: float) -> float:
        return min(max(FAMILIES[self._family].cdf(value, *self._numbers), 0.0), 1.0)
