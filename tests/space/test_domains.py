import math
import statistics
from collections import Counter
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tuner
from tests.space.strategies import continuous, evenly, normal, sampled, stepped, units
from tuner.errors import InputError


@pytest.mark.parametrize(
    ("domain", "expected"),
    [
        (tuner.qrandint(1, 10, 3), [3, 6, 9]),
        (tuner.qrandint(-4, 4, 4), [-4, 0, 4]),
        (tuner.qrandint(1, 4, 1), [1, 2, 3]),
        (tuner.randint(-1, 2), [-1, 0, 1]),
        (tuner.randint(np.int64(0), 2.0), [0, 1]),
        (tuner.quniform(32, 96, 32), [32.0, 64.0, 96.0]),
        (tuner.quniform(0, 1, 0.1), [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]),
        (tuner.quniform(3 * 0.1, 0.5, 0.1), [0.3, 0.4, 0.5]),
        (tuner.quniform(0, np.float32(0.3), np.float32(0.1)), [0.0, 0.1, 0.2, 0.3]),
        (tuner.uniform(2, 2), [2.0]),
    ],
    ids=repr,
)
def test_a_finite_domain_has_exactly_these_values_equally_often(domain, expected):
    counts = Counter(evenly(domain, 100 * len(expected)))
    assert repr(list(counts)) == repr(expected)
    assert set(counts.values()) == {100}
    assert domain.size == len(expected)


def test_lograndint_gives_python_ints_on_a_log_scale():
    drawn = [config["n"] for config in sampled({"n": tuner.lograndint(1, 100)}, 200)]
    assert {type(value) for value in drawn} == {int}
    spread = evenly(tuner.lograndint(1, 100))
    assert set(spread) == set(range(1, 100))
    assert sum(value < 10 for value in spread) == 3000


def test_loguniform_makes_each_decade_equally_likely():
    decades = Counter(math.floor(math.log10(value)) for value in evenly(tuner.loguniform(1e-4, 1e-1)))
    assert decades == {-4: 2000, -3: 2000, -2: 2000}


def test_loguniform_stays_within_bounds_at_its_edges():
    domain = tuner.loguniform(1e-4, 0.2)
    assert 1e-4 <= domain.from_unit(0) < domain.from_unit(1) <= 0.2


def test_randn_has_its_mean_and_deviation():
    drawn = evenly(tuner.randn(3, 2))
    assert (statistics.mean(drawn), statistics.stdev(drawn)) == pytest.approx((3, 2), abs=0.01)


@given(st.one_of(continuous(), stepped(), normal), units, units)
def test_values_are_inside_the_domain_and_in_order(domain, one, other):
    low, high = (domain.from_unit(unit) for unit in sorted([one, other]))
    assert low <= high
    assert low in domain and high in domain
    assert type(low) is (int if domain.kind.endswith("int") else float)
    assert 0 <= domain.to_unit(low) <= domain.to_unit(high) <= 1


@given(stepped(), units)
def test_a_stepped_value_is_a_multiple_without_dust_and_survives_the_round_trip(domain, unit):
    value = domain.from_unit(unit)
    assert Decimal(repr(value)) % Decimal(repr(domain.q)) == 0
    assert domain.arguments[0] - 1e-9 <= value <= domain.arguments[1] + 1e-9
    assert domain.from_unit(domain.to_unit(value)) == value


def test_qrandn_has_no_dust():
    assert all(value == round(value, 1) for value in evenly(tuner.qrandn(0, 1, 0.1), 200))


def test_the_widest_ranges_give_finite_values():
    for domain in (tuner.uniform(-9e299, 9e299), tuner.randn(9e299, 9e299), tuner.quniform(-9e299, 9e299, 1)):
        assert all(math.isfinite(domain.from_unit(unit)) for unit in (0, 0.5, 1))


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        ("uniform", (1, 0), "Swap the bounds"),
        ("randint", (5, 2), "Swap the bounds"),
        ("randint", (2, 2), "leaves out the upper bound"),
        ("randint", (0, 2.5), "whole number"),
        ("uniform", (0, math.nan), "finite"),
        ("uniform", (-math.inf, 0), "finite"),
        ("uniform", (-9e307, 9e307), "finite"),
        ("uniform", (False, True), "finite number"),
        ("uniform", ("0", 1), "without quotes"),
        ("loguniform", (0, 0.1), r"needs 0 < lower < upper, got \[0, 0.1\]. Use a small lower bound"),
        ("lograndint", (0, 10), "Start at 1"),
        ("qrandint", (4, 5, 3), "no multiple of 3"),
        ("quniform", (0, 1, 0), "q > 0"),
        ("quniform", (0, 1e200, 1e-200), "larger q"),
        ("qrandn", (0, 1e200, 1e-200), "larger q"),
        ("randn", (0, -1), "sd > 0"),
        ("choice", ([],), "at least one option"),
        ("grid_search", ([],), "at least one option"),
        ("choice", ("abc",), "list of options"),
        ("ordinal", (3,), "list of options"),
        ("sample_from", (3,), "needs a function"),
    ],
)
def test_a_faulty_domain_is_refused_where_it_is_defined(kind, arguments, message):
    with pytest.raises(InputError, match=message):
        getattr(tuner, kind)(*arguments)


def test_options_may_be_any_iterable():
    assert tuner.choice(range(2)).options == [0, 1]
    assert tuner.choice({"b", "a", "c"}).options == ["a", "b", "c"]
    assert {type(config["n"]) for config in sampled({"n": tuner.choice(np.arange(3))}, 10)} == {int}


def test_options_keep_their_types_after_a_resume(tmp_path):
    options = ["a", 1, True, 1.0, None, [64, 64], (3, 3), {1: 2}, dict]
    space = {"x": tuner.choice(options)}
    with tuner.Study(space, search_alg="random", seed=0, path=tmp_path) as study:
        before = [repr(study.ask().config["x"]) for _ in range(60)]
    with tuner.Study(space, path=tmp_path) as study:
        after = [repr(trial.config["x"]) for trial in study.analysis().trials]
    assert after == before
    assert set(after) == set(map(repr, options))
