"""The XGBoost and LightGBM callbacks. Without sampling, a training that restarts must equal one that does not."""

import functools
import os
import pickle
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import tuner
from tests.docs.pages import run_program
from tests.integrations.boosters import TRAIN, VALID, LightGBM, X, XGBoost, Y, rmse
from tuner.errors import InputError
from tuner.schedulers import ASHAScheduler, PopulationBasedTraining


@pytest.fixture(params=[XGBoost, LightGBM])
def lib(request):
    return request.param()


@pytest.fixture
def run(run_inline):
    return functools.partial(run_inline, metric="eval-rmse", mode="min", max_failures=3)


def crashes(lib, *rounds):
    """A callback that fails once in each of those rounds, before the round is reported."""
    left = list(rounds)

    def crash(number):
        if left and number == left[0]:
            raise RuntimeError(f"crash in round {left.pop(0)}")

    return lib.after_round(crash)


def reported(analysis, metric="eval-rmse"):
    history = analysis.history()
    assert list(history["training_iteration"]) == list(range(1, len(history) + 1))
    return list(history[metric])


def same(values):
    return pytest.approx(list(values), rel=1e-5)


def test_a_restart_trains_only_the_rounds_after_its_checkpoint(lib, run, monkeypatch):
    expected, scores = lib.train([], 23)
    crash, returned, trained = crashes(lib, 8, 18), [], []
    lib.count_rounds(monkeypatch, trained)
    analysis = run(lambda config: returned.append(lib.train([lib.Callback(), crash], 23)))
    assert len(trained) == 8 + (18 - 7) + (23 - 15)
    [(model, history)] = returned
    assert reported(analysis) == same(scores) and history == same(scores)
    assert lib.predict(pickle.loads(pickle.dumps(model))) == pytest.approx(lib.predict(expected), abs=1e-5)
    assert lib.score_of(analysis.best_checkpoint) == pytest.approx(scores[-1], rel=1e-5)
    assert rmse(lib.predict(lib.Callback.get_model(analysis.best_checkpoint))) == pytest.approx(scores[-1], rel=1e-5)


@pytest.mark.ray
def test_a_killed_trial_goes_on(lib, run_ray, tmp_path):
    kind, marker = type(lib), tmp_path / "killed"

    def kill(number):
        if number == 13 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    def train(config):
        sys.modules["sklearn"] = sys.modules["pandas"] = None  # they are slow to import
        own = kind()
        own.train([own.Callback(), own.after_round(kill)])

    analysis = run_ray(train, metric=lib.metric, mode="min", max_failures=1)
    assert analysis.best_trial.num_failures == 1 and reported(analysis) == same(lib.train([])[1])
    assert not list(Path(analysis.best_trial.path).glob(".*"))
    assert lib.score_of(analysis.best_checkpoint) == pytest.approx(analysis.best_result[lib.metric], rel=1e-5)


def test_early_stopping_remembers_the_rounds_before_a_restart(lib, run):
    expected, scores = lib.train([], 200, patience=6)
    assert len(scores) < 200
    crash, returned = crashes(lib, len(scores) - 2), []

    def train(config):
        returned.append(lib.train([lib.Callback(frequency=1), crash], 200, patience=6)[0])
        if len(returned) == 1:
            raise RuntimeError("a crash after the training")

    analysis = run(train)
    assert reported(analysis) == same(scores)
    assert [model.best_iteration for model in returned] == [expected.best_iteration] * 2
    assert lib.predict(returned[1]) == pytest.approx(lib.predict(expected), abs=1e-5)
    assert lib.score_of(analysis.best_checkpoint) == pytest.approx(scores[-1], rel=1e-5)


def test_the_round_that_stops_early_is_saved(lib, run):
    analysis = run(lambda config: lib.train([lib.Callback(frequency=0)], 200, patience=6))
    assert len(list(Path(analysis.best_trial.path).glob("*/checkpoint_*"))) == 1
    assert lib.score_of(analysis.best_checkpoint) == pytest.approx(analysis.best_result[lib.metric], rel=1e-5)


def test_xgboosts_own_callbacks_go_on_where_they_were(run):
    lib = XGBoost()

    def others():
        schedule = lib.lib.callback.LearningRateScheduler(lambda epoch: 0.6 * 0.95**epoch)
        return [lib.lib.callback.EarlyStopping(rounds=6, save_best=True), schedule]

    expected, scores = lib.train(others(), 200)
    crash, returned = crashes(lib, 7), []
    analysis = run(lambda config: returned.append(lib.train([*others(), crash, lib.Callback()], 200)[0]))
    assert reported(analysis) == same(scores) and returned[0].num_boosted_rounds() == expected.best_iteration + 1


