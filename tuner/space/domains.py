"""The kinds of domain, and how each maps to and from the unit interval."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, NoReturn

from tuner.common.values import is_number, same

if TYPE_CHECKING:
    import numpy as np

_STANDARD_NORMAL = NormalDist()
TAIL = 1e-12  # keeps an unbounded domain finite at the ends of the unit interval


def exact(number: float) -> Fraction:
    """The decimal that the user typed, rather than the binary float nearest to it."""
    return Fraction(str(number))


class Domain:
    """A set of values for one parameter. `kind` and `arguments` are the call that made it."""

    def __init__(self, kind: str, arguments: Sequence[Any]) -> None:
        self.kind = kind
        self.arguments = tuple(arguments)

    def __repr__(self) -> str:
        return f"{self.kind}({', '.join(map(repr, self.arguments))})"

    def _refuse_use(self, *_: Any) -> NoReturn:
        raise TypeError(
            f"{self!r} has no value until a trial starts. To compute from it, use sample_from. If a constructor "
            "needs a number, make the object with one, and then assign the domain to its field."
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __rpow__ = __neg__ = _refuse_use
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse_use
    __float__ = __int__ = __round__ = _refuse_use


class Searchable(Domain):
    """A domain that a searcher sees as one side of the unit cube; a uniform draw there is its prior."""

    size: int | None = None  # the number of values, where that is finite
    ordered = True

    def from_unit(self, unit: float) -> Any:
        raise NotImplementedError

    def to_unit(self, value: Any) -> float:
        raise NotImplementedError

    def __contains__(self, value: object) -> bool:
        raise NotImplementedError

    def sample(self, rng: np.random.Generator | None = None) -> Any:
        """One value, drawn with `rng` or else with numpy's global generator."""
        import numpy as np

        return self.from_unit((rng or np.random).random())


class Continuous(Searchable):
    def __init__(self, kind: str, lower: float, upper: float, log: bool) -> None:
        super().__init__(kind, (lower, upper))
        self.lower, self.upper, self.log = float(lower), float(upper), log
        self._start = math.log(lower) if log else self.lower
        self._span = (math.log(upper) if log else self.upper) - self._start
        if lower == upper:
            self.size = 1

    def from_unit(self, unit: float) -> float:
        if not TAIL < unit < 1 - TAIL:  # a search that ends at a bound should give exactly that bound
            return self.lower if unit < 0.5 else self.upper
        value = self._start + unit * self._span
        # exp(log(x)) can land just outside a bound.
        return min(max(math.exp(value) if self.log else value, self.lower), self.upper)

    def to_unit(self, value: float) -> float:
        if not self._span:
            return 0.5
        return min(max(((math.log(value) if self.log else value) - self._start) / self._span, 0.0), 1.0)

    def __contains__(self, value: Any) -> bool:
        return is_number(value) and self.lower <= value <= self.upper


class Stepped(Searchable):
    """The multiples `first * q` to `last * q`. Multiple k has the bin [k, k + 1), on a linear or log scale."""

    size: int

    def __init__(
        self, kind: str, arguments: Sequence[float], first: int, last: int, q: float, log: bool, integer: bool
    ) -> None:
        super().__init__(kind, arguments)
        self.first, self.last, self.q, self.log, self.integer = first, last, q, log, integer
        self._step = exact(q).as_integer_ratio()
        self.size = last - first + 1
        self.lower, self.upper = self.value_at(0), self.value_at(self.size - 1)

    def value_at(self, index: int) -> Any:
        numerator, denominator = self._step
        scaled = (self.first + index) * numerator
        # Dividing integers rounds once, so 3 * 0.1 comes out as 0.3.
        return scaled if self.integer else scaled / denominator

    def index_of(self, value: float) -> int:
        return round(exact(value) / exact(self.q)) - self.first

    def from_unit(self, unit: float) -> Any:
        if self.log:
            index = int(self.first * ((self.last + 1) / self.first) ** unit) - self.first
        else:
            index = int(unit * self.size)
        return self.value_at(min(max(index, 0), self.size - 1))

    def to_unit(self, value: float) -> float:
        nearest = value // self.q if self.integer and value % self.q == 0 else round(value / self.q)
        multiple = min(max(nearest, self.first), self.last)
        if not self.log:
            return (multiple - self.first + 0.5) / self.size
        middle = (math.log(multiple / self.first) + math.log((multiple + 1) / self.first)) / 2
        return middle / math.log((self.last + 1) / self.first)

    def __contains__(self, value: Any) -> bool:
        return is_number(value) and self.lower <= value <= self.upper and _is_multiple(value, self.q)


class Normal(Searchable):
    def __init__(self, kind: str, mean: float, sd: float, q: float | None) -> None:
        super().__init__(kind, (mean, sd) if q is None else (mean, sd, q))
        self.mean, self.sd, self.q = mean, sd, q

    def from_unit(self, unit: float) -> float:
        value = self.mean + self.sd * _STANDARD_NORMAL.inv_cdf(min(max(unit, TAIL), 1 - TAIL))
        return value if self.q is None else float(round(value / self.q) * exact(self.q))

    def to_unit(self, value: float) -> float:
        return _STANDARD_NORMAL.cdf((value - self.mean) / self.sd)

    def __contains__(self, value: Any) -> bool:
        return is_number(value) and math.isfinite(value) and (self.q is None or _is_multiple(value, self.q))


class Choice(Searchable):
    size: int

    def __init__(self, kind: str, options: Sequence[Any]) -> None:
        super().__init__(kind, (list(options),))
        self.options = list(options)
        self.size = len(self.options)
        self.ordered = kind == "ordinal"

    def index_at(self, unit: float) -> int:
        return min(max(int(unit * self.size), 0), self.size - 1)

    def unit_of(self, index: int) -> float:
        return (index + 0.5) / self.size

    def from_unit(self, unit: float) -> Any:
        return self.options[self.index_at(unit)]

    def to_unit(self, value: Any) -> float:
        return self.unit_of(next(i for i, option in enumerate(self.options) if same(option, value)))

    def __contains__(self, value: object) -> bool:
        return any(same(option, value) for option in self.options)


class Grid(Domain):
    """Every option is tried. Resolved before the searcher is asked."""

    def __init__(self, options: Sequence[Any]) -> None:
        super().__init__("grid_search", (list(options),))
        self.options = list(options)


class Computed(Domain):
    """A function of the rest of the config. Resolved after the searcher has answered."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__("sample_from", (function,))
        self.function = function
        self.has_returned_domain = False


def _is_multiple(value: float, q: float) -> bool:
    return math.isclose(value, round(value / q) * q, rel_tol=1e-12, abs_tol=q * 1e-9)
