import copy
import random

import numpy as np
import pytest

import tuner
from tests.space.strategies import sampled
from tuner import sample_from
from tuner.errors import InputError


@pytest.mark.parametrize(
    "function",
    [
        lambda: 6,
        lambda factor=3: 2 * factor,
        lambda config: config["a"] * 2,
        lambda config: config.get("missing", 6),
        lambda config: 6 if "b" in config else 0,
        lambda config: copy.copy(config)["a"] * 2,
        lambda config: copy.deepcopy(config["model"])["depth"] + 1,
        lambda spec: spec.config.a * 2,
        lambda spec: spec["config"]["a"] * 2,
        lambda spec: spec.config.model.depth + 1,
        lambda _: np.int64(6),
        lambda: tuner.choice([6]),
        lambda: sample_from(lambda config: config["a"] * 2),
    ],
)
def test_the_forms_of_sample_from(function):
    [config] = sampled({"b": sample_from(function), "a": tuner.choice([3]), "model": {"depth": 5}}, 1)
    assert repr(config["b"]) == "6"


def test_values_may_depend_on_each_other_in_any_order():
    space = {
        "c": sample_from(lambda config: config["b"] + 1),
        "b": sample_from(lambda: random.random()),
        "copy": sample_from(lambda config: config["nested"]),
        "nested": {"b": sample_from(lambda config: [config["b"]])},
    }
    for config in sampled(space, 3):
        assert config["c"] == config["b"] + 1
        assert config["copy"] == config["nested"] == {"b": [config["b"]]}
        assert type(config["copy"]) is dict


def test_an_item_of_a_list_may_depend_on_the_others():
    layers = [
        tuner.choice([8]),
        sample_from(lambda config: config["layers"][0] * 2),
        {"width": sample_from(lambda config: sum(config["layers"][:-1]))},
    ]
    space = {"all": sample_from(lambda config: config["layers"] + [1]), "layers": layers}
    assert sampled(space, 1) == [{"all": [8, 16, {"width": 24}, 1], "layers": [8, 16, {"width": 24}]}]


def test_domains_in_a_returned_value_are_drawn_in_turn():
    space = {"n": tuner.randint(1, 4), "sizes": sample_from(lambda config: [tuner.randint(0, 10**9)] * config["n"])}
    assert all(len(set(config["sizes"])) == config["n"] for config in sampled(space, 10))


def test_the_global_generators_are_seeded_and_then_restored():
    space = {"a": sample_from(random.random), "b": sample_from(lambda: np.random.uniform())}
    random.seed(1)
    np.random.seed(1)
    first = sampled(space, 5)
    assert (random.random(), np.random.random()) == (random.Random(1).random(), np.random.RandomState(1).random())
    assert sampled(space, 5) == first != sampled(space, 5, seed=1)
    assert len({value for config in first for value in config.values()}) == 10


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda config: config["x"], "config.x: sample_from depends on its own value"),
        (lambda spec: spec.config.typo, "the config has no key 'typo'"),
        (lambda: random.random() / 0, "config.x: sample_from raised ZeroDivisionError"),
        (lambda: object(), "a resume could not restore"),
        (lambda: tuner.grid_search([1]), "cannot return a grid_search"),
    ],
)
def test_a_faulty_function_is_named_and_leaves_the_generators_alone(function, message):
    state = random.getstate()
    with pytest.raises(InputError, match=message):
        sampled({"x": sample_from(function)}, 1)
    assert random.getstate() == state
