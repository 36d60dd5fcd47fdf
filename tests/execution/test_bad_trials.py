"""A bad trial harms only itself, and leaves no process behind."""

import os
import signal
import subprocess
import sys
import threading
import time

import pytest

import tuner
from tests.execution.support import (
    assert_none_survive,
    file_of,
    hang,
    hang_holding_the_gil,
    meet,
    results,
    segfault,
    start_children,
    statuses,
    until,
)
from tuner.execution import processes
from tuner.execution.ray import executor


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("error", "summary"),
    [
        (ValueError("first line\nsecond line"), "ValueError: first line"),
        (ValueError("bad name \udc80"), "ValueError: bad name "),
        (Unprintable(), "Unprintable"),
        (SystemExit(3), "SystemExit: 3"),
        (MemoryError(), "MemoryError"),
    ],
    ids=["lines", "surrogate", "unprintable", "exit", "memory"],
)
def test_any_exception_fails_only_its_trial(run_inline, error, summary):
    def train(config):
        if config["fails"]:
            raise error
        return 1

    analysis = run_inline(train, config={"fails": tuner.grid_search([True, False])})
    assert statuses(analysis) == ["ERROR", "TERMINATED"]
    assert analysis.trials[0].stop_detail.startswith(summary)
    assert "raise error" in file_of(analysis.trials[0], "error.txt")


@pytest.mark.ray
def test_each_kind_of_death_is_named_and_leaves_no_process(run_ray, tmp_path, capsys):
    class Unpicklable(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")
            self.lock = threading.Lock()

    def train(config):
        how = config["how"]
        start_children(tmp_path)
        tuner.report(loss=1)
        print(f"last words before {how}")
        if how == "exception":
            raise Unpicklable("this", "that")
        if how == "exit":
            os._exit(0)
        if how == "segfault":
            import scipy.stats  # noqa: F401  (Python's crash report lists every extension module)

            segfault()
        if how.startswith("SIG"):
            os.kill(os.getpid(), getattr(signal, how))
            hang()

    causes = {
        "exception": "Unpicklable: this and that",
        "exit": "os._exit",
        "segfault": "crashed: Segmentation fault",
        "SIGKILL": "was killed",
        "SIGTERM": "was killed",
    }
    analysis = run_ray(train, config={"how": tuner.grid_search([*causes, "nothing"])})
    assert statuses(analysis) == ["ERROR"] * len(causes) + ["TERMINATED"]
    assert results(analysis, "loss") == [1] * 6
    shown = capsys.readouterr().err
    for trial, (how, cause) in zip(analysis.trials, causes.items(), strict=False):
        assert cause in trial.stop_detail
        assert cause in file_of(trial, "error.txt")
        assert f"last words before {how}" in file_of(trial, "output.log")
        assert f"last words before {how}" in shown
    assert 'raise Unpicklable("this", "that")' in shown
    assert "attempt.py" not in analysis.trials[0].error
    assert "in segfault" in analysis.trials[2].error
    assert_none_survive(tmp_path)


def test_clearing_after_an_actor_spares_readers_of_its_output(tmp_path):
    """The driver is one, and may hold the file under the same number as the actor does."""
    marker = os.urandom(12).hex()
    path = tmp_path / marker
    path.touch()
    command = [sys.executable, "-S", "-c", "print(input())"]
    children = {}
    for mode in ("rb", "ab"):
        with open(path, mode) as file:
            children[mode] = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=file)
    processes.clear_after(marker, 2)
    assert children["rb"].communicate(b"alive\n")[0] == b"alive\n"
    children["ab"].communicate()
    assert children["ab"].returncode == -signal.SIGKILL


@pytest.mark.ray
def test_a_crashed_trial_is_retried_from_its_checkpoint(run_ray):
    def train(config):
        saved = tuner.get_checkpoint()
        start = saved.load() if saved else 0
        for step in range(start + 1, 6):
            if step == 4 and (config["always"] or not saved):
                os._exit(1)
            tuner.report({"step": step, "start": start}, checkpoint=step if step == 2 else None)

    analysis = run_ray(train, config={"always": tuner.grid_search([False, True])}, max_failures=1)
    assert statuses(analysis) == ["TERMINATED", "ERROR"]
    assert [trial.num_failures for trial in analysis.trials] == [1, 2]
    history = analysis.trial_dataframes[analysis.trials[0].trial_id]
    assert list(history["step"]) == list(history["training_iteration"]) == [1, 2, 3, 4, 5]
    assert list(history["start"]) == [0, 0, 2, 2, 2]


