"""A fault that is not a trial's is not blamed on it."""

import errno
import os
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress

import psutil
import pytest

import tuner
from tests.execution.rays import script
from tests.execution.support import assert_none_survive, file_of, statuses, until
from tuner.analysis.analysis import results_of
from tuner.runner.timers import Timers


@pytest.fixture
def clock(use_clock, monkeypatch):
    """Time passes only while the inline executor waits, and when a test says so."""
    now = [1000.0]
    use_clock(lambda: now[0])
    monkeypatch.setattr("tuner.execution.inline.sleep", lambda seconds: now.__setitem__(0, now[0] + seconds + 1e-6))
    return now


def during_outage(clock, error, after=2):
    calls = []

    def train(config):
        calls.append(clock[0])
        clock[0] += 0.01
        if len(calls) > after and clock[0] < calls[after] + 20:
            raise error
        return {"loss": 1}

    return train


@pytest.mark.parametrize("error", [ConnectionError("down"), RuntimeError("the licence server said no")], ids=repr)
@pytest.mark.parametrize("samples", [8, 200])
def test_an_outage_fails_no_trial_for_good(run_inline, clock, error, samples):
    analysis = run_inline(during_outage(clock, error), num_samples=samples, max_failures=3)
    assert Counter(statuses(analysis)) == {"TERMINATED": samples}


@pytest.mark.parametrize("samples", [1, 50])
def test_nor_does_one_that_the_run_starts_in(run_inline, clock, samples):
    analysis = run_inline(during_outage(clock, TimeoutError(), after=0), num_samples=samples, max_failures=3)
    assert Counter(statuses(analysis)) == {"TERMINATED": samples}


@pytest.mark.parametrize("text", ["Input/output error", "Name or service not known", "Rate limit exceeded"])
def test_an_outage_at_the_start_is_known_by_its_words(run_inline, clock, text):
    analysis = run_inline(during_outage(clock, OSError(text), after=0), num_samples=20, max_failures=3)
    assert Counter(statuses(analysis)) == {"TERMINATED": 20}


def test_without_retries_an_outage_costs_few_samples(run_inline, clock):
    analysis = run_inline(during_outage(clock, ConnectionError()), num_samples=200)
    assert Counter(statuses(analysis))["ERROR"] <= 7
    assert "in case that is an outage" in results_of(analysis).state.notices[0].lower()


@pytest.mark.parametrize(("error", "retries"), [(ValueError, 0), (ValueError, 3), (ConnectionError, 3)])
def test_a_bad_region_costs_under_a_minute(run_inline, clock, error, retries):
    def train(config):
        if 2 <= config["n"] < 202:
            raise error
        return 1

    analysis = run_inline(train, config={"n": tuner.grid_search(range(205))}, max_failures=retries)
    assert Counter(statuses(analysis)) == {"ERROR": 200, "TERMINATED": 5}
    assert clock[0] - 1000 < 60


def test_a_bug_that_fails_every_trial_is_not_waited_for(run_inline, clock):
    with pytest.raises(tuner.TunerError, match="max_initial_failures"):
        run_inline(lambda config: 1 / 0, num_samples=50, max_failures=3)
    assert clock[0] == 1000


def test_max_consecutive_failures_stops_resumably(run_inline, clock, capsys):
    config = {"works": tuner.grid_search([1, 0, 0, 1, 0, 0, 0, 1, 1]), "n": tuner.uniform(0, 1)}
    analysis = run_inline(lambda config: 1 / config["works"], config=config, max_consecutive_failures=3)
    assert len(analysis.trials) == 7 and "3 trials in a row failed" in capsys.readouterr().err
    assert len(run_inline(lambda config: 1, resume=True).trials) == 9


