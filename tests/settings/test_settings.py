import datetime
import inspect
import math

import numpy as np
import pytest

import tuner
from tuner.errors import InputError
from tuner.settings.fields import FIELDS, Settings


def train(config):
    return {"loss": 1.0}


LOSS = {"metric": "loss", "mode": "min"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_sample": 3}, "num_sample: there is no such setting. Did you mean 'num_samples'?"),
        ({"param_space": {}}, "Use config."),
        ({"lr": 0.1}, "put it under config"),
        ({"num_samples": 0}, "num_samples: must be a whole number of at least 1, or -1 for no limit, got 0."),
        ({"num_samples": 2.5}, "got 2.5"),
        ({"num_samples": True}, "got True"),
        ({"num_samples": "3"}, "got '3'. Write it without quotes."),
        ({"num_samples": -1}, "would never end"),
        ({"metric": "loss"}, "needs a mode"),
        ({"metric": "loss", "mode": "minimize"}, "mode: must be 'min' or 'max', got 'minimize'. Did you mean 'min'?"),
        ({"metric": ["a", "b"], "mode": ["min", "max", "min"]}, "one mode for each metric"),
        ({"metric": "", "mode": "min"}, "metric: must be text"),
        ({"scheduler": "asha"}, "Give metric and mode"),
        ({"scheduler": "ahsa", **LOSS}, "Did you mean 'asha'?"),
        ({"scheduler": {"max_t": 3}, **LOSS}, "needs the key `type`"),
        ({"scheduler": {"type": "asha", "maxt": 3}, **LOSS}, "Did you mean 'max_t'?"),
        ({"scheduler": {"type": "asha", "mode": "max"}, **LOSS}, "make them agree"),
        ({"scheduler": {"type": "asha", "stop_last_trials": "no"}, **LOSS}, "stop_last_trials: must be true or false"),
        ({"scheduler": {"type": "median", "hard_stop": "no"}, **LOSS}, "hard_stop: must be true or false"),
        ({"config": [1]}, "config: must be a dict"),
        ({"stop": 10}, "stop: must be a dict"),
        ({"stop": {"loss": math.nan}}, "stop.loss: must be a finite number"),
        ({"stop": lambda result: True}, "function of (trial_id, result)"),
        ({"time_budget_s": 0}, "above 0"),
        ({"resources_per_trial": {"gpus": 1}}, "Did you mean 'gpu'?"),
        ({"name": "a/b"}, "one folder"),
        ({"storage_path": "hdfs://cluster"}, "not hdfs://"),
        ({"local_dir": "elsewhere"}, "another name for storage_path"),
        ({"resume": True}, "There is no experiment"),
        ({"fail_fast": "no"}, "true or false"),
        ({"seed": -1}, "at least 0"),
        ({"callbacks": [print]}, "callbacks[0]"),
        ({"points_to_evaluate": {"x": 1}}, "must be a list"),
        ({"config": {"x": tuner.uniform(0, 1)}, "points_to_evaluate": [{"x": 2}]}, "points_to_evaluate[0].x: 2 is out"),
        ({"constraint": lambda config: False}, "refused every config"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_setting_is_explained_before_anything_is_written(run_inline, tmp_path, settings, message):
    with pytest.raises(InputError) as caught:
        run_inline(train, **settings)
    assert message in str(caught.value)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", [name for name in FIELDS if name != "trainable"])
def test_every_setting_refuses_nonsense_by_name(run_inline, name):
    for nonsense in (object(), np.zeros(2), math.nan, b"x", [[]]):
        with pytest.raises(InputError, match=f"^{name}"):
            run_inline(train, **{name: nonsense})


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("mode", " MIN ", "min"),
        ("metric", ("loss",), "loss"),
        ("num_samples", 1e3, 1000),
        ("num_samples", np.int64(3), 3),
        ("time_budget_s", datetime.timedelta(minutes=2), 120.0),
        ("max_concurrent_trials", 0, None),
        ("fail_fast", np.True_, True),
        ("resume", "AUTO", "auto"),
        ("name", 2024, "2024"),
        ("verbose", True, 1),
    ],
)
def test_a_setting_takes_its_normal_form(name, given, expected):
    assert repr(getattr(Settings(**{name: given}), name)) == repr(expected)


def test_none_means_the_default(run_inline):
    assert len(run_inline(train, config=None, num_samples=None, scheduler=None).trials) == 1


def test_the_largest_seed_is_recorded(run_inline):
    analysis = run_inline(train, seed=2**128 - 1)
    assert tuner.load(analysis.experiment_path).trials[0].seed == analysis.trials[0].seed


def test_an_unknown_keyword_is_also_a_type_error(run_inline):
    with pytest.raises(TypeError):
        run_inline(train, nonsense=1)


def test_run_shows_every_setting_in_its_signature():
    assert list(inspect.signature(tuner.run).parameters) == list(FIELDS)
