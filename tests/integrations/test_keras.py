"""The Keras callback. With no shuffling or dropout, a training that restarts must equal one that does not."""

import copy
import functools
import os
import pickle
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import tuner
from tuner.errors import InputError
from tuner.schedulers import PopulationBasedTraining

_rng = np.random.default_rng(0)
X = _rng.normal(size=(48, 3)).astype("float32")
Y = (X[:, :1] + _rng.normal(size=(48, 1))).astype("float32")
VALID = X[16:], Y[16:]

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # Keras's own, on torch


@pytest.fixture(autouse=True)
def libraries(monkeypatch):
    global keras, Callback
    monkeypatch.setenv("KERAS_BACKEND", os.environ.get("KERAS_BACKEND", "torch"))
    import keras

    from tuner.integrations.keras import TuneReportCheckpointCallback as Callback


@pytest.fixture
def run(run_inline):
    return functools.partial(run_inline, metric="val_loss", mode="min", max_failures=3)


def build(rate=0.05, optimizer="Adam", width=1):
    layer = keras.layers.Dense(width, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((3,)), layer])
    model.compile(getattr(keras.optimizers, optimizer)(rate), "mse")
    return model


def fit(model, callbacks, epochs=5, rows=slice(16), **more):
    data = {"validation_data": VALID, "batch_size": 16, "shuffle": False, "verbose": 0}
    return model.fit(X[rows], Y[rows], epochs=epochs, callbacks=callbacks, **data, **more).history


def crashes(*counts):
    """Fails when so many epochs have begun in all. Its `begun` has their numbers."""

    def begin(epoch, logs):
        callback.begun.append(epoch)
        if len(callback.begun) in counts:
            raise RuntimeError("crash")

    callback = keras.callbacks.LambdaCallback(on_epoch_begin=begin)
    callback.begun = []
    return callback


def reported(analysis, metric="val_loss"):
    history = analysis.history()
    assert list(history["training_iteration"]) == list(range(1, len(history) + 1))
    return list(history[metric])


def same(values):
    return pytest.approx(values, rel=1e-5)


def score_of(checkpoint):
    return keras.saving.load_model(Path(checkpoint.path, "model.keras")).evaluate(*VALID, verbose=0)


def test_a_restart_trains_only_the_epochs_that_are_left(run):
    expected, crash, returned = fit(build(), []), crashes(3), []

    def train(config):
        model = build()
        returned.extend([fit(model, [Callback(), crash]), fit(model, [], 2)])

    analysis = run(train)
    assert crash.begun == [0, 1, 2, 2, 3, 4] and reported(analysis) == same(expected["val_loss"])
    assert returned[0] == {name: same(values) for name, values in expected.items()} and len(returned[1]["loss"]) == 2
    assert score_of(analysis.best_checkpoint) == same(analysis.best_result["val_loss"])
    assert Callback.get_model(analysis.best_checkpoint).evaluate(*VALID, verbose=0) == same(expected["val_loss"][-1])


def test_a_killed_trial_goes_on(run, tmp_path):
    """The driver is a fork, to spare a second import of Keras."""

    def train(config):
        kill = keras.callbacks.LambdaCallback(
            on_epoch_begin=lambda epoch, logs: (
                epoch == 3 and os.getpid() != parent and signal.raise_signal(signal.SIGKILL)
            )
        )
        fit(build(), [Callback(), kill])

    parent = os.getpid()
    if (child := os.fork()) == 0:
        try:
            sys.modules["torch"].set_num_threads(1)  # OpenMP's threads do not survive a fork
            run(train)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    analysis = run(train, resume=True)
    assert reported(analysis) == same(fit(build(), [])["val_loss"])
    assert score_of(analysis.best_checkpoint) == same(analysis.best_result["val_loss"])


def test_early_stopping_and_plateaus_remember_the_epochs_before_a_restart(run):
    def others():
        plateau = keras.callbacks.ReduceLROnPlateau(patience=2, factor=0.5)
        return [keras.callbacks.EarlyStopping(patience=4, restore_best_weights=True), plateau]

    expected = fit(build(0.5), others(), 40)
    length = len(expected["loss"])
    assert length < 40 and expected["learning_rate"][-2] < 0.5
    crash, restored = crashes(length - 2, length + 1), []

    def train(config):
        model = build(0.5)
        fit(model, [Callback(), *others(), crash], 40)
        restored.append(model.evaluate(*VALID, verbose=0))
        if len(restored) == 1:
            raise RuntimeError("a crash after the training")

    analysis = run(train)
    assert reported(analysis) == same(expected["val_loss"]) and len(crash.begun) == length + 2
    assert reported(analysis, "learning_rate") == same(expected["learning_rate"])
    assert restored == same([min(expected["val_loss"])] * 2)
    assert score_of(analysis.best_checkpoint) == same(expected["val_loss"][-1])


def test_a_checkpoint_at_the_end_is_reported_with_the_restored_epochs_score(run):
    def train(config):
        stopping = keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True)
        fit(build(0.5), [Callback("train_end"), stopping], 40)

    analysis = run(train)
    *epochs, last = reported(analysis)
    assert last == min(epochs) < epochs[-1] and score_of(analysis.best_checkpoint) == same(last)


@pytest.mark.parametrize("optimizer", ["Adam", "RMSprop"])
def test_an_extension_trains_on_with_the_new_values(run, optimizer):
    def train(config):
        fit(build(config["rate"], config["optimizer"]), [Callback()], config["epochs"])

    first = run(train, config={"epochs": 2, "rate": 0.05, "optimizer": "Adam"})
    model = Callback.get_model(first.best_checkpoint)
    if optimizer != "Adam":
        model.compile(optimizer, "mse")
    model.optimizer.learning_rate = 0.2
    changes = {"epochs": 4, "rate": 0.2, "optimizer": optimizer}
    analysis = tuner.extend(first.experiment_path, train, config=changes, verbose=0)
    assert reported(analysis)[2:] == same(fit(model, [], 2)["val_loss"])


