"""Helpers that trials use too. Actors import this module, so it stays light."""

import ctypes
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil

import tuner


def until(condition, limit_s=120):
    """Wait for what another process does. The limit only turns a hang into a failure."""
    deadline = time.monotonic() + limit_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def meet(folder, count):
    """Return once `count` trials have got here."""
    (folder / f"met-{tuner.get_context().get_trial_id()}").touch()
    until(lambda: len(list(folder.glob("met-*"))) >= count)


def hang():
    threading.Event().wait()


def hang_holding_the_gil():
    libc = ctypes.PyDLL(None)
    mutex = ctypes.create_string_buffer(128)
    libc.pthread_mutex_lock(mutex)
    libc.pthread_mutex_lock(mutex)  # no signal ends this wait


def segfault():
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


def start_children(folder):
    """One child of each kind that is hard to find. Each pid, and this process's own, becomes a file's name."""
    command = [sys.executable, "-S", "-c", "import time; time.sleep(300)"]
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    pids = {
        "actor": os.getpid(),
        "plain": subprocess.Popen(command).pid,
        "setsid": subprocess.Popen(command, start_new_session=True, **silent).pid,
        "no_environment": subprocess.Popen(command, start_new_session=True, env={}).pid,
        "fork": os.fork(),
    }
    if pids["fork"] == 0:
        os.setsid()
        time.sleep(300)
        os._exit(0)
    for kind, pid in pids.items():
        Path(folder, f"pid-{kind}-{pid}").touch()


def survivors(folder):
    files = list(folder.glob("pid-*"))
    assert files
    return [file.name for file in files if is_alive(int(file.name.rpartition("-")[2]))]


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def assert_none_survive(folder):
    """A kill takes a moment to land."""
    try:
        until(lambda: not survivors(folder), 30)
    except AssertionError:
        raise AssertionError(f"still running: {survivors(folder)}") from None


def results(analysis, key):
    return [trial.last_result.get(key) for trial in analysis.trials]


def statuses(analysis):
    return [str(trial.status) for trial in analysis.trials]


def file_of(trial, name):
    return Path(trial.path, name).read_text()


class OnResult(tuner.Callback):
    def __init__(self, action):
        self._action = action

    def on_trial_result(self, iteration, trials, trial, result, **info):
        self._action(result)


def cut(link):
    with socket.socket(fileno=os.dup(link.descriptor)) as connection:
        connection.shutdown(socket.SHUT_RDWR)


class NoCapture:
    """For a worker that is only a thread, and must leave the process's output alone."""

    take = empty = staticmethod(tuple)


class EachTurn(tuner.Stopper):
    """Calls `action` on every turn of the loop. A true answer ends the experiment."""

    def __init__(self, action):
        self.stop_all = action
