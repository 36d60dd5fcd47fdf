"""Going on with an experiment: what is kept, what may change, and what is refused."""

import json
import multiprocessing
import os
import re
import shutil
import signal
import threading

import numpy as np
import pytest

import tuner
from tuner.errors import InputError, TunerError
from tuner.model.trial import state_of
from tuner.schedulers import ASHAScheduler, Decision, TrialScheduler

SEARCH = {"config": {"x": tuner.uniform(0, 1), "y": tuner.choice([1, 2])}, "metric": "loss", "mode": "min", "seed": 1}


def once(config):
    return config["x"]


def steps(config):
    saved = tuner.get_checkpoint()
    for step in range(saved.load() + 1 if saved else 1, 6):
        tuner.report({"loss": config["x"] / step}, checkpoint=step if step % 2 == 0 else None)


class CtrlC(tuner.Callback):
    def __init__(self, trial, iteration):
        self.moment = (trial, iteration)

    def on_trial_result(self, trial, **info):
        if (trial.number, trial.iteration) == self.moment:
            signal.raise_signal(signal.SIGINT)


def interrupt(run_inline, trainable, trial, iteration, **settings):
    with pytest.raises(KeyboardInterrupt):
        run_inline(trainable, callbacks=[CtrlC(trial, iteration)], **settings)


def events_in(folder):
    return [json.loads(line) for line in (folder / "journal.jsonl").read_text().splitlines()]


def configs(analysis):
    return [trial.config for trial in analysis.trials]


def test_extending_a_finished_run_adds_only_new_trials(run_inline):
    ran = []
    run_inline(lambda config: ran.append(config["x"]) or 1, num_samples=5, **SEARCH)
    extended = run_inline(lambda config: ran.append(config["x"]) or 1, num_samples=8, resume=True)
    assert len(ran) == len(set(ran)) == 8
    assert configs(extended) == configs(run_inline(once, name="whole", num_samples=8, **SEARCH))


def test_extending_keeps_a_seed_that_was_drawn(run_inline, tmp_path):
    run_inline(once, config=SEARCH["config"], num_samples=2)
    extended = run_inline(once, num_samples=4, resume=True)
    seed = json.loads((tmp_path / "exp/experiment.json").read_text())["seed"]
    assert configs(extended) == configs(run_inline(once, name="b", config=SEARCH["config"], num_samples=4, seed=seed))


def test_extending_a_grid_adds_to_every_cell(run_inline):
    run_inline(once, config={"x": tuner.grid_search([1, 2, 3])})
    assert [c["x"] for c in configs(run_inline(once, num_samples=2, resume=True))] == [1, 2, 3, 1, 2, 3]


@pytest.mark.parametrize("more", [{}, {"num_samples": 2}])
def test_resuming_a_finished_run_runs_nothing(run_inline, more):
    before = run_inline(once, num_samples=3, **SEARCH)
    after = run_inline(lambda config: 1 / 0, resume=True, **more)
    assert after.history().equals(before.history())
    assert [trial.status for trial in after.trials] == ["TERMINATED"] * 3


def test_resume_needs_the_folder_unless_it_is_auto(run_inline, tmp_path):
    with pytest.raises(InputError, match="There is no experiment in"):
        run_inline(once, resume=True, **SEARCH)
    assert not list(tmp_path.iterdir())
    first = run_inline(once, resume="auto", **SEARCH)
    assert run_inline(once, resume="auto", **SEARCH).best_result == first.best_result


def test_a_name_in_use_is_never_overwritten(run_inline, tmp_path):
    run_inline(once, **SEARCH)
    before = events_in(tmp_path / "exp")
    with pytest.raises(InputError, match="already holds an experiment.*resume=True"):
        run_inline(once, **SEARCH)
    assert events_in(tmp_path / "exp") == before


