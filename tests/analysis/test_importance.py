import math

import numpy as np
import pytest

import tuner
from benchmarks.importance import ASHA, FUNCTIONS, search, true_shares
from tests.analysis import experiments
from tuner.analysis.analysis import results_of
from tuner.analysis.importance import importance_of
from tuner.analysis.parameters import Parameters
from tuner.model import events

U = tuner.uniform(0, 1)


def study_of(space, trials, **settings):
    settings = {"metric": "loss", "mode": "min", "search_alg": "random", "seed": 0, **settings}
    return tuner.Study(space, num_samples=trials, **settings)


def told(space, loss, trials=80, **settings):
    with study_of(space, trials, **settings) as study:
        while trial := study.ask():
            study.tell(trial, loss(trial.config))
        return study.analysis()


def trained(space, loss, trials=60, length=lambda config: 9, **settings):
    with study_of(space, trials, **settings) as study:
        while trial := study.ask():
            config, decision = trial.config, "CONTINUE"
            while decision == "CONTINUE":
                t = trial.iteration + 1
                decision = study.report(trial, {"loss": loss(config, t), "done": t == length(config)}, checkpoint=t)
        return study.analysis()


def importance(space, loss, trials=200, **settings):
    return told(space, loss, trials, **settings).importance()


def found_in(analysis, metric=None):
    return importance_of(results_of(analysis), metric)


ABC = {"a": U, "b": U, "unused": U}
SHARES = pytest.approx({"a": 0.8, "b": 0.2, "unused": 0}, abs=0.05)


def linear(config, t=1):
    return 2 * config["a"] + config["b"] + 5 / t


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


@pytest.mark.parametrize("scheduler", [None, ASHA], ids=["full", "asha"])
@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name != "noisy"])
def test_known_shares_are_found(name, scheduler):
    shares = search(FUNCTIONS[name], 80, 7, scheduler).importance()
    assert shares == pytest.approx(true_shares(FUNCTIONS[name], 1500), abs=0.15)
    assert shares["unused"] < 0.05


def test_noise_is_not_shared_out():
    found = found_in(search(FUNCTIONS["noisy"], 150, 7))
    assert found.shares == pytest.approx({"a": 9 / 14, "b": 4 / 14, "c": 1 / 14, "unused": 0, "unused2": 0}, abs=0.1)
    assert found.doubt is None


