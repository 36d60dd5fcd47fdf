"""The functions that users call to make a domain. A faulty domain is refused here, where it is defined."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any

from tuner.common.values import is_number
from tuner.errors import InputError, brief, did_you_mean
from tuner.space.domains import Choice, Computed, Continuous, Domain, Grid, Normal, Stepped, exact
from tuner.space.wandb_distributions import FAMILIES, WandbDistribution

_LARGEST = 1e300  # leaves room for a range's width, and for a normal's tails


def uniform(lower: float, upper: float) -> Continuous:
    """Draw a float uniformly from `lower` to `upper`."""
    return Continuous("uniform", *_bounds("uniform", lower, upper), log=False)


def loguniform(lower: float, upper: float, base: float = 10) -> Continuous:
    """Draw a float from `lower` to `upper` on a log scale, so that every decade is equally likely.

    `base` is accepted as in Ray Tune, and makes no difference.
    """
    return Continuous("loguniform", *_bounds("loguniform", lower, upper), log=True)


def quniform(lower: float, upper: float, q: float) -> Stepped:
    """Draw a multiple of `q` from `lower` to `upper`, as a float. Both bounds are included."""
    return _multiples("quniform", lower, upper, q)


def qloguniform(lower: float, upper: float, q: float, base: float = 10) -> Stepped:
    """Draw a multiple of `q` from `lower` to `upper` on a log scale, as a float. Both bounds are included."""
    return _multiples("qloguniform", lower, upper, q)


def randint(lower: int, upper: int) -> Stepped:
    """Draw an integer from `lower` up to, but not including, `upper`."""
    return _integers("randint", lower, upper)


def lograndint(lower: int, upper: int, base: float = 10) -> Stepped:
    """Draw an integer from `lower` up to, but not including, `upper`, on a log scale."""
    return _integers("lograndint", lower, upper)


def qrandint(lower: int, upper: int, q: int = 1) -> Stepped:
    """Draw an integer multiple of `q` from `lower` to `upper`.

    Both bounds are included, except with `q=1`. That is the same as `randint`, which leaves out `upper`.
    """
    return randint(lower, upper) if q == 1 else _multiples("qrandint", lower, upper, q)


def qlograndint(lower: int, upper: int, q: int, base: float = 10) -> Stepped:
    """Draw an integer multiple of `q` from `lower` to `upper`, on a log scale.

    Both bounds are included, except with `q=1`. That is the same as `lograndint`, which leaves out `upper`.
    """
    return lograndint(lower, upper) if q == 1 else _multiples("qlograndint", lower, upper, q)


def randn(mean: float = 0.0, sd: float = 1.0) -> Normal:
    """Draw a float from a normal distribution with this mean and standard deviation."""
    return Normal("randn", _number("randn", "mean", mean), _positive("randn", "sd", sd), None)


def qrandn(mean: float, sd: float, q: float) -> Normal:
    """Draw a float from a normal distribution, and round it to a multiple of `q`."""
    kind = "qrandn"
    mean, sd = _number(kind, "mean", mean), _positive(kind, "sd", sd)
    return Normal(kind, mean, sd, _step(kind, q, abs(mean) + sd))


def choice(categories: Iterable[Any]) -> Choice:
    """Draw one of the options. A domain inside an option is searched only when that option is chosen."""
    return Choice("choice", _options("choice", categories))


def ordinal(categories: Iterable[Any]) -> Choice:
    """Draw one of the options, which are in order. Searchers may assume that neighbouring options are alike."""
    return Choice("ordinal", _options("ordinal", categories))


def grid_search(values: Iterable[Any]) -> Grid:
    """Try every one of the values. Each combination of grid values gets `num_samples` configs."""
    return Grid(_options("grid_search", values))


def sample_from(func: Callable[..., Any]) -> Computed:
    """Compute a value by calling `func`, after the searcher has chosen the rest of the config.

    `func` takes no argument, or the config. It can read a value as `config["x"]`, or as `spec.config.x` as in Ray Tune.
    """
    if not callable(func):
        raise InputError(f"sample_from needs a function, got {brief(func)}. Write a constant without it.")
    return Computed(func)


def wandb_distribution(name: str, first: float, second: float, q: float | None = None) -> WandbDistribution:
    """One of W&B's, by its name and its numbers: min and max, mu and sigma, or a and b. Only files can spell it."""
    names = [*FAMILIES, *(f"q_{family}" for family in FAMILIES)]
    if name not in names:
        raise InputError(f"wandb_distribution has no {brief(name)}. {did_you_mean(name, names)}")
    if name.startswith("q_") == (q is None):
        raise InputError(f"{name} takes {'three numbers, the last of which is q' if q is None else 'two numbers'}.")
    if "uniform" in name:
        first, second = _bounds(name, first, second)
        if first == second:
            raise InputError(f"{name} needs lower < upper, got [{first}, {second}]. Write a constant.")
    elif "beta" in name:
        first, second = _positive(name, "a", first), _positive(name, "b", second)
    else:
        first, second = _number(name, "mu", first), _positive(name, "sigma", second)
    return WandbDistribution(name, first, second, None if q is None else _positive(name, "q", q))