def test_resume_errored_retries_failed_trials_from_their_checkpoints(run_inline):
    began = []

    def train(config, is_fixed):
        saved = tuner.get_checkpoint()
        began.append((config["x"], saved and saved.load()))
        for step in range(saved.load() + 1 if saved else 1, 5):
            if (config["x"], step) == (2, 4) and not is_fixed:
                raise RuntimeError("typo")
            tuner.report({"step": step}, checkpoint=step if step == 2 else None)

    broken, fixed = (tuner.with_parameters(train, is_fixed=value) for value in (False, True))
    run_inline(broken, config={"x": tuner.grid_search([1, 2, 3])})
    assert run_inline(fixed, resume=True).trials[1].status == "ERROR"
    analysis = run_inline(fixed, resume=True, resume_errored=True)
    assert began == [(1, None), (2, None), (3, None), (2, 2)]
    assert (analysis.trials[1].status, analysis.trials[1].error) == ("TERMINATED", None)
    assert list(analysis.trial_dataframes["t00001"]["step"]) == [1, 2, 3, 4]


def test_rewound_results_stay_in_the_journal_and_leave_the_tables(run_inline, tmp_path):
    interrupt(run_inline, steps, 0, 3, **SEARCH)
    assert list(run_inline(steps, resume=True).history()["training_iteration"]) == [1, 2, 3, 4, 5]
    events = [(event["event"], event["iteration"]) for event in events_in(tmp_path / "exp") if "iteration" in event]
    assert events[2:5] == [("result", 3), ("rewound", 2), ("result", 3)]


def test_a_missing_checkpoint_rewinds_further_and_says_so(run_inline, tmp_path, capsys):
    interrupt(run_inline, steps, 0, 4, **SEARCH)
    shutil.rmtree(tmp_path / "exp/trials/t00000/attempt_1/checkpoint_000004")
    assert list(run_inline(steps, resume=True).history()["training_iteration"]) == [1, 2, 3, 4, 5]
    assert re.search("checkpoint_000004 is missing.*back to iteration 2", capsys.readouterr().err)


def test_a_trial_that_ignores_its_checkpoint_counts_from_one_and_loses_none(run_inline, tmp_path):
    def forgetful(config):
        for step in (1, 2, 3):
            tuner.report({"loss": step}, checkpoint=step)

    interrupt(run_inline, forgetful, 0, 2, **SEARCH)
    history = run_inline(forgetful, resume=True).history()
    assert list(history["training_iteration"]) == list(history["loss"]) == [1, 2, 3]
    attempts = sorted(path.parent.name for path in tmp_path.glob("exp/trials/*/*/checkpoint_*"))
    assert attempts == ["attempt_1"] * 2 + ["attempt_2"] * 3


def test_settings_that_are_left_out_keep_their_values(run_inline, tmp_path):
    settings = {
        "scheduler": ASHAScheduler(max_t=4, reduction_factor=2), "stop": {"loss": 0.9}, "max_failures": 3,
        "keep_checkpoints_num": 1, "time_budget_s": 1e6, "resources_per_trial": {"cpu": 0.5}, "repeats": 2,
        "points_to_evaluate": [{"x": 0.5}], "max_initial_failures": None, "num_samples": 4, **SEARCH,
    }  # fmt: skip
    interrupt(run_inline, steps, 1, 1, **settings)
    before = json.loads((tmp_path / "exp/experiment.json").read_text())
    resumed = tuner.run(steps, name="exp", storage_path=tmp_path, resume=True)
    before["settings"]["callbacks"] = []
    assert json.loads((tmp_path / "exp/experiment.json").read_text()) == before
    whole = run_inline(steps, name="whole", **settings)
    assert [(t.config, t.stop_detail) for t in resumed.trials] == [(t.config, t.stop_detail) for t in whole.trials]


def test_allowed_changes_are_journaled(run_inline, tmp_path):
    run_inline(once, time_budget_s=1e6, **SEARCH)
    run_inline(once, resume=True, num_samples=2, time_budget_s=None, max_concurrent_trials=3)
    run_inline(once, resume=True)
    assert [event["changes"] for event in events_in(tmp_path / "exp") if "changes" in event] == [
        {
            "num_samples": {"from": 1, "to": 2},
            "time_budget_s": {"from": 1e6, "to": None},
            "max_concurrent_trials": {"from": None, "to": 3},
        }
    ]