W = tuner.randint(8, 256)
LAYERS = {
    "lists": ([[W] * n for n in range(1, 5)], "layers"),
    "tuples": ([(W,) * n for n in range(1, 5)], "layers"),
    "constants": ([[64] * n for n in range(1, 5)], "layers"),
    "mixed": ([[16], [32, W], [64, W, W], [128, 8, 8, 8]], "layers"),
    "dicts": ([{f"w{i}": W for i in range(n)} for n in range(1, 5)], "layers"),
    "constant dicts": ([{f"w{i}": 8 * n for i in range(n)} for n in range(1, 5)], "layers"),
    "tagged": ([{**{f"w{i}": W for i in range(n)}, "kind": f"k{n}"} for n in range(1, 5)], "layers/kind"),
    "none": ([None, [W], [W, W]], "layers"),
    "nested": ([tuner.choice([[W], [W] * 2]), tuner.choice([[W] * 3, [W] * 4])], "layers option"),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_a_choice_among_lists_gets_the_effect_of_their_length(kind):
    options, name = LAYERS[kind]
    found = found_in(told({"layers": tuner.choice(options), "lr": U}, lambda c: len(c["layers"] or ()), 50))
    assert found.shares[name] > 0.97 and found.doubt is None


def test_options_that_differ_only_further_down_are_told_apart():
    space = {"net": tuner.choice([{"widths": [W] * n} for n in range(1, 4)])}
    assert importance(space, lambda c: len(c["net"]["widths"]), 40)["net"] > 0.97


def test_a_name_that_branches_share_is_scaled_by_each_ones_range():
    sgd, adam = {"name": "sgd", "lr": tuner.loguniform(1e-2, 1)}, {"name": "adam", "lr": tuner.loguniform(1e-5, 1e-3)}
    best = {"sgd": -1, "adam": -4}
    shares = importance(
        {"opt": tuner.choice([sgd, adam])}, lambda c: (math.log10(c["opt"]["lr"]) - best[c["opt"]["name"]]) ** 2, 60
    )
    assert shares["opt/lr"] > 0.95


def test_a_computed_value_counts_with_what_it_follows():
    found = found_in(told({**ABC, "twice": tuner.sample_from(lambda c: 2 * c["a"])}, linear, 40))
    assert found.shares["a"] == pytest.approx(0.8, abs=0.05) and "changes only with it: twice" in found.notes[-1]


def test_a_define_by_run_count_gets_the_effect_of_what_it_switches_on(tmp_path):
    study_of({"lr": U}, 60, path=tmp_path).close()
    rng, lines = np.random.default_rng(0), [events.RunStarted(time=0)]
    integers = {"low": 1, "step": 1, "log": False, "integer": True}
    for number in range(60):
        count = int(rng.integers(1, 5))
        lines += [events.TrialCreated(number, {"lr": rng.random()}, time=0), events.TrialStarted(number, time=0)]
        lines.append(events.TrialAsked(number, "n_layers", count, {**integers, "high": 4}, time=0))
        for layer in range(count):
            units = int(rng.integers(1, 129))
            lines.append(events.TrialAsked(number, f"units_{layer}", units, {**integers, "high": 128}, time=0))
        lines.append(events.TrialReported(number, 1, {"loss": count, "done": True}, time=0))
        lines.append(events.TrialEnded(number, events.StopReason.COMPLETED, "", time=0))
    experiments.append(tmp_path, *lines)
    results = results_of(tuner.load(tmp_path))
    assert importance_of(results).shares["n_layers"] > 0.97
    naming, trial = Parameters(results.manifest, results.state.info.objects), results.state.trials[0]
    assert naming.domains_of("n_layers") == []
    assert naming.values_of(trial, trial.current_config) == trial.current_config
    assert [(each.lower, each.upper) for each in naming.domains_of("n_layers")] == [(1, 4)]


def test_one_trials_values_are_named_without_the_others():
    space = {
        "layers": tuner.choice([[W, W], [W, W, W]]),
        "opt": tuner.choice([{"name": "sgd", "momentum": U}, {"name": "adam"}]),
        "decay": tuner.choice([None, U]),
        "kernel": tuner.choice([[3, 3], [5]]),
        "data": {"name": "digits"},
    }
    results = results_of(told(space, lambda c: 0, 1))
    naming = Parameters(results.manifest, results.state.info.objects)
    config = {"layers": [8, 9], "opt": {"name": "adam"}, "decay": 0.5, "kernel": [3, 3], "data": {"name": "digits"}}
    assert naming.values_of(results.state.trials[0], config) == {
        "layers": "2 items", "layers/0": 8, "layers/1": 9, "opt/name": "adam", "decay option": "a number",
        "decay": 0.5, "kernel": [3, 3], "data/name": "digits",
    }  # fmt: skip
    assert list(map(repr, naming.domains_of("opt/momentum"))) == [repr(U)] and naming.domains_of("layers") == []


@pytest.mark.parametrize(
    "scheduler",
    [{"type": "asha", "max_t": 9}, {"type": "hyperband", "max_t": 9}, "median", {"type": "auto", "max_t": 9}],
    ids=["asha", "hyperband", "median", "auto"],
)
def test_trials_that_were_stopped_are_compared_at_equal_lengths(scheduler):
    analysis = trained(ABC, linear, scheduler=scheduler)
    found = found_in(analysis)
    assert len({trial.iteration for trial in analysis.trials}) > 1
    assert found.shares == SHARES and "full length (9 iterations)" in found.notes[0] and "equal" in found.notes[1]


@pytest.mark.parametrize("reason", [None, events.StopReason.TIME_BUDGET, events.StopReason.PRUNED])
def test_trials_that_are_running_or_cut_short_are_not_taken_for_finished(reason, tmp_path):
    with study_of(ABC, 40, path=tmp_path) as study:
        trials = [study.ask() for _ in range(40)]
        for trial in trials:
            for t in range(1, 3 if trial.config["unused"] > 0.5 else 10):
                study.report(trial, {"loss": linear(trial.config, t), "done": t == 9})
    cut = [events.TrialEnded(trial.number, reason, "", time=0) for trial in trials if reason and trial.iteration < 9]
    experiments.append(tmp_path, *cut)
    assert tuner.load(tmp_path).importance() == SHARES


def test_before_any_trial_finishes_it_names_the_length():
    with study_of(ABC, 30) as study:
        for trial in [study.ask() for _ in range(30)]:
            for t in range(1, 3 + trial.number % 3):
                study.report(trial, {"loss": linear(trial.config, t)})
        found = found_in(study.analysis())
    assert found.shares == SHARES and "No trial has reached full length, so it is about iteration 4" in found.notes[0]


def test_extended_trials_count_at_the_length_of_the_rest(tmp_path):
    def trainable(config):
        start = tuner.get_checkpoint()
        for t in range(start.load() + 1 if start else 1, 100):
            tuner.report({"loss": linear(config, t)}, checkpoint=t)

    settings = {"metric": "loss", "mode": "min", "search_alg": "random", "seed": 0, "executor": "inline", "verbose": 0}
    analysis = tuner.run(
        trainable, config=ABC, num_samples=20, stop={"training_iteration": 2}, storage_path=tmp_path, **settings
    )
    longer = tuner.extend(analysis.experiment_path, trainable, top=5, stop={"training_iteration": 8})
    found = found_in(longer)
    assert max(trial.iteration for trial in longer.trials) == 8
    assert found.shares == SHARES and "up to iteration 2" in found.notes[-1]


def test_where_the_length_is_a_parameter_each_trial_is_at_its_full_length():
    space = {"epochs": tuner.randint(1, 9), "unused": U}
    found = found_in(trained(space, lambda c, t: 1 / t, 40, lambda c: c["epochs"]))
    assert found.shares["epochs"] > 0.97 and "(1 to 8 iterations), which 40 trials reached" in found.notes[0]


@pytest.mark.parametrize(("scope", "first"), [("last", "a"), ("all", "b")])
def test_the_scope_says_which_value_counts(scope, first):
    analysis = trained(ABC, lambda c, t: c["b"] if t == 2 else 2 + c["a"], 30, lambda c: 3, scope=scope)
    assert analysis.importance()[first] > 0.97


def test_under_pbt_only_what_one_config_trained_counts(tmp_path):
    found = found_in(experiments.population(tmp_path))
    assert "due to no one config" in found.notes[-1] and found.doubt
    assert found.shares["lr"] > 0.8


def test_repeats_count_once_by_their_mean():
    noise = iter([3, -3] * 30)
    found = found_in(told(ABC, lambda c: linear(c) + next(noise) * c["unused"], 30, repeats=2))
    assert found.shares == SHARES and "30 configs" in found.notes[0]


def test_each_objective_and_any_other_metric_has_its_own_shares():
    goals = {"metric": ["gain", "cost"], "mode": ["max", "min"]}
    analysis = told(ABC, lambda c: {"gain": c["a"], "cost": c["b"], "other": c["unused"]}, 30, **goals)
    for metric, name in [(None, "a"), ("cost", "b"), ("other", "unused")]:
        assert analysis.importance(metric)[name] > 0.97
    with pytest.raises(tuner.TunerError, match="Did you mean 'other'"):
        analysis.importance("othre")


def test_a_changed_space_keeps_its_earlier_trials(tmp_path):
    found = found_in(experiments.changed(tmp_path))
    assert found.shares["lr"] > 0.8 and {"gone", "augment", "opt/beta"} <= found.shares.keys()


def test_what_is_left_out_or_clipped_is_said():
    with study_of(ABC, 60) as study:
        while trial := study.ask():
            if trial.number < 3:
                study.tell(trial, error="out of memory")
            else:
                study.tell(trial, {3: math.nan, 4: math.inf, 5: 1e300, 6: -1e9}.get(trial.number, linear(trial.config)))
        found = found_in(study.analysis())
    assert found.shares == SHARES and found.doubt is None
    assert all(
        words in " ".join(found.notes) for words in ("3 trials that failed", "2 trials that diverged", "in 2 trials")
    )


@pytest.mark.parametrize("searcher", ["tpe", "gp"])
def test_the_shares_are_of_the_space_and_not_of_where_a_searcher_went(searcher):
    assert importance(ABC, linear, 40, search_alg=searcher) == SHARES


def test_a_large_search_is_sampled():
    found = found_in(told(ABC, linear, 500))
    assert found.shares == SHARES and "300 of the 500 trials" in found.notes[-1]


@pytest.mark.parametrize(("trials", "parameters"), [(8, 10), (20, 2), (30, 6), (100, 4)])
def test_pure_noise_is_doubted(trials, parameters):
    rng = np.random.default_rng(trials)
    for seed in range(3):
        analysis = told({f"x{i}": U for i in range(parameters)}, lambda c: rng.normal(), trials, seed=seed)
        assert "too little evidence" in found_in(analysis).doubt


def test_a_doubt_is_a_warning_and_is_on_the_plot(caplog):
    analysis = told({f"x{i}": U for i in range(10)}, lambda c: c["x0"], 8)
    assert len(analysis.importance()) == 10 and "8 trials for 10 parameters" in caplog.text
    assert "too little evidence" in analysis.plot_importance().layout.title.text
    assert told(ABC, linear, 30).plot_importance().layout.title.text is None


def test_lack_of_data_is_a_doubt_and_no_error():
    constant = found_in(told(ABC, lambda c: 1, 20))
    assert set(constant.shares.values()) == {0} and "the same loss" in constant.doubt
    for analysis in (told(ABC, linear, 3), told(ABC, lambda c: math.nan, 6), study_of(ABC, 5).analysis()):
        assert found_in(analysis).shares == {} and "at least 5" in found_in(analysis).doubt