@pytest.mark.ray
def test_a_trial_that_is_killed_beside_another_runs_again_alone_at_no_cost(run_ray, tmp_path, caplog):
    def train(config):
        meet(tmp_path, 2)
        if not config["is_large"]:
            until((tmp_path / "killed").exists)
        elif not tuner.get_checkpoint():
            tuner.report({}, checkpoint=1)
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        running = [trial for trial in tuner.load(tmp_path / "exp").trials if trial.status == "RUNNING"]
        return {"running": len(running), "threads": os.environ["OMP_NUM_THREADS"]}

    analysis = run_ray(train, config={"is_large": tuner.grid_search([True, False, False])})
    large = analysis.trials[0]
    assert statuses(analysis) == ["TERMINATED"] * 3 and large.num_failures == 0
    assert (large.last_result["running"], large.last_result["threads"]) == (1, "1")
    assert "t00000 may have run out of memory" in caplog.text


def test_a_retry_that_ignores_its_checkpoint_counts_from_one(run_inline, caplog):
    attempts = []

    def train(config):
        attempts.append(1)
        for step in (1, 2, 3):
            tuner.report({"step": step}, checkpoint=step)
            if len(attempts) < 3:
                raise RuntimeError

    history = run_inline(train, max_failures=-1).history()
    assert list(history["step"]) == list(history["training_iteration"]) == [1, 2, 3]
    assert "get_checkpoint" in caplog.text


def fails_on(*numbers):
    def train(config):
        if config["number"] in numbers:
            raise RuntimeError("typo")
        return 1

    return train


def numbers(count):
    return {"number": tuner.grid_search(list(range(count)))}


def test_fail_fast_stops_resumably(run_inline):
    assert statuses(run_inline(fails_on(1), config=numbers(4), fail_fast=True)) == ["TERMINATED", "ERROR"]
    assert statuses(run_inline(fails_on(), resume=True, resume_errored=True)) == ["TERMINATED"] * 4


@pytest.mark.ray
def test_fail_fast_does_not_wait_for_the_other_trials_or_blame_them(run_ray):
    with pytest.raises(tuner.TunerError, match="fail_fast") as caught:
        run_ray(lambda config: 1 / 0 if config["number"] else hang(), config=numbers(4), fail_fast=True)
    assert statuses(caught.value.analysis) == ["PENDING", "ERROR"]


def test_a_typo_stops_the_run_after_five_trials(run_inline, capsys):
    with pytest.raises(tuner.TunerError, match="first 5 trials all failed.*RuntimeError: typo.*resume") as caught:
        run_inline(fails_on(*range(20)), config=numbers(20))
    assert statuses(caught.value.analysis) == ["ERROR"] * 5
    assert capsys.readouterr().err.count("Traceback") == 1
    assert statuses(run_inline(fails_on(), resume=True, resume_errored=True)) == ["TERMINATED"] * 20


@pytest.mark.parametrize(
    ("failing", "settings", "count"),
    [
        (range(8), {"max_initial_failures": None}, 8),
        (range(8), {"max_initial_failures": 2}, 2),
        (range(8), {"max_failures": 2}, 5),
        (range(8), {"max_failures": -1}, 1),
        (range(1, 8), {}, 8),
    ],
)
def test_max_initial_failures(run_inline, failing, settings, count):
    analysis = run_inline(fails_on(*failing), config=numbers(8), raise_on_failed_trial=False, **settings)
    assert len(analysis.trials) == count


@pytest.mark.parametrize(
    ("policy", "failing", "raises"),
    [(None, [0], False), (None, [0, 1], True), (True, [], False), (True, [0], True), (False, [0, 1], False)],
)
def test_raise_on_failed_trial(run_inline, policy, failing, raises):
    try:
        analysis, raised = run_inline(fails_on(*failing), config=numbers(2), raise_on_failed_trial=policy), False
    except tuner.TunerError as error:
        analysis, raised = error.analysis, True
    assert (raised, statuses(analysis).count("ERROR")) == (raises, len(failing))