def test_cv_returns_its_whole_history_after_a_restart(lib, run):
    expected = lib.cv([], 100, patience=5)
    crash, returned = crashes(lib, 7), []
    analysis = run(lambda config: returned.append(lib.cv([lib.Callback(), crash], 100, 5)), metric=lib.cv_metric)
    assert {key: list(values) for key, values in returned[0].items()} == {k: same(v) for k, v in expected.items()}
    assert reported(analysis, lib.cv_metric)[:-5] == same(expected[lib.cv_column])
    folds = lib.Callback.get_model(analysis.best_checkpoint)
    assert len(getattr(folds, "boosters", folds)) == 3


@pytest.mark.parametrize("mean_of", [np.mean, lambda pair: pair[0]])
def test_a_function_for_ray_tunes_pairs_gets_the_mean_of_xgboosts_folds(run, mean_of):
    lib = XGBoost()
    callback = lib.Callback("test-rmse", results_postprocessing_fn=lambda got: {"loss": mean_of(got["test-rmse"])})

    def train(config):
        lib.cv([callback], 3, None)

    analysis = run(train, metric="loss")
    assert reported(analysis, "loss") == same(lib.cv([], 3, None)["test-rmse-mean"])


def test_estimators_are_cloned_restarted_and_pickled(lib, run):
    expected, returned = lib.fit([], 200, patience=6), []
    name = "validation_0-rmse" if type(lib) is XGBoost else "valid_0-rmse"
    crashed = []

    def postprocess(metrics):
        crashed.append(metrics)
        if len(crashed) == 8:
            raise RuntimeError("crash")
        return metrics

    callback = lib.Callback({"eval-rmse": name}, results_postprocessing_fn=postprocess)
    analysis = run(lambda config: returned.append(lib.fit([callback], 200, patience=6)))
    assert analysis.best_trial.num_failures == 1
    assert reported(analysis) == same(expected.evals_result_[name.partition("-")[0]]["rmse"])
    assert returned[0].predict(VALID[0]) == pytest.approx(expected.predict(VALID[0]), abs=1e-5)
    run(lambda config: returned.append(pickle.dumps(lib.fit([lib.Callback({"eval-rmse": name})]))), name="pickled")
    assert pickle.loads(returned[1]).predict(VALID[0]) == same(lib.fit([]).predict(VALID[0]))


def test_an_extension_trains_on_with_the_new_values(lib, run):
    def train(config):
        lib.train([lib.Callback()], config["rounds"], config["rate"])

    first = run(train, config={"rounds": 6, "rate": 0.3})
    _, rest = lib.train([], 5, 0.05, **{lib.own_model: lib.Callback.get_model(first.best_checkpoint)})
    analysis = tuner.extend(first.experiment_path, train, config={"rounds": 11, "rate": 0.05}, verbose=0)
    assert reported(analysis) == same(lib.train([], 6)[1] + rest)


def test_a_copy_under_pbt_trains_on_with_the_new_values(lib, run):
    def train(config):
        lib.train([lib.Callback()], 12, config["rate"])

    pbt = PopulationBasedTraining(perturbation_interval=3, hyperparam_mutations={"rate": tuner.uniform(0.01, 0.3)})
    analysis = run(train, config={"rate": tuner.grid_search([0.001, 0.01, 0.1, 0.2])}, scheduler=pbt, seed=0)
    schedule = analysis.schedule("t00000")
    assert len(schedule) > 1
    model = None
    for (start, config), (end, _) in zip(schedule, [*schedule[1:], (12, None)], strict=True):
        if end > start:
            model, scores = lib.train([], end - start, config["rate"], **{lib.own_model: model})
    assert analysis.trials[0].last_result[lib.metric] == pytest.approx(scores[-1], rel=1e-5)
    assert [trial.iteration for trial in analysis.trials] == [12] * 4


