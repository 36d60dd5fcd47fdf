"""Real drivers, in sessions of their own, under real signals."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

import tuner

TRAIN = """
import os, signal, time
import tuner

def stall():
    print("STALLED", flush=True)
    while True:
        time.sleep(1)

def note(text):
    with open("side.log", "a") as file:  # relative, so a resume must find the directory of the launch
        print(text, file=file)

def train(config):
    saved = tuner.get_checkpoint()
    start = saved.load() if saved else 0
    note(f"{config['x']} from {start}")
    for step in range(start + 1, 5):
        if (config["x"], step, start) == (2, 4, 0):
            stall()
        tuner.report({"loss": config["x"] / step}, checkpoint=step if step == 2 else None)

def stubborn(config):
    try:
        train(config)
    finally:
        if config["x"] == 2 and not tuner.get_checkpoint():
            stall()

class Endless(tuner.Trainable):
    steps = 0

    def step(self):
        self.steps += 1
        if self.steps == 3:
            print("STALLED", flush=True)
        return {"loss": self.steps, "done": os.path.exists("enough")}

    def save_checkpoint(self, folder):
        return {"steps": self.steps}

    def load_checkpoint(self, state):
        self.steps = state["steps"]
"""
YAML = """
name: exp
trainable: train.py:train
metric: loss
mode: min
search_alg: random
max_concurrent_trials: 1
config: {x: {grid_search: [1, 2, 3]}}
"""
SCRIPT = """
import sys, train, tuner
tuner.run(lambda config: train.train(config), config={"x": tuner.grid_search([1, 2, 3])}, name="exp",
          search_alg="random", executor="inline", resume=len(sys.argv) > 1)