@pytest.fixture
def time_out_at(tmp_path, use_clock):
    """Settings under which the clock jumps past the timeout once `count` trials have started their children."""

    def settings(count):
        use_clock(lambda: time.time() + 1000 * (len(list(tmp_path.glob("pid-fork-*"))) >= count))
        return {"trial_timeout_s": 500}

    return settings


@pytest.mark.ray
def test_a_timeout_unwinds_a_hung_trial(run_ray, tmp_path, monkeypatch, time_out_at):
    def train(config):
        if config["number"] == 0:  # the next trial in this process must still be reachable
            signal.signal(signal.SIGUSR2, signal.SIG_IGN)
            return
        try:
            start_children(tmp_path)
            hang()
        finally:
            (tmp_path / "unwound").touch()

    monkeypatch.setattr(executor, "_UNRESPONSIVE_S", 60)
    analysis = run_ray(train, config=numbers(2), max_concurrent_trials=1, max_failures=3, **time_out_at(1))
    assert [trial.stop_reason for trial in analysis.trials] == ["completed", "timeout"]
    assert statuses(analysis) == ["TERMINATED", "ERROR"]
    assert (tmp_path / "unwound").exists()
    assert_none_survive(tmp_path)


@pytest.mark.ray
def test_a_timeout_kills_a_trial_that_does_not_unwind(run_ray, tmp_path, monkeypatch, time_out_at):
    def train(config):
        if config["how"] == "fine":
            return
        start_children(tmp_path)
        if config["how"] == "in C":
            hang_holding_the_gil()
        while True:
            try:  # noqa: SIM105
                hang()
            except BaseException:
                pass

    monkeypatch.setattr(executor, "_UNRESPONSIVE_S", 0.5)
    monkeypatch.setattr(executor, "CLEANUP_LIMIT_S", 0.5)
    analysis = run_ray(train, config={"how": tuner.grid_search(["in C", "stubborn", "fine"])}, **time_out_at(2))
    assert [trial.stop_reason for trial in analysis.trials] == ["timeout", "timeout", "completed"]
    assert_none_survive(tmp_path)


@pytest.mark.ray
def test_cleanup_is_awaited_within_a_limit(run_ray, tmp_path, monkeypatch, caplog):
    class Slow(tuner.Trainable):
        def step(self):
            return {"done": True}

        def cleanup(self):
            if self.config["number"] == 0:
                hang()
            if self.config["number"] == 1:
                raise RuntimeError("messy")
            (tmp_path / "cleaned").touch()

    monkeypatch.setattr(executor, "CLEANUP_LIMIT_S", 2)
    analysis = run_ray(Slow, config=numbers(3))
    assert statuses(analysis) == ["TERMINATED"] * 3
    assert "did not finish cleaning up in time" in file_of(analysis.trials[0], "error.txt")
    assert "RuntimeError: messy" in caplog.text
    assert (tmp_path / "cleaned").exists()


@pytest.mark.ray
@pytest.mark.parametrize("moment", ["starting", "running"])
def test_the_time_budget_ends_running_and_starting_trials(run_ray, tmp_path, use_clock, moment):
    def train(config):
        (tmp_path / f"running-{tuner.get_context().get_trial_id()}").touch()
        hang()

    class Marks(tuner.Callback):
        def on_trial_start(self, iteration, trials, trial, **info):
            (tmp_path / f"starting-{trial}").touch()

    use_clock(lambda: time.time() + 1000 * (len(list(tmp_path.glob(f"{moment}-*"))) == 2))
    analysis = run_ray(train, num_samples=-1, time_budget_s=500, callbacks=[Marks()])
    assert [(trial.status, trial.stop_reason) for trial in analysis.trials] == [("TERMINATED", "time_budget")] * 2
    assert len(list(tmp_path.glob("running-*"))) == (2 if moment == "running" else 0)


def test_the_time_budget_is_summed_over_resumes(run_inline, use_clock):
    now = [time.time()]

    def train(config):
        now[0] += 100
        return 1

    use_clock(lambda: now[0])
    assert len(run_inline(train, num_samples=-1, time_budget_s=250).trials) == 3
    now[0] += 10_000
    assert len(run_inline(train, resume=True).trials) == 3
    assert len(run_inline(train, resume=True, time_budget_s=450).trials) == 5
