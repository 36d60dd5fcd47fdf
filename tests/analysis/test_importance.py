import math

import pytest

import tuner

U = tuner.uniform(0, 1)


def importance(space, loss, trials=200, **settings):
    study = tuner.Study(
        space, metric="loss", mode="min", num_samples=trials, **{"search_alg": "random", "seed": 0, **settings}
    )
    while trial := study.ask():
        study.tell(trial, loss(trial.config))
    return study.analysis().importance()


def test_shares_match_the_variances_of_an_additive_function():
    space = {"none": U, "small": tuner.randint(0, 100), "large": tuner.loguniform(1e-5, 1), "mid": U, "fixed": 1}
    shares = importance(space, lambda c: 4 * math.log10(c["large"]) / 5 + 2 * c["mid"] + c["small"] / 100)
    assert list(shares) == ["large", "mid", "small", "none"]
    assert list(shares.values()) == pytest.approx([16 / 21, 4 / 21, 1 / 21, 0], abs=0.04)
    assert sum(shares.values()) == pytest.approx(1)


def test_interactions_categories_and_grids_count():
    space = {"a": U, "b": U, "kind": tuner.grid_search(["x", "y"]), "none": tuner.choice(list("abcdef"))}
    shares = importance(space, lambda c: 12 * (c["a"] - 0.5) * (c["b"] - 0.5) + (c["kind"] == "x"), trials=150)
    assert set(list(shares)[:2]) == {"a", "b"} and list(shares)[2:] == ["kind", "none"]


@pytest.mark.parametrize("seed", range(3))
def test_a_conditional_parameter_gets_its_own_effect_and_not_its_parents(seed):
    space = {"lr": U, "opt": tuner.choice([{"name": "sgd", "momentum": U}, {"name": "adam", "eps": U}])}

    def loss(config):
        return config["lr"] + (3 if config["opt"]["name"] == "adam" else 3 * (config["opt"]["momentum"] - 0.5))

    shares = importance(space, loss, seed=seed)
    assert list(shares) == ["opt/name", "opt/momentum", "lr", "opt/eps"]
    assert shares["opt/eps"] < 0.01


def test_failures_and_one_wild_value_do_not_hide_the_rest():
    wild = iter([1e300, math.nan, *[0] * 100])
    shares = importance({"none": U, "layers": [U, 5]}, lambda c: c["layers"][0] + next(wild), trials=60)
    assert list(shares) == ["layers/0", "none"] and shares["layers/0"] > 0.7


def test_it_works_on_an_adaptive_search():
    shares = importance(
        {"c": U, "b": U, "a": U}, lambda c: 9 * (c["a"] - 0.3) ** 2 + (c["b"] - 0.6) ** 2, 60, search_alg="tpe"
    )
    assert list(shares) == ["a", "b", "c"]


def test_too_few_trials_say_so():
    with pytest.raises(tuner.TunerError, match="at least 5 trials"):
        importance({"x": U}, lambda c: c["x"], trials=3)


@pytest.mark.parametrize(
    ("options", "effect", "first"),
    [
        ([None, {"p": U}], lambda value: value is None, "part"),
        ([{"sgd": {"a": U}}, {"adam": {"a": U}}], lambda value: "sgd" in value, "part"),
        ([None, tuner.loguniform(1e-6, 1)], lambda value: value is None, "part option"),
        ([None, tuner.loguniform(1e-6, 1)], lambda value: math.log10(value or 1e-3) + 3, "part"),
        ([["long name"] * 20, ["long name"] * 21], len, "part"),
    ],
)
def test_options_of_any_shape_are_told_apart(options, effect, first):
    shares = importance({"small": U, "part": tuner.choice(options)}, lambda c: effect(c["part"]) + c["small"] / 3, 80)
    assert next(iter(shares)) == first and 0 < shares["small"] < 0.15