def test_the_time_budget_is_summed_over_resumes_without_the_time_between(run_inline, tmp_path):
    run_inline(once, **SEARCH)
    events = events_in(tmp_path / "exp")
    for event in events:  # as if it had run for an hour, a day ago
        event["time"] -= 86_400 + 3_600 * (event["event"] == "run")
    (tmp_path / "exp/journal.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    assert len(run_inline(once, resume=True, num_samples=2, time_budget_s=3_000).trials) == 1
    assert len(run_inline(once, resume=True, time_budget_s=7_200).trials) == 2


X, Y = SEARCH["config"].values()


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"config": {"x": tuner.uniform(0, 2), "y": Y}}, r"config.x: was uniform\(0.*1.*is now uniform\(0.*2"),
        ({"config": {"x": X, "y": tuner.choice([2, 1])}}, r"config.y: was choice\(\[1, 2\]\), is now choice"),
        ({"config": {"x": X, "y": tuner.choice([True, 2])}}, r"config.y: was .* is now choice\(\[True, 2"),
        ({"config": {"x": X}}, "config.y: was .*, is now absent"),
        ({"config": {"x": X, "y": Y, "z": 3}}, "config.z: was absent, is now 3"),
        ({"config": {"y": Y, "x": X}}, "config: the order was x, y, is now y, x"),
        ({"seed": 2}, "seed: was 1, is now 2"),
        ({"metric": "error"}, "metric: was .*loss.*, is now .*error"),
        ({"mode": "max"}, "mode: was .*min.*, is now .*max"),
        ({"repeats": 2}, "repeats: was 1, is now 2"),
        ({"scheduler": "median"}, "scheduler: was 'asha', is now 'median'"),
        ({"scheduler": ASHAScheduler(max_t=5)}, "scheduler.max_t: was 100, is now 5"),
        ({"search_alg": {"type": "random", "max_concurrent": 2}}, "search_alg.max_concurrent: was 0, is now 2"),
        ({"points_to_evaluate": [{"y": 2}]}, r"points_to_evaluate\[0\].y: was 1, is now 2"),
    ],
)
def test_a_different_search_is_refused_with_the_difference(run_inline, tmp_path, change, difference):
    run_inline(once, scheduler="asha", points_to_evaluate=[{"y": 1}], **SEARCH)
    files = [tmp_path / "exp" / name for name in ("journal.jsonl", "experiment.json")]
    before = [file.read_bytes() for file in files]
    with pytest.raises(InputError, match=difference):
        run_inline(once, resume=True, **change)
    assert [file.read_bytes() for file in files] == before


def test_only_the_order_of_domains_matters(run_inline):
    run_inline(once, config={"a": 1, "x": X, "o": tuner.choice([{"p": X, "q": Y, "r": 0}])})
    with pytest.raises(InputError, match="the order was p, q, is now q, p"):
        run_inline(once, resume=True, config={"a": 1, "x": X, "o": tuner.choice([{"q": Y, "p": X, "r": 0}])})
    moved = {"x": X, "o": tuner.choice([{"r": 0, "p": X, "q": Y}]), "a": 1}
    assert len(run_inline(once, resume=True, num_samples=2, config=moved).trials) == 2


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_a_folder_resumes_where_it_is_put(run_inline, tmp_path, carry):
    interrupt(run_inline, steps, 1, 3, num_samples=3, keep_checkpoints_num=1, **SEARCH)
    files = {path: path.read_bytes() for path in (tmp_path / "exp").rglob("*") if path.is_file()}
    new = tmp_path / "an other [place]" / "renamed"
    new.parent.mkdir()
    carry(tmp_path / "exp", new)
    analysis = run_inline(steps, storage_path=new.parent, name=new.name, resume=True)
    assert len(analysis.history()) == 15
    assert analysis.best_checkpoint.path.startswith(str(new))
    assert analysis.best_checkpoint.load() == 4
    assert [event["iteration"] for event in events_in(new) if event["event"] == "rewound"] == [2]
    left = {path: path.read_bytes() for path in (tmp_path / "exp").rglob("*") if path.is_file()}
    assert left == (files if carry is shutil.copytree else {})


