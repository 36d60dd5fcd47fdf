"""One writer, with readers beside it."""

import fcntl
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tuner
from tuner.errors import InputError
from tuner.storage import lock


def open_study(path):
    return tuner.Study({"x": tuner.uniform(0, 1)}, metric="loss", mode="min", search_alg="random", path=path)


def test_a_second_writer_is_refused_until_the_first_has_closed(tmp_path):
    with open_study(tmp_path) as first:
        with pytest.raises(InputError, match=f"in use by pid {os.getpid()} on host {socket.gethostname()}"):
            open_study(tmp_path)
        first.tell(first.ask(), 1.0)
    with open_study(tmp_path) as second:
        assert second.ask().number == 1


def test_a_refused_resume_lets_go_of_the_lock(run_inline, folder):
    with pytest.raises(InputError, match="different search") as kept_alive:
        run_inline(lambda config: 1, resume=True, seed=5)
    assert kept_alive.value and lock.writer_of(str(folder)) is None


def test_readers_see_a_growing_experiment_while_writers_come_and_go(tmp_path):
    open_study(tmp_path).close()
    is_over, has_read = threading.Event(), threading.Semaphore(0)

    def read():
        counts = []
        while not is_over.is_set():
            try:
                counts.append(sum(trial.iteration for trial in tuner.load(tmp_path).trials))
            finally:
                has_read.release()
        return counts

    with ThreadPoolExecutor() as pool:
        reader = pool.submit(read)
        try:
            for _ in range(10):
                with open_study(tmp_path) as study:
                    trial = study.ask()
                    for step in range(20):
                        study.report(trial, {"loss": step, "padding": "x" * 5_000})
                    study.tell(trial)
                assert has_read.acquire(timeout=60)
        finally:
            is_over.set()
        counts = reader.result()
    assert counts == sorted(counts)
    assert len(tuner.load(tmp_path).history()) == 200


def test_a_slow_reader_is_not_taken_for_a_writer(tmp_path, monkeypatch):
    open_study(tmp_path).close()
    monkeypatch.setattr(lock, "_PATIENCE_S", 0)
    with open(tmp_path / "lock", "rb") as reader:
        fcntl.flock(reader, fcntl.LOCK_SH)
        monkeypatch.setattr(lock.time, "sleep", lambda seconds: reader.close())
        with lock.acquire(str(tmp_path)):
            assert reader.closed


def test_a_running_trial_shows_as_running_only_while_its_writer_lives(tmp_path):
    with open_study(tmp_path) as study:
        study.ask()
        assert tuner.load(tmp_path).trials[0].status == "RUNNING"
    assert tuner.load(tmp_path).trials[0].status == "PENDING"


FORKING = """
import os, sys, tuner
study = tuner.Study({"x": tuner.uniform(0, 1)}, search_alg="random", path=sys.argv[1])
trial = study.ask()
if os.fork() == 0:
    try:
        study.tell(trial, {"loss": 1})
    except tuner.TunerError as error:
        print(error)
    print("child", flush=True)
    sys.stdin.read()
    sys.exit()
study.tell(trial, {"loss": 2})
print("parent", flush=True)
os.wait()
"""


def test_a_fork_cannot_write_and_does_not_keep_the_lock(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", FORKING, tmp_path], **pipes) as parent:
        said = ""
        while not ("child" in said and "parent" in said):
            said += parent.stdout.readline() or pytest.fail(said)
        assert "this is a fork" in said
        assert lock.writer_of(str(tmp_path)).startswith(f"pid {parent.pid} ")
        parent.kill()
        parent.wait()
        with tuner.Study(path=tmp_path) as study:  # while the child still waits for its input
            assert list(study.analysis().history()["loss"]) == [2]