@pytest.mark.parametrize("asks_for", ["all", "the rest"])
def test_the_user_may_pass_the_checkpoint(lib, run, asks_for):
    crash = crashes(lib, 5, 4)

    def train(config):
        model = (saved := tuner.get_checkpoint()) and lib.Callback.get_model(saved)
        done = 0 if not model else model.num_boosted_rounds() if type(lib) is XGBoost else model.current_iteration()
        lib.train([lib.Callback(), crash], 12 if asks_for == "all" else 12 - done, **{lib.own_model: model})

    analysis = run(train)
    assert analysis.best_trial.num_failures == 2 and reported(analysis) == same(lib.train([], 12)[1])
    assert lib.score_of(analysis.best_checkpoint) == pytest.approx(analysis.best_result[lib.metric], rel=1e-5)


@pytest.mark.parametrize("are_chained", [False, True])
def test_finished_calls_are_not_trained_again(lib, run, monkeypatch, are_chained):
    def calls(callbacks_of):
        models, scores = [], []
        for fold in range(3):
            start = {lib.own_model: models[-1]} if are_chained and models else {}
            model, own = lib.train(callbacks_of(fold), 6, data=(TRAIN[0][fold::3], TRAIN[1][fold::3]), **start)
            models.append(model)
            scores += own
        return [rmse(lib.predict(model)) for model in models], scores

    expected, scores = calls(lambda fold: [])
    crash, callback, returned, trained = crashes(lib, 4), lib.Callback(frequency=1), [], []
    lib.count_rounds(monkeypatch, trained)
    analysis = run(lambda config: returned.extend(calls(lambda fold: [callback, *[crash] * (fold == 2)])[0]))
    assert reported(analysis) == same(scores) and returned == same(expected) and len(trained) == 18 + 1
    assert len(list(Path(analysis.best_checkpoint.path).rglob("model.*"))) == (1 if are_chained else 3)


def test_checkpoints_add_up_to_a_few_times_the_model(lib, run):
    analysis = run(lambda config: lib.train([lib.Callback()], 300, rate=0.01))
    saved_at = [int(path.name[-6:]) for path in Path(analysis.best_trial.path).glob("*/checkpoint_*")]
    assert max(saved_at) == 300 and sum(saved_at) < 12 * 300


@pytest.mark.parametrize(
    "settings",
    [
        {"stop": {"training_iteration": 27}},
        {"scope": "all"},
        {"scheduler": ASHAScheduler(max_t=27, grace_period=13, reduction_factor=2, promote=True)},
    ],
)
def test_the_best_checkpoint_is_of_the_reported_round_between_regular_ones(lib, run, settings):
    def train(config):
        lib.train([lib.Callback(frequency=25)], 60, config["rate"])

    analysis = run(train, config={"rate": tuner.grid_search([0.3, 0.2])}, **settings)
    best = analysis.best()
    assert best.metrics["training_iteration"] not in (25, 50, 60)
    assert lib.score_of(best.checkpoint) == pytest.approx(best.metrics[lib.metric], rel=1e-5)
    assert len(list(Path(best.trial.path).glob("*/checkpoint_*"))) <= 4
    if "scheduler" in settings:
        assert sorted(trial.iteration for trial in analysis.trials) == [13, 27]


def test_rounds_after_a_restart_sample_other_rows(lib, run):
    """At a tiny rate, a tree depends only on its rows."""
    crash, returned = crashes(lib, 2), []
    sampling = {"subsample": 0.5, "seed": 1, **({"bagging_freq": 1} if type(lib) is LightGBM else {})}
    analysis = run(lambda config: returned.append(lib.train([lib.Callback(), crash], 2, 1e-3, params=sampling)[0]))
    trees = returned[0].trees_to_dataframe()
    splits = trees.groupby(trees.columns[0])["Split" if "Split" in trees else "threshold"]
    first, second = (list(each.dropna()) for _, each in splits)
    assert analysis.best_trial.num_failures == 1 and first != second


def test_custom_metrics_and_several_sets_are_reported(lib, run):
    def train(config):
        if type(lib) is XGBoost:
            sets = [(lib.lib.DMatrix(*TRAIN), "train"), (lib.lib.DMatrix(*VALID), "eval")]
            lib.train([lib.Callback(), crash], 4, evals=sets, custom_metric=lambda y, data: ("my-max", y.max()))
        else:
            data = lib.lib.Dataset(*TRAIN)
            sets, feval = [data, lib.lib.Dataset(*VALID)], lambda y, data: ("my-max", np.float32(y.max()), True)
            lib.lib.train(lib.params(0.3), data, 4, sets, ["train", "eval"], feval, callbacks=[lib.Callback(), crash])

    crash = crashes(lib, 3)
    analysis = run(train)
    assert {"train-rmse", "train-my-max", "eval-rmse", "eval-my-max"} <= analysis.best_result.keys()
    assert reported(analysis) == same(lib.train([], 4)[1])