"""
RUN, INLINE = ("-m", "tuner", "run", "exp.yaml"), ("--set", "executor=inline")


class Driver:
    def __init__(self, arguments, cwd):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        self.process = subprocess.Popen([sys.executable, *arguments], cwd=cwd, start_new_session=True, **pipes)
        self.pid, self.output, self.family = self.process.pid, "", []

    def wait_for(self, text):
        for line in self.process.stdout:
            self.output += line
            if text in line:
                self.family = self.children()
                return self
        raise AssertionError(f"It ended without printing {text!r}:\n{self.output}")

    def children(self):
        return psutil.Process(self.pid).children(recursive=True)

    def signal_all(self, number):
        """As a machine that shuts down does."""
        family = self.children()
        os.killpg(self.pid, number)
        for process in family:
            with suppress(psutil.Error):
                process.send_signal(number)

    def exit_code(self):
        """The pipe ends only when every process that shares it has gone."""
        self.output += self.process.stdout.read()
        return self.process.wait()

    def close(self):
        if self.process.poll() is None:
            self.signal_all(signal.SIGKILL)
        for process in self.family:
            with suppress(psutil.Error):
                process.kill()
        self.process.wait()
        self.process.stdout.close()


@pytest.fixture
def project(tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    for name, text in {"train.py": TRAIN, "exp.yaml": YAML, "script.py": SCRIPT}.items():
        (project / name).write_text(text)
    return project


@pytest.fixture
def start(project):
    drivers = []

    def start(*arguments, cwd=project):
        drivers.append(Driver(arguments, cwd))
        return drivers[-1]

    yield start
    for driver in drivers:
        driver.close()


def folder_of(project):
    return project / "tuner_results" / "exp"


def resume(start, folder, *flags):
    driver = start("-m", "tuner", "resume", str(folder), *flags, cwd="/")
    assert driver.exit_code() == 0, driver.output


def assert_interrupted(project):
    trials = tuner.load(folder_of(project)).trials
    assert [(t.status, t.iteration, t.num_failures) for t in trials] == [("TERMINATED", 4, 0), ("PENDING", 3, 0)]


def assert_finished(project, folder=None):
    assert (project / "side.log").read_text().splitlines() == ["1 from 0", "2 from 0", "2 from 2", "3 from 0"]
    analysis = tuner.load(folder or folder_of(project))
    assert [trial.status for trial in analysis.trials] == ["TERMINATED"] * 3
    assert list(analysis.history()["training_iteration"]) == [1, 2, 3, 4] * 3


@pytest.mark.ray
@pytest.mark.parametrize(
    ("send", "code"),
    [
        pytest.param(lambda driver: os.killpg(driver.pid, signal.SIGINT), 130, id="Ctrl-C"),
        pytest.param(lambda driver: os.kill(driver.pid, signal.SIGTERM), 143, id="SIGTERM"),
        pytest.param(lambda driver: driver.signal_all(signal.SIGTERM), 143, id="preemption"),
    ],
)
def test_a_signal_stops_cleanly_and_fails_no_trial(start, project, send, code):
    driver = start(*RUN).wait_for("STALLED")
    send(driver)
    assert driver.exit_code() == code, driver.output
    assert f"To go on: tuner resume {folder_of(project)}\n" in driver.output
    assert "Traceback" not in driver.output
    assert_interrupted(project)
    resume(start, folder_of(project), *INLINE)
    assert_finished(project)


@pytest.mark.ray
def test_sigkill_loses_nothing_and_frees_the_lock(start, project):
    driver = start(*RUN).wait_for("STALLED")
    os.kill(driver.pid, signal.SIGKILL)
    assert driver.process.wait() == -signal.SIGKILL
    assert_interrupted(project)
    resume(start, folder_of(project))
    assert_finished(project)


@pytest.mark.parametrize("executor", [pytest.param("ray", marks=pytest.mark.ray), "inline"])
def test_a_second_ctrl_c_does_not_wait_for_a_trial_that_hangs(start, project, executor):
    driver = start(*RUN, "--set", "trainable=train.py:stubborn", "--set", f"executor={executor}")
    for _ in range(2):
        os.killpg(driver.wait_for("STALLED").pid, signal.SIGINT)
    assert driver.exit_code() == 130, driver.output
    assert "Traceback" not in driver.output and "did not finish cleaning up" not in driver.output
    assert_interrupted(project)
    resume(start, folder_of(project), *INLINE)
    assert_finished(project)


@pytest.mark.ray
@pytest.mark.parametrize(
    ("process", "number"), [("gcs_server", signal.SIGINT), ("gcs_server", signal.SIGTERM), ("raylet", signal.SIGTERM)]
)
def test_a_signal_while_ray_starts(start, project, process, number):
    driver = start(*RUN, "--set", "config.x=1").wait_for("Starting")
    while not has_child(driver, process):
        with pytest.raises(subprocess.TimeoutExpired):
            driver.process.wait(0.01)
    driver.signal_all(number) if number == signal.SIGTERM else os.killpg(driver.pid, number)
    assert driver.exit_code() == 128 + number, driver.output
    assert "Traceback" not in driver.output
    resume(start, folder_of(project), *INLINE)
    assert [trial.status for trial in tuner.load(folder_of(project)).trials] == ["TERMINATED"]


def has_child(driver, name):
    with suppress(psutil.Error):
        return any(child.name() == name for child in driver.children())
    return False


@pytest.mark.ray
def test_a_class_trainable_is_saved_on_interrupt(start, project):
    driver = start(*RUN, "--set", "trainable=train.py:Endless", "--set", "config.x=1").wait_for("STALLED")
    os.kill(driver.pid, signal.SIGTERM)
    assert driver.exit_code() == 143, driver.output
    (trial,) = tuner.load(folder_of(project)).trials
    assert trial.checkpoint.load() == {"steps": trial.iteration}

    (project / "enough").touch()
    resume(start, folder_of(project), *INLINE)
    events = map(json.loads, (folder_of(project) / "journal.jsonl").read_text().splitlines())
    assert [e["metrics"]["loss"] for e in events if e["event"] == "result"] == list(range(1, trial.iteration + 2))


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, -signal.SIGINT), (signal.SIGTERM, 143)])
def test_a_script_is_resumed_by_running_it_again(start, project, number, code):
    driver = start("script.py").wait_for("STALLED")
    os.kill(driver.pid, number)
    assert driver.exit_code() == code, driver.output  # Python ends by the signal itself, which a shell shows as 130
    assert "To go on: tuner.run(" in driver.output and "name='exp', resume=True)" in driver.output

    refused = start("-m", "tuner", "resume", str(folder_of(project)))
    assert refused.exit_code() == 2
    assert "cannot name: trainable" in refused.output and "resume=True" in refused.output
    assert_interrupted(project)

    assert start("script.py", "resume").exit_code() == 0
    assert_finished(project)


def test_a_second_driver_is_refused_and_told_who_the_first_is(start, project):
    first = start(*RUN, *INLINE).wait_for("STALLED")
    for arguments in (RUN, (*RUN, "--resume")):
        second = start(*arguments, *INLINE)
        assert second.exit_code() == 2
        assert f"pid {first.pid} on host {os.uname().nodename}" in second.output
    assert [trial.status for trial in tuner.load(folder_of(project)).trials] == ["TERMINATED", "RUNNING"]


@pytest.mark.parametrize("what", ["project moved", "project copied", "folder moved"])
def test_a_resume_finds_the_code_after_a_move(start, project, tmp_path, what):
    driver = start(*RUN, *INLINE).wait_for("STALLED")
    driver.signal_all(signal.SIGKILL)
    driver.exit_code()
    new = tmp_path / "else where" / "new"
    new.parent.mkdir()
    if what == "folder moved":
        shutil.move(folder_of(project), new)
        resume(start, new)
        assert_finished(project, new)
    else:
        (shutil.move if what == "project moved" else shutil.copytree)(project, new)
        resume(start, folder_of(new))
        assert_finished(new)
    if what == "project copied":
        assert_interrupted(project)


@pytest.mark.parametrize("hook", ["on_trial_complete", "on_experiment_end"])
def test_a_signal_after_the_last_trial_does_not_advise_a_resume(run_inline, capsys, hook):
    callback = type("Interrupts", (tuner.Callback,), {hook: lambda *args, **info: signal.raise_signal(signal.SIGINT)})
    with pytest.raises(KeyboardInterrupt):
        run_inline(lambda config: {"loss": 1}, callbacks=[callback()], verbose=1)
    printed = capsys.readouterr().err
    assert "Done: " in printed and "no work was left" in printed and "To go on" not in printed