@pytest.mark.parametrize("typed", ["val_los", "Val_Loss", "loss", "val/loss"])
def test_a_mistyped_metric_stops_the_run_and_can_be_corrected(run_inline, capsys, typed):
    def train(config):
        return {"val_loss": config["x"]}

    settings = {"config": {"x": tuner.uniform(0, 1)}, "mode": "min", "num_samples": 20}
    assert len(run_inline(train, metric=typed, **settings).trials) == 5
    assert f"without the metric {typed!r}, and with 'val_loss'" in capsys.readouterr().err
    analysis = run_inline(train, metric="val_loss", resume=True)
    assert analysis.best_config["x"] == min(trial.config["x"] for trial in analysis.trials)
    assert len(analysis.trials) == 20


def test_a_metric_that_is_merely_absent_does_not_stop_it(run_inline):
    assert len(run_inline(lambda config: {"epoch": 1}, metric="accuracy", mode="max", num_samples=8).trials) == 8


def fill_a_disk(config):
    with open("/dev/full", "wb", buffering=0) as file:
        file.write(b"weights")


def wrap_the_error(config):
    try:
        fill_a_disk(config)
    except OSError as error:
        raise RuntimeError("could not save") from error


def exceed_a_quota(config):
    raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))


def save_with_torch(config):
    import torch

    torch.save(torch.ones(100_000), "/dev/full")


@pytest.mark.parametrize(
    "train", [fill_a_disk, wrap_the_error, exceed_a_quota, save_with_torch, tuner.Command("cp /bin/sh /dev/full")]
)
def test_a_full_disk_anywhere_stops_the_run_resumably(run_inline, tmp_path, train):
    with pytest.raises(tuner.TunerError, match="A disk is full.*then resume"):
        run_inline(train, num_samples=5)
    assert statuses(tuner.load(tmp_path / "exp")) == ["PENDING"]


HEAD = """
import ctypes, os, signal, time, tuner
from tests.execution.support import hang, until
def run(train, **settings):
    return tuner.run(train, name="exp", storage_path=".", search_alg="random", **{"executor": "inline", **settings})
def mark():
    open("mark", "w").close()
"""


@pytest.mark.parametrize("limit", ["time_budget_s", "trial_timeout_s"])
def test_suspended_time_does_not_count(tmp_path, limit):
    source = f"""
def train(config):
    tuner.report(loss=1)
    os.system(f"(sleep 3; kill -CONT {{os.getpid()}}) & kill -STOP {{os.getpid()}}")
    tuner.report(loss=1)
    tuner.report(loss=1)
run(train, {limit}=2.5)
"""
    with script(tmp_path, HEAD + source) as driver:
        assert driver.wait(60) == 0
    analysis = tuner.load(tmp_path / "exp")
    [trial] = analysis.trials
    assert (trial.stop_reason, trial.iteration) == ("completed", 3)
    assert max(trial.last_result["time_total_s"], results_of(analysis).state.elapsed_s()) < 2.5


@pytest.mark.parametrize("executor", ["inline", pytest.param("ray", marks=pytest.mark.ray)])
@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU])
def test_a_hang_up_or_a_warning_from_slurm_stops_it_cleanly(tmp_path, number, executor):
    source = f"""
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests themselves may run under nohup
run(lambda config: (mark(), hang()), executor={executor!r})
"""
    with script(tmp_path, HEAD + source) as driver:
        until((tmp_path / "mark").exists)
        for process in (psutil.Process(driver.pid), *psutil.Process(driver.pid).children(recursive=True)):
            with suppress(psutil.NoSuchProcess):  # the driver may have ended it already
                process.send_signal(number)
        assert driver.wait(60) == 128 + number
    assert "Interrupted. To go on" in (tmp_path / "log").read_text()
    assert statuses(tuner.load(tmp_path / "exp")) == ["PENDING"]