def test_options_come_back_as_they_were(run_inline):
    options = ["a", 1, 1.5, True, None, [64, 64], (3, 3), {1: "one"}, {"$float": "x"}, float("inf")]
    seen = []

    def train(config):
        seen.append(repr(config["x"]))
        tuner.report(loss=1)

    interrupt(run_inline, train, 0, 1, config={"x": tuner.grid_search(options)})
    analysis = run_inline(train, resume=True)
    assert seen[1:] == [repr(config["x"]) for config in configs(analysis)] == list(map(repr, options))


def test_values_that_json_cannot_hold_are_labelled_and_bound_again(run_inline, tmp_path):
    seen = []

    def train(config):
        seen.append(config)
        tuner.report(loss=1)

    def space():
        return {"model": tuner.grid_search([dict, threading.Thread]), "data": np.zeros((300, 300)), "f": lambda: 1}

    interrupt(run_inline, train, 1, 1, config=space())
    shown = repr(tuner.load(tmp_path / "exp").trials[1].config)
    assert re.fullmatch(r"\{'model': <Thread>, 'data': <ndarray of shape \(300, 300\)>, 'f': <.*lambda>>\}", shown)
    with pytest.raises(InputError, match=r"cannot name: config \(dict\).*resume=True"):
        run_inline(train, resume=True)
    with pytest.raises(InputError, match="config.model: was"):
        run_inline(train, resume=True, config={**space(), "model": tuner.grid_search([threading.Thread, dict])})

    again = space()
    run_inline(train, resume=True, config=again)
    assert len(seen) == 3
    assert seen[2]["model"] is threading.Thread and seen[2]["data"] is again["data"] and seen[2]["f"] is again["f"]


def test_a_large_constant_in_two_places_is_stored_once_and_resumes(run_inline, tmp_path):
    words = list(range(5_000))
    run_inline(lambda config: 1, config={"a": words, "b": words})
    run_inline(lambda config: len(config["b"]), resume=True, num_samples=2)
    assert configs(tuner.load(tmp_path / "exp")) == [{"a": words, "b": words}] * 2
    assert (tmp_path / "exp/journal.jsonl").stat().st_size < 5_000


class Counting(tuner.Stopper):
    name = None

    def __init__(self, limit):
        self.limit, self.seen = limit, []

    def __call__(self, trial_id, result):
        self.seen.append((trial_id, result["training_iteration"]))
        return False

    def stop_all(self):
        return len(self.seen) >= self.limit


def test_a_new_stopper_is_shown_the_results_that_stand(run_inline):
    whole, second = Counting(12), Counting(12)
    run_inline(steps, name="whole", stop=whole, num_samples=-1, **SEARCH)
    interrupt(run_inline, steps, 1, 3, stop=Counting(12), num_samples=-1, **SEARCH)
    assert len(run_inline(steps, resume=True, stop=second).history()) == 12
    assert second.seen == whole.seen


def test_a_stopper_that_is_used_again_is_not_shown_results_twice(run_inline):
    stopper = Counting(99)
    run_inline(steps, stop=stopper, **SEARCH)
    run_inline(steps, stop=stopper, resume=True, num_samples=2)
    assert len(stopper.seen) == len(set(stopper.seen)) == 10


def test_the_same_scheduler_object_serves_a_resume(run_inline):
    settings = {"scheduler": ASHAScheduler(max_t=5, reduction_factor=2), "num_samples": 12, **SEARCH}
    interrupt(run_inline, steps, 6, 1, **settings)
    resumed, whole = run_inline(steps, resume=True, **settings), run_inline(steps, name="whole", **settings)
    assert [trial.stop_detail for trial in resumed.trials] == [trial.stop_detail for trial in whole.trials]
    assert any("cut-off" in trial.stop_detail for trial in resumed.trials[7:])


