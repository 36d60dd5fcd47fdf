import sys
from functools import partial
from importlib import import_module
from pathlib import Path

import pytest

import tuner
from tests.integrations.trainers import column, crash_once, distinct_files, kill_once, pbt, program, run_until_killed
from tuner.storage.inventory import find_damage

pytestmark = pytest.mark.filterwarnings("ignore")
CONFIG = {"lr": 0.02}
BEST = {"load_best_model_at_end": True, "save_strategy": "epoch", "metric_for_best_model": "flat"}


@pytest.fixture
def hf(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with program("transformers_model") as module:
        yield module


@pytest.fixture
def run(run_inline):
    return partial(run_inline, config=CONFIG, metric="eval_loss", mode="min")


@pytest.fixture
def crash(tmp_path):
    """In the third epoch."""
    return lambda step: step == 11 and crash_once(tmp_path)


def test_a_killed_trial_goes_on_as_if_nothing_had_happened(hf, run, tmp_path):
    def train(config):
        hf.trainer_of(config, lambda step: step == 9 and kill_once(tmp_path), warmup_steps=3).train()

    run_until_killed(lambda: run(train))
    assert tuner.load(tmp_path / "exp").trials[0].iteration == 2
    analysis, whole = run(train, resume=True), run(train, name="whole")
    assert column(analysis, "epoch") == [1, 2, 3, 4]
    assert column(analysis, "eval_loss") == pytest.approx(column(whole, "eval_loss"), rel=1e-5)
    assert hf.loss_of(analysis.best_checkpoint.path) == pytest.approx(analysis.best_result["eval_loss"])


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({"eval_strategy": "steps", "eval_steps": 5, "max_steps": 14, "eval_on_start": True}, [5, 10, 14]),
        ({**BEST, "save_strategy": "best", "save_total_limit": 1}, [4, 8, 12, 16]),
        ({"lr_scheduler_type": "reduce_lr_on_plateau", "lr_scheduler_kwargs": {"patience": 0}, **BEST}, [4, 8, 12, 16]),
        ({"save_only_model": True, "save_strategy": "no"}, [4, 8, 12, 16]),
    ],
)
def test_each_evaluation_is_reported_once_across_crashes(hf, run, crash, tmp_path, settings, steps):
    def train(config):
        trainer = hf.trainer_of(config, crash, **settings)
        trainer.train()
        crash_once(tmp_path, "after")
        trainer.evaluate()

    analysis, whole = (run(train, max_failures=2, name=name) for name in "ab")
    assert analysis.trials[0].num_failures == 2 and column(analysis, "step") == steps
    assert column(analysis, "next_lr") == column(whole, "next_lr")


def test_several_evaluation_sets_make_one_report(hf, run):
    def train(config):
        tune = {"metrics": {"a": "eval_a_loss", "b": "eval_b_loss"}}
        hf.trainer_of(config, eval_dataset={"a": hf.DATA[:4], "b": hf.DATA[4:]}, tune=tune).train()

    analysis = run(train, metric="a")
    assert len(column(analysis, "a")) == len(column(analysis, "b")) == analysis.trials[0].iteration == 4


def test_without_evaluations_each_epoch_is_saved_and_the_first_one_after_gives_the_score(hf, run, crash, tmp_path):
    def train(config):
        trainer = hf.trainer_of(config, crash, eval_strategy="no")
        trainer.train()
        trainer.evaluate()
        crash_once(tmp_path, "after")
        trainer.evaluate(hf.DATA[:1])

    analysis = run(train, max_failures=2)
    assert column(analysis, "epoch") == [1, 2, 3, 4, 4]
    assert column(analysis, "eval_loss") == pytest.approx([hf.loss_of(analysis.best_checkpoint.path)])


