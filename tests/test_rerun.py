"""Reruns, and the verdicts that they end with."""

import dataclasses
import json
import math
import random
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import tuner
from benchmarks.verdicts import share_found
from tests.analysis.experiments import append
from tests.release import stored
from tuner.analysis.analysis import results_of
from tuner.analysis.verdict import verdict_of
from tuner.cli import main
from tuner.model import events

GRID = {"x": tuner.grid_search([1.0, 2.0, 3.0])}


def noisy(config):
    tuner.report(
        {"loss": config["x"] + random.gauss(0, 0.1) + random.Random(f"{config}{random.random()}").random() / 9}
    )


def epochs(config):
    saved = tuner.get_checkpoint()
    for step in range(saved.load() + 1 if saved else 1, config["epochs"] + 1):
        tuner.report({"loss": config["x"] / step}, checkpoint=step)


class Descent(tuner.Trainable):
    def setup(self, config):
        self.error = 1.0

    def step(self):
        self.error = (1 - self.config["x"]) ** 2 * self.error + 0.1 * self.config["x"] ** 2
        return {"loss": self.error}

    def save_checkpoint(self, directory):
        return {"error": self.error}

    def load_checkpoint(self, state):
        self.error = state["error"]


@pytest.fixture
def search(tmp_path):
    def run(trainable=noisy, config=GRID, **settings):
        defaults = {"metric": "loss", "mode": "min", "seed": 0, "search_alg": "random", "executor": "inline"}
        settings = {**defaults, "verbose": 0, "name": "exp", **settings}
        return tuner.run(trainable, config=config, storage_path=tmp_path, **settings).experiment_path

    return run


def verdict(analysis):
    return verdict_of(results_of(analysis)).fields()


def cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_the_winner_is_reproduced_under_its_own_seed_and_the_search_is_untouched(search):
    path = search(config={"x": tuner.grid_search([3.0, 1.0])})
    before, old, again = contents(path), tuner.load(path), tuner.rerun(path)
    assert [(t.config, t.seed) for t in again.trials] == [(old.best_config, old.best_trial.seed)]
    assert verdict(again)["text"].startswith("t00001 was reproduced")
    assert contents(path) == before and again.experiment_path == f"{path}_rerun"
    assert tuner.rerun(path).experiment_path == f"{path}_rerun_2"


def test_a_value_that_does_not_come_back_is_said(search):
    found = verdict(tuner.rerun(search(), lambda config: {"loss": 7}))
    assert found["configs"][0]["reproduced"] is False and "is now 7" in found["text"]


def test_leaders_and_baseline_share_fresh_seeds(search):
    path = search()
    again = tuner.rerun(path, top=2, seeds=5, baseline={"x": 9.0}, seed=1)
    seeds = [trial.seed for trial in again.trials]
    assert [trial.config["x"] for trial in again.trials] == [1] * 5 + [2] * 5 + [9] * 5
    assert seeds == seeds[:5] * 3 and len({*seeds, *(t.seed for t in tuner.load(path).trials)}) == 8
    last = verdict(again)["comparisons"][-1]
    assert last["outcome"] == "better" and last["interval"][0] < 8 < last["interval"][1]
    assert again.top().tied.tolist() == [True, False, False]
    assert "(rerun of the baseline)" in cli("best", again.experiment_path, "--top", 3).output
    assert "Verdict: t00000 beats the baseline by" in cli("status", again.experiment_path).output


def test_the_winner_is_the_one_chosen_beforehand_and_may_lose(search):
    again = tuner.rerun(search(mode="max"), seeds=4, baseline={"x": 5.0}, seed=0)
    assert "t00002 loses to the baseline by" in verdict(again)["text"]


def test_a_baseline_may_equal_the_winner_and_one_seed_cannot_tell(search):
    path = search()
    assert "are tied" in verdict(tuner.rerun(path, seeds=3, baseline={"x": 1.0}))["text"]
    again = tuner.rerun(path, baseline={"x": 50.0})
    assert "One seed cannot tell" in verdict(again)["text"] and again.top().tied.all()
    assert again.trials[0].seed == again.trials[1].seed


def test_a_trainable_that_ignores_its_seed_is_pointed_out(search):
    found = verdict(tuner.rerun(search(epochs, {**GRID, "epochs": 2}), top=2, seeds=2))
    assert found["comparisons"][0]["interval"] == [0.5, 0.5] and "Every seed gave the same value" in found["notes"][0]
    assert "only if training has no randomness" in found["text"] and "interval" not in found["text"]