def test_a_last_result_that_the_scheduler_cannot_read_still_replays(run_inline):
    settings = {"scheduler": ASHAScheduler(time_attr="epoch"), **SEARCH}
    run_inline(lambda config: {"loss": 1, "epoch": "last"}, **settings)
    assert run_inline(once, resume=True, **settings).best_result["epoch"] == "last"


def test_a_decision_is_journaled_in_plain_types(tmp_path):
    class Loose(TrialScheduler):
        def decide(self, trial, result, rng):
            if result.iteration == 1:
                return "CONTINUE"
            return Decision("EXPLOIT", 404, np.int64(0), {"x": np.float32(0.5), "y": [np.int8(3)]})

        def next_trial(self, paused, rng):
            return next(iter(paused)), "STOP"

    with tuner.Study(SEARCH["config"], search_alg="random", scheduler=Loose(), path=tmp_path) as study:
        trial = study.ask()
        assert [study.report(trial, {"loss": 1}, checkpoint=0) for _ in range(2)] == ["CONTINUE", "PAUSE"]
        assert study.ask().number == 1
    stored = tuner.load(tmp_path).trials[0]
    assert (repr(state_of(stored).current_config), stored.stop_reason) == ("{'x': 0.5, 'y': [3]}", "scheduler")


def test_a_study_cut_off_halfway_writes_nothing_more(tmp_path):
    class Unlucky(TrialScheduler):
        strikes = True

        def observe(self, event):
            if self.strikes and isinstance(event, tuner.schedulers.TrialReported):
                raise KeyboardInterrupt

    with tuner.Study(SEARCH["config"], search_alg="random", scheduler=Unlucky(), path=tmp_path) as study:
        trial = study.ask()
        with pytest.raises(KeyboardInterrupt):
            study.tell(trial, {"loss": 1})
        with pytest.raises(TunerError, match="cut off halfway.*open a new Study"):
            study.tell(trial, {"loss": 1})
    Unlucky.strikes = False
    with tuner.Study(scheduler=Unlucky(), path=tmp_path) as study:
        assert [trial.status for trial in study.analysis().trials] == ["TERMINATED"]


def test_signal_handlers_are_put_back(run_inline):
    before = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    interrupt(run_inline, steps, 0, 1, **SEARCH)
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == before


def test_a_fork_of_the_driver_can_be_terminated(run_inline):
    def train(config):
        child = multiprocessing.get_context("fork").Process(target=lambda: os.kill(os.getpid(), signal.SIGTERM))
        child.start()
        child.join()
        return {"code": child.exitcode}

    assert run_inline(train).trials[0].last_result["code"] == -signal.SIGTERM


def test_a_searcher_learns_from_the_configs_and_not_from_the_recorded_points(tmp_path):
    space = {"x": tuner.uniform(0, 1), "kind": tuner.choice(["a", "b"])}
    with tuner.Study(space, metric="loss", mode="min", search_alg="tpe", path=tmp_path / "whole") as study:
        for _ in range(8):
            study.tell(trial := study.ask(), trial.config["x"])
    journal = shutil.copytree(tmp_path / "whole", tmp_path / "pointless") / "journal.jsonl"
    events = map(json.loads, journal.read_text().splitlines())
    kept = ({name: value for name, value in event.items() if name != "point"} for event in events)
    journal.write_text("".join(json.dumps(event) + "\n" for event in kept))
    assert tuner.Study(path=tmp_path / "pointless").ask().config == tuner.Study(path=tmp_path / "whole").ask().config


def test_a_callback_that_does_nothing_does_not_damage_the_stored_settings(run_inline):
    run_inline(once, num_samples=1, callbacks=[tuner.Callback()], **SEARCH)
    assert len(run_inline(once, num_samples=2, resume=True).trials) == 2