def test_a_pbt_copy_has_the_donors_weights_and_its_own_hyperparameters(hf, run):
    def train(config):
        trainer = hf.trainer_of(config, **BEST)
        trainer.train()
        assert trainer.state.best_model_checkpoint.startswith(tuner.get_context().get_trial_dir())

    analysis = run(train, config={"lr": tuner.grid_search([0.02, 1e-9])}, scheduler=pbt(lr=1e-6, decay=0.1, batch=4))
    assert [trial.status for trial in analysis.trials] == ["TERMINATED"] * 2
    assert column(analysis, "epoch") == column(analysis, "epoch", 1) == [1, 2, 3, 4]
    [donor] = [number for number in range(2) if column(analysis, "decay", number)[2] == 0]
    copy = analysis.trial_dataframes[f"t0000{1 - donor}"].set_index("epoch").loc[3]
    assert [copy["step"], copy["decay"], copy["next_lr"]] == pytest.approx([6, 0.1, 1e-6 * 2 / 8])
    assert copy["eval_loss"] == pytest.approx(column(analysis, "eval_loss", donor)[1], rel=1e-3)


def test_an_extension_follows_the_longer_schedule(hf, run, tmp_path):
    def train(config):
        hf.trainer_of(config, logging_steps=9).train()

    run(train, config={"lr": 0.02, "epochs": 2})
    analysis = tuner.extend(tmp_path / "exp", train, config={"epochs": 4}, executor="inline", verbose=0)
    assert column(analysis, "epoch") == [1, 2, 3, 4] and column(analysis, "learning_rate")[0] == pytest.approx(0.01)


def test_early_stopping_and_the_best_model_outlive_crashes(hf, run, crash, tmp_path):
    def train(config):
        stopper = import_module("transformers").EarlyStoppingCallback(3)
        trainer = hf.trainer_of(config, crash, [stopper], num_train_epochs=9, **BEST)
        trainer.train()
        crash_once(tmp_path, "after")
        tuner.report(first_loss=trainer.evaluate()["eval_loss"])

    analysis = run(train, max_failures=2)
    assert column(analysis, "epoch") == [1, 2, 3, 4]
    assert column(analysis, "first_loss") == column(analysis, "eval_loss")[:1]


def test_folds_go_on_in_the_fold_that_crashed_though_each_is_given_the_checkpoint(hf, run, tmp_path):
    trained = []

    def train(config):
        saved, losses = tuner.get_checkpoint(), []
        for fold in range(3):

            def on_step(step, fold=fold):
                if (fold, step) == (1, 1):
                    crash_once(tmp_path)
                trained.append((fold, step))

            trainer = hf.trainer_of({"lr": 0.02 / (1 + fold), "epochs": 2, "batch": 8}, on_step)
            trainer.train(resume_from_checkpoint=saved and saved.path)
            losses.append(trainer.evaluate()["eval_loss"])
        tuner.report(mean=sum(losses) / 3)

    analysis = run(train, max_failures=1)
    assert trained == [(fold, step) for fold in range(3) for step in range(2)]
    assert column(analysis, "mean") == pytest.approx([sum(column(analysis, "eval_loss")[1::2]) / 3])


def test_trials_share_no_folder_and_no_checkpoint_is_kept_twice_or_written_again(hf, run, tmp_path):
    def train(config):  # each epoch's last step is evaluated, and then saved once more
        settings = {"eval_strategy": "steps", "eval_steps": 4, "save_strategy": "epoch"}
        hf.trainer_of(config, metric_for_best_model="eval_loss", **settings).train()

    run(train, config={"lr": tuner.grid_search([0.02, 0.01]), "epochs": 2})
    assert distinct_files(tmp_path, "*.safetensors") == 4 and not list(tmp_path.glob("shared/*"))
    stored = tmp_path.glob("exp/trials/*/attempt_*/checkpoint_*")
    assert [find_damage(str(each)) for each in stored] == [None] * 4


def test_outside_a_trial_it_does_nothing(hf, tmp_path):
    hf.trainer_of({"lr": 0.02, "epochs": 1}).train()
    assert [path.name for path in [*tmp_path.glob("*"), *tmp_path.glob("*/*")]] == ["shared", "checkpoint-4"]


def test_a_command_reports_and_is_stopped(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    code = "from tests.integrations.transformers_model import *; trainer_of(dict(lr=0.02)).train()"
    analysis = run(tuner.Command([sys.executable, "-c", code]), stop={"epoch": 2})
    assert column(analysis, "epoch") == [1, 2] and len(list(tmp_path.rglob("*.safetensors"))) == 2