def test_lightgbm_restores_classes_and_categories_and_leaves_its_datasets_as_they_were(run):
    import pandas as pd

    lib, labels = LightGBM(), np.digitize(Y, [-0.5, 0.5])
    table = pd.DataFrame(X).add_prefix("x").assign(kind=pd.Categorical(np.where(Y + X[:, 3] > 0, "a", "b")))

    def train(callbacks):
        data, log = lib.lib.Dataset(table[:200], labels[:200]), {}
        params = lib.params(0.3, objective="multiclass", num_class=3, metric="multi_logloss")
        sets = [data.create_valid(table[200:], labels[200:])]
        for own in (callbacks, []):
            lib.lib.train(params, data, 8, sets, callbacks=[*own, lib.lib.record_evaluation(log)])
            histories.append(log["valid_0"]["multi_logloss"])

    crash, histories = crashes(lib, 5), []
    train([])
    run(lambda config: train([lib.Callback({"eval-rmse": "valid_0-multi_logloss"}), crash]))
    assert histories == [same(histories[0])] * 4


def test_lightgbm_trains_again_what_it_cannot_restore(run, tmp_path, caplog):
    lib = LightGBM()
    lib.lib.Dataset(*TRAIN, params={"verbose": -1}).save_binary(tmp_path / "train.bin")
    crash = crashes(lib, 5)
    analysis = run(lambda config: lib.train([lib.Callback(), crash], 8, data=lib.lib.Dataset(tmp_path / "train.bin")))
    assert reported(analysis) == same(lib.train([], 8)[1]) and "trains its first 4 rounds again" in caplog.text


def test_the_code_after_the_training_runs_at_full_length(lib, run):
    def train(config):
        model, _ = lib.train([lib.Callback()], 12)
        tuner.report({"test": rmse(lib.predict(model))})

    analysis = run(train, stop={"training_iteration": 12})
    assert analysis.best_trial.last_result["test"] == pytest.approx(lib.score_of(analysis.best_checkpoint))


def test_a_command_goes_on_from_its_checkpoint(run, tmp_path):
    (tmp_path / "train.py").write_text(
        "import os, sys\n"
        "sys.modules['sklearn'] = sys.modules['pandas'] = None  # they are slow to import\n"
        "import lightgbm, numpy\n"
        "from tuner.integrations.lightgbm import TuneReportCheckpointCallback\n"
        "x = numpy.random.default_rng(0).normal(size=(100, 2))\n"
        "data, params = lightgbm.Dataset(x, x[:, 0]), dict(metric='rmse', verbose=-1)\n"
        "crash = lambda env: env.iteration == 4 and 'TUNER_CHECKPOINT' not in os.environ and os._exit(1)\n"
        "lightgbm.train(params, data, 20, [data], ['eval'], callbacks=[TuneReportCheckpointCallback(), crash])\n"
    )
    analysis = run(tuner.Command([sys.executable, str(tmp_path / "train.py")]), stop={"training_iteration": 13})
    scores = reported(analysis)
    assert analysis.best_trial.num_failures == 1 and len(scores) == 13 and all(np.diff(scores) < 0)
    assert LightGBM().Callback.get_model(analysis.best_checkpoint).current_iteration() == 13


def test_outside_a_trial_it_does_nothing(lib):
    assert lib.train([lib.Callback("no such metric")], 3)[1] == lib.train([], 3)[1]
    assert len(lib.fit([lib.Callback()], 3, has_eval_set=False).predict(X)) == len(X)


def test_the_page_in_the_manual_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tuner, "run", functools.partial(tuner.run, executor="inline"))
    assert run_program("docs/how-to/boosting.md", tmp_path, capsys) == "30\n10"


def test_mistakes_are_named(lib, run):
    def train(config):
        lib.fit([lib.Callback()], has_eval_set=False) if config["case"] else lib.train([lib.Callback("rmse")])

    analysis = run(train, config={"case": tuner.grid_search([0, 1])}, max_failures=0, raise_on_failed_trial=False)
    assert "Set `metrics` to some of: eval-rmse." in analysis.trials[0].error
    assert "eval_set=[(X_valid, y_valid)]" in analysis.trials[1].error
    for name, value in {"frequency": -1, "metrics": 3, "filename": "a/b"}.items():
        with pytest.raises(InputError, match=f"{name}: must be"):
            lib.Callback(**{name: value})