def test_a_copy_under_pbt_trains_on_with_the_new_rate(run):
    def train(config):
        model = build(config["rate"])

        def note(epoch, logs):
            logs.update(used=float(model.optimizer.learning_rate), given=config["rate"])

        fit(model, [Callback(), keras.callbacks.LambdaCallback(on_epoch_end=note)], 4)

    pbt = PopulationBasedTraining(perturbation_interval=2, hyperparam_mutations={"rate": tuner.uniform(0.01, 0.1)})
    analysis = run(train, config={"rate": tuner.grid_search([0.0001, 0.1])}, scheduler=pbt, seed=0)
    history = analysis.history()
    assert history["given"].nunique() > 2 and list(history["used"]) == same(list(history["given"]))
    assert [trial.iteration for trial in analysis.trials] == [4, 4]


def test_the_user_may_load_the_checkpoint(run):
    def train(config):
        model = Callback.get_model(saved) if (saved := tuner.get_checkpoint()) else build()
        fit(model, [Callback(), crash], initial_epoch=int(model.optimizer.iterations))

    crash = crashes(3)
    assert reported(run(train)) == same(fit(build(), [])["val_loss"]) and crash.begun == [0, 1, 2, 2, 3, 4]


def test_finished_folds_are_not_trained_again(run):
    def folds(callbacks):
        models = [build() for _ in range(3)]
        for fold, model in enumerate(models):
            fit(model, callbacks, 2, rows=slice(fold, 16, 3))
        return [model.evaluate(*VALID, verbose=0) for model in models]

    crash, returned = crashes(6), []
    analysis = run(lambda config: returned.extend(folds([Callback(), crash])))
    assert returned == same(folds([])) == reported(analysis)[1::2] and len(crash.begun) == 7


@pytest.mark.parametrize("loads_it", [False, True])
def test_a_loop_of_single_epochs_goes_on_and_keeps_one_model(run, loads_it):
    def train(config):
        model = Callback.get_model(saved) if loads_it and (saved := tuner.get_checkpoint()) else build()
        for _ in range(int(model.optimizer.iterations), 5):
            fit(model, [Callback(), crash], 1)

    crash = crashes(4)
    analysis = run(train)
    assert reported(analysis) == same(fit(build(), [])["val_loss"]) and len(crash.begun) == 6
    assert len(list(Path(analysis.best_checkpoint.path).rglob("*.keras"))) == 1


def test_only_evaluated_epochs_are_reported(run):
    crash = crashes(4)

    def train(config):
        fit(build(), [Callback(metrics="val_loss"), crash], 6, validation_freq=2)

    analysis = run(train)
    assert reported(analysis) == same(fit(build(), [], 6)["val_loss"][1::2]) and "loss" not in analysis.best_result


def test_other_hooks_report_and_save(run):
    def train(config):
        model = build()
        fit(model, [Callback("train_batch_end", [])], 2, rows=slice(32))
        model.evaluate(*VALID, verbose=0, callbacks=[Callback("test_end")])

    analysis = run(train, metric="loss")
    assert len(reported(analysis, "loss")) == 5
    assert score_of(analysis.best_checkpoint) == same(analysis.best_result["loss"])


def test_a_model_with_no_config_goes_on_from_its_weights(run):
    class Net(keras.Model):
        def __init__(self, anything):
            super().__init__()
            self.dense = keras.layers.Dense(1, kernel_initializer="zeros")

        def call(self, x):
            return self.dense(x)

    def train(config):
        model = Net(object())
        model.compile(keras.optimizers.Adam(0.05), "mse")
        fit(model, [Callback(), crash])

    crash = crashes(3)
    analysis = run(train)
    assert reported(analysis) == same(fit(build(), [])["val_loss"]) and len(crash.begun) == 6
    with pytest.raises(InputError, match="load_weights"):
        Callback.get_model(analysis.best_checkpoint)


def test_a_stop_unwinds_fit_but_the_full_length_does_not(run):
    finished = []
    run(lambda config: finished.append(fit(build(), [Callback()], config["epochs"])),
        config={"epochs": tuner.grid_search([2, 4])}, stop={"training_iteration": 2})  # fmt: skip
    assert [len(history["loss"]) for history in finished] == [2]


def test_outside_a_trial_it_does_nothing():
    callback = Callback(["epoch_end", "train_batch_end"], metrics="no such metric")
    assert fit(build(), [callback], 2) == fit(build(), [], 2)
    assert fit(build(), [pickle.loads(pickle.dumps(callback)), copy.deepcopy(callback)], 1)


def test_the_page_in_the_manual_runs(run_inline, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/how-to/keras.md").read_text()
    monkeypatch.setattr(tuner, "run", run_inline)
    exec(page.partition("```python\n")[2].partition("```")[0], {})
    assert capsys.readouterr().out == "4\n"


def test_mistakes_are_named(run):
    with pytest.raises(InputError, match=r"checkpoint_on: .*Did you mean 'epoch_end'"):
        Callback("on_epoch_end")
    analysis = run(lambda _: fit(build(), [Callback(metrics="acc")]), max_failures=0, raise_on_failed_trial=False)
    assert "Set `metrics` to some of: loss, val_loss." in analysis.trials[0].error
    crash, widths = crashes(2), iter([1, 2])
    analysis = run(lambda _: fit(build(width=next(widths)), [Callback(), crash]), name="wider", max_failures=1,
                   raise_on_failed_trial=False)  # fmt: skip
    assert "does not fit its model" in analysis.trials[0].error