CONSTRUCTORS: dict[str, Callable[..., Domain]] = {
    constructor.__name__: constructor
    for constructor in (
        *(uniform, loguniform, quniform, qloguniform, randint, lograndint, qrandint, qlograndint),
        *(randn, qrandn, choice, ordinal, grid_search, sample_from, wandb_distribution),
    )
}


def _number(kind: str, name: str, value: Any) -> Any:
    if isinstance(value, str):
        raise InputError(f"{kind} needs a number as {name}, got {brief(value)}. Write it like 0.001, without quotes.")
    if is_number(value) and not isinstance(value, Integral):
        value = _as_typed(value)
    if not is_number(value) or not -_LARGEST < value < _LARGEST:
        raise InputError(f"{kind} needs a finite number as {name}, within ±{_LARGEST:g}, got {brief(value)}.")
    if not kind.endswith("int"):
        return int(value) if isinstance(value, Integral) else float(value)
    if value != int(value):
        raise InputError(f"{kind} needs a whole number as {name}, got {value}. Use quniform for fractions.")
    return int(value)


def _as_typed(number: Any) -> Any:
    """numpy's float32 of 0.1 means 0.1, not 0.10000000149."""
    return float(str(number)) if hasattr(number, "dtype") else number


def _step(kind: str, q: Any, magnitude: float) -> Any:
    step = _positive(kind, "q", q)
    if magnitude / step >= _LARGEST:
        raise InputError(f"{kind} has too many multiples of {step} to count. Use a larger q.")
    return step


def _positive(kind: str, name: str, value: Any) -> Any:
    number = _number(kind, name, value)
    if number <= 0:
        raise InputError(f"{kind} needs {name} > 0, got {number}.")
    return number


def _bounds(kind: str, lower: Any, upper: Any) -> tuple[Any, Any]:
    lower, upper = _number(kind, "lower", lower), _number(kind, "upper", upper)
    if lower > upper:
        raise InputError(f"{kind} needs lower < upper, got [{lower}, {upper}]. Swap the bounds.")
    if "log" in kind and lower <= 0:
        fix = "Start at 1." if kind.endswith("int") else "Use a small lower bound such as 1e-6."
        raise InputError(f"{kind} needs 0 < lower < upper, got [{lower}, {upper}]. {fix}")
    return lower, upper


def _integers(kind: str, lower: int, upper: int) -> Stepped:
    lower, upper = _bounds(kind, lower, upper)
    if lower == upper:
        raise InputError(f"{kind} leaves out the upper bound, so [{lower}, {upper}] is empty. Raise the upper bound.")
    return Stepped(kind, (lower, upper), lower, upper - 1, 1, log="log" in kind, integer=True)


def _multiples(kind: str, lower: float, upper: float, q: float) -> Stepped:
    lower, upper = _bounds(kind, lower, upper)
    q = _step(kind, q, max(abs(lower), abs(upper)))
    first, last = math.ceil(_in_steps(lower, q)), math.floor(_in_steps(upper, q))
    if "log" in kind:
        first = max(first, 1)
    if first > last:
        raise InputError(f"{kind} has no multiple of {q} in [{lower}, {upper}]. Widen the range or use a smaller q.")
    return Stepped(kind, (lower, upper, q), first, last, q, log="log" in kind, integer=kind.endswith("int"))


def _in_steps(bound: float, q: float) -> Any:
    """`bound / q`, ignoring the rounding error in a computed bound such as 3 * 0.1."""
    steps = exact(bound) / exact(q)
    is_rounding_error = isinstance(bound, float) and math.isclose(steps, round(steps), rel_tol=1e-14)
    return round(steps) if is_rounding_error else steps


def _options(kind: str, options: Any) -> list[Any]:
    if isinstance(options, str | bytes | Mapping) or not isinstance(options, Iterable):
        raise InputError(f"{kind} needs a list of options, got {brief(options)}. Put them in [brackets].")
    if isinstance(options, set | frozenset):
        options = sorted(options, key=repr)  # a set's order differs between runs, which a resume would refuse
    listed = list(options)
    if not listed:
        raise InputError(f"{kind} needs at least one option, got an empty list.")
    return listed