def test_a_seed_in_the_config_takes_the_fresh_seeds(search):
    def train(config):
        return {"loss": config["x"] + random.Random(config["run"]["seed"]).random() / 10}

    path = search(train, {**GRID, "run": {"seed": tuner.grid_search([1, 2])}, "data_seed": 7})
    again = tuner.rerun(path, train, top=2, seeds=3)
    assert [t.config for t in again.trials] == [
        {"x": 1.0 + t.number // 3, "run": {"seed": t.seed}, "data_seed": 7} for t in again.trials
    ]
    assert again.top().n.tolist() == [3, 3] and again.top()["sem"].min() > 0
    assert tuner.rerun(path, train).best_config == tuner.load(path).best_config


def test_failed_and_diverged_reruns_are_left_out_and_counted(search):
    def train(config):
        number = int(tuner.get_context().get_trial_id()[1:])
        assert number != 1
        return {"loss": math.nan if number == 7 else config["x"] + number % 2 / 100}

    again = tuner.rerun(search(fail_fast=True), train, top=2, seeds=5)
    assert verdict(again)["comparisons"][0]["n"] == 3 and "leaves out 2 of 5" in verdict(again)["text"]
    output = cli("status", again.experiment_path).output
    assert "1 failed (here" in output and "1 diverged" in output


@pytest.mark.parametrize(
    "limit",
    [
        {"scheduler": {"type": "asha", "max_t": 9}},
        {"scheduler": {"type": "hyperband", "max_t": 9}},
        {"stop": {"training_iteration": 9}, "scheduler": {"type": "median", "grace_period": 1}},
        {"stop": lambda trial, result: result["training_iteration"] == 9},
        {"stop": tuner.MaximumIterationStopper(9), "time_budget_s": 1000, "points_to_evaluate": [{"x": 0.2}]},
    ],
)
def test_an_endless_trainable_gets_the_winners_length_with_no_early_stopping(search, limit):
    path = search(Descent, {"x": tuner.uniform(0.1, 0.5)}, num_samples=4, **limit)
    again = tuner.rerun(path, top=3, baseline={"x": 0.001})
    assert [trial.iteration for trial in again.trials] == [9] * 4
    assert all(each["reproduced"] for each in verdict(again)["configs"][:3])


def test_the_schedule_that_pbt_found_is_replayed(search):
    pbt = {"scheduler": {"type": "pbt", "perturbation_interval": 3}, "stop": {"training_iteration": 18}}
    path = search(Descent, {"x": tuner.loguniform(1e-3, 0.1), "decay": 0}, num_samples=4, **pbt)
    old = tuner.load(path)
    assert len({config["x"] for _, config in old.schedule()}) > 1
    again = tuner.rerun(path)
    assert again.best_result["loss"] == old.best_result["loss"] and verdict(again)["configs"][0]["reproduced"]
    both = tuner.rerun(path, seeds=2, baseline={"x": 0.001})
    assert [t.config["x"] for t in both.trials] == [old.best_config["x"]] * 2 + [0.001] * 2
    assert tuner.run(name="exp_rerun_2", storage_path=Path(path).parent, resume=True).top().n.tolist() == [2, 2]


@pytest.mark.parametrize(("config", "stop", "length"), [({"epochs": 6}, None, 6), ({}, {"training_iteration": 5}, 5)])
def test_an_extended_winner_sets_the_length(search, config, stop, length):
    path = search(epochs, {**GRID, "epochs": 9 if stop else 3}, scheduler={"type": "asha", "max_t": 3})
    trial = results_of(tuner.load(path)).state.trials[0]
    key, reason = trial.restart.key, events.StopReason.STOP_CONDITION if stop else events.StopReason.COMPLETED
    append(
        path,
        events.TrialsExtended([events.Extension(0, key, 3, {**trial.created.config, **config}, stop)], time=0),
        events.TrialRewound(0, 3, "extended", key, time=0),
        events.TrialStarted(0, time=0),
        *(events.TrialReported(0, step, {"loss": 1 / step}, time=0) for step in range(4, length + 1)),
        events.TrialEnded(0, reason, "", time=0),
    )
    again = tuner.rerun(path, top=2, baseline={"x": 5.0})
    assert [trial.iteration for trial in again.trials] == [length] * 3 and verdict(again)["configs"][0]["reproduced"]
    assert "trained longer than those they are ranked with: t00000" in cli("status", path).output
    assert "extended from iteration 3" in cli("explain", path, "0").output
    assert "trained longer" in [trace.name for trace in tuner.load(path).plot_best_so_far().data]


@dataclasses.dataclass
class Model:
    width: int
    act: object


def test_objects_are_given_again(search):
    def train(config):
        return {"loss": config["model"].act(config["model"].width) + config["data"].sum()}

    space = {"model": Model(tuner.grid_search([4, 9]), tuner.grid_search([math.sqrt, math.log])), "data": np.ones(3)}
    path = search(train, space)
    with pytest.raises(tuner.TunerError, match="Give the search's config again"):
        tuner.rerun(path, train)
    with pytest.raises(tuner.TunerError, match=r"cannot name: trainable.*tuner.rerun\(path, train\)"):
        tuner.rerun(path, config=space)
    again = tuner.rerun(path, train, config=space, top=4, baseline={"model.width": 1})
    assert [each["reproduced"] for each in verdict(again)["configs"]] == [True] * 4 + [None]
    assert again.trials[-1].config["model"] == Model(1, math.log)
    same_call = {"config": space, "top": 4, "baseline": {"model.width": 1}, "name": "exp_rerun", "resume": True}
    assert verdict(tuner.rerun(path, train, **same_call)) == verdict(again)


def test_trials_with_different_keys_need_the_missing_value(search):
    path = search()
    append(
        path,
        events.SearchChanged(1, ["wd is new"], time=0),
        events.TrialCreated(3, {"x": 0.0, "wd": 0.5}, time=0),
        events.TrialStarted(3, time=0),
        events.TrialReported(3, 1, {"loss": 0}, time=0),
        events.TrialEnded(3, events.StopReason.COMPLETED, "", time=0),
    )
    with pytest.raises(tuner.TunerError, match=r"t00000 has no wd.*--set config.wd="):
        tuner.rerun(path, top=2)
    assert [t.config["wd"] for t in tuner.rerun(path, top=2, config={"wd": 0}).trials] == [0.5, 0]


def test_an_interrupted_rerun_goes_on_from_its_folder(search):
    path = search()
    whole = tuner.rerun(path, top=2, seeds=3)
    journal = Path(whole.experiment_path, "journal.jsonl")
    expected, lines = verdict(whole), journal.read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join(lines[: len(lines) // 3]))
    assert "Verdict: None yet" in cli("status", whole.experiment_path).output
    assert "Verdict: t00000 beats t00001" in cli("resume", whole.experiment_path).output
    assert json.loads(cli("status", whole.experiment_path, "--json").stdout)["verdict"] == expected


def test_a_command_from_the_command_line(search, tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        "import os, sys\nprint('{\"loss\": %s}' % (float(sys.argv[1]) + int(os.environ['TUNER_SEED']) % 9))"
    )
    path = search(None, command=[sys.executable, str(script), "{x}"])
    result = cli("rerun", path, "1", "--seeds", 2, "--baseline", "x=1e1", "--json", "--set", "name=check")
    found = json.loads(result.stdout)
    assert found["path"] == str(tmp_path / "check") and found["verdict"]["comparisons"][0]["gain"] == 8


@pytest.mark.parametrize("name", ["finished", "interrupted", "pbt"])
def test_folders_of_the_first_format(tmp_path, name):
    folder = shutil.copytree(Path(stored.__file__).parent / "format_1" / name, tmp_path / name)
    before = contents(folder)
    assert verdict(tuner.rerun(folder, stored.train))["configs"][0]["reproduced"] and contents(folder) == before


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"baseline": {"xx": 1}}, "not in the winner's config"),
        ({"baseline": {"x": tuner.uniform(0, 1)}}, "plain values"),
        ({"seeds": 0}, "seeds"),
        ({"trials": ["t00009"]}, "has no trial"),
        ({"scheduler": "asha"}, "is for a search"),
        ({"mode": "max"}, "must stay"),
        ({"name": "exp", "resume": True}, "stays as it is"),
    ],
)
def test_a_refusal_leaves_nothing_behind(search, tmp_path, arguments, words):
    path = search()
    before = contents(tmp_path)
    with pytest.raises(tuner.TunerError, match=words):
        tuner.rerun(path, **arguments)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("seeds", "rivals"), [(2, 1), (5, 1), (5, 4)])
def test_equal_configs_are_seldom_called_different(seeds, rivals):
    assert 0.025 < share_found(seeds, rivals, 0, 1500) < 0.065


def test_a_gap_of_three_standard_errors_is_usually_found():
    assert share_found(5, 1, 3, 1000) > 0.55 and share_found(10, 1, 3, 1000) > 0.7


@pytest.mark.ray
def test_on_ray(search):
    path = search(Descent, {"x": tuner.grid_search([0.1, 0.3])}, stop={"training_iteration": 3})
    assert verdict(tuner.rerun(path, top=2, seeds=2, executor="ray"))["comparisons"][0]["outcome"] == "better"