def test_nohup_and_the_scripts_own_handler_are_left_alone(tmp_path):
    source = """
signal.signal(signal.SIGHUP, signal.SIG_IGN)
signal.signal(signal.SIGUSR1, lambda *_: mark())
run(lambda config: signal.raise_signal(signal.SIGHUP) or signal.raise_signal(signal.SIGUSR1) or 1)
"""
    with script(tmp_path, HEAD + source) as driver:
        assert driver.wait(60) == 0 and (tmp_path / "mark").exists()


HOOKS = {
    "callback": "callbacks=[type('Log', (tuner.Callback,), {'on_trial_result': lambda *a, **k: (mark(), hang())})()]",
    "stop rule": "stop=lambda trial_id, result: (mark(), hang())",
    "in C": "stop=lambda *_, m=ctypes.create_string_buffer(128), c=ctypes.CDLL(None): "
    "(c.pthread_mutex_lock(m), mark(), c.pthread_mutex_lock(m))",
}


@pytest.mark.parametrize("hook", HOOKS.values(), ids=HOOKS)
def test_sigterm_ends_a_run_whose_hook_hangs(tmp_path, hook):
    source = f"tuner.runner.watchdog._SHUTDOWN_GRACE_S = 0.6\nrun(lambda config: 1, num_samples=2, {hook})"
    with script(tmp_path, f"{HEAD}import tuner.runner.watchdog\n{source}") as driver:
        until((tmp_path / "mark").exists)
        driver.terminate()
        assert driver.wait(60) == 143
    assert len(tuner.load(tmp_path / "exp").trials) == 1


def test_an_error_while_stopping_is_shown(run_inline, caplog):
    def name(trial):
        signal.raise_signal(signal.SIGINT)
        raise ValueError("a bug of its own")

    with pytest.raises(KeyboardInterrupt):
        run_inline(lambda config: 1, trial_name_creator=name)
    assert "a bug of its own" in caplog.text


def test_a_sigkill_of_an_inline_driver_ends_its_command(tmp_path):
    command = ["sh", "-c", """sleep 300 & touch pid-child-$! pid-shell-$$; echo '{"a": 1}'; wait"""]
    with script(tmp_path, HEAD + f"run(tuner.Command({command!r}), stop=lambda *_: mark())") as driver:
        until((tmp_path / "mark").exists)
        driver.kill()
        assert_none_survive(tmp_path)


def test_a_timeout_ends_a_silent_inline_command(run_inline):
    analysis = run_inline(tuner.Command("sleep 300"), trial_timeout_s=0.1, raise_on_failed_trial=False)
    assert analysis.trials[0].stop_reason == "timeout"


def test_a_program_that_cannot_reach_its_trial_says_so():
    environment = {**os.environ, "TUNER_SOCKET": "/nowhere/socket"}
    command = [sys.executable, "-c", "import tuner; tuner.report(loss=1)"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and "cannot reach its trial" in done.stderr


@pytest.mark.ray
def test_a_long_tmpdir(tmp_path):
    (folder := tmp_path / ("scratch" * 15)).mkdir()
    environment = {name: value for name, value in os.environ.items() if name != "RAY_TMPDIR"}
    source = HEAD + "assert run(tuner.Command(['echo', '{\"a\": 1}']), executor='ray').trials[0].iteration"
    with script(tmp_path, source, {**environment, "TMPDIR": str(folder)}) as driver:
        assert driver.wait(120) == 0


def test_trial_output_can_be_kept_out_of_the_terminal(run_inline, capsys):
    [trial] = run_inline(lambda config: print("epoch 1"), trial_output=False).trials
    assert file_of(trial, "output.log") == "epoch 1\n" and "epoch 1" not in "".join(capsys.readouterr())


def test_a_cancelled_timer_is_forgotten():
    fired, timers = [], Timers(lambda: 0.0)
    for key, seconds in (("a", 0), ("b", 0), ("c", 5)):
        timers.set(key, seconds, lambda key=key: fired.append(key))
    timers.cancel("a")
    timers.run_due()
    assert (fired, timers.seconds_to_next()) == (["b"], 5)
