"""Warm actors, their resources and their output."""

import ctypes
import logging
import os
import signal
import subprocess
import sys
import threading
from unittest.mock import Mock

import numpy as np
import pytest
import ray

import tuner
from tests.execution.support import EachTurn, file_of, meet, results, statuses, until
from tuner.distributed import WorkerSet
from tuner.errors import InputError
from tuner.execution.ray import executor, stalls
from tuner.model.trial import state_of

pytestmark = pytest.mark.ray


class Peak(tuner.Callback):
    """The most trials that ran at once."""

    value = 0

    def on_trial_start(self, iteration, trials, trial, **info):
        self.value = max(self.value, sum(each.status == "RUNNING" for each in trials))


def test_200_trivial_trials_on_2_cpus_use_2_workers(run_ray, tmp_path):
    def train(config):
        if config["number"] < 2:
            meet(tmp_path, 2)
        return {"pid": os.getppid()}

    analysis = run_ray(train, config={"number": tuner.grid_search(list(range(200)))})
    assert statuses(analysis) == ["TERMINATED"] * 200
    assert len(set(results(analysis, "pid")) - {os.getpid()}) == 2
    assert not (tmp_path / "exp" / "trials").exists()


def test_a_ray_that_the_user_started_is_left_as_it_was(run_ray):
    own, environment = ray.put("mine"), dict(os.environ)
    analysis = run_ray(lambda config: {"seen": ray.get(own)})
    assert results(analysis, "seen") == [ray.get(own)]
    assert dict(os.environ) == environment
    until(lambda: ray.available_resources().get("CPU") == 2)
    assert {group["state"] for group in ray.util.placement_group_table().values()} == {"REMOVED"}


@pytest.mark.parametrize(("reuse", "gpu", "processes"), [(False, 0, 2), ("auto", 1, 2), (True, 1, 1)])
def test_reuse_actors(run_ray, reuse, gpu, processes):
    analysis = run_ray(
        lambda config: {"pid": os.getpid()},
        num_samples=2,
        max_concurrent_trials=1,
        reuse_actors=reuse,
        resources_per_trial={"gpu": gpu},
    )
    assert len(set(results(analysis, "pid"))) == processes


def test_user_code_has_the_main_thread_and_its_exit_handlers_run(run_ray, tmp_path, monkeypatch):
    def train(config):
        import atexit

        signal.signal(signal.SIGTERM, lambda *args: None)
        atexit.register((tmp_path / "flushed").touch)
        return {
            "is_main": threading.current_thread() is threading.main_thread(),
            "variables": [os.environ["OMP_NUM_THREADS"], os.environ["CUDA_VISIBLE_DEVICES"]],
        }

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    analysis = run_ray(train, resources_per_trial={"cpu": 2})
    assert results(analysis, "is_main") == [True]
    assert results(analysis, "variables") == [["2", ""]]
    assert (tmp_path / "flushed").exists()


@pytest.mark.parametrize(
    ("resources", "devices"),
    [
        ({"cpu": 0.25, "gpu": 0.5}, ["0", "0", "1", "1"]),
        ({"cpu": 0.25, "gpu": 0.6}, ["0", "1"]),
        ({"cpu": 1.5, "gpu": 2}, ["0,1"]),
        ({"cpu": 0, "memory": 2**20, "custom_resources": {"licence": 1}}, [""]),
    ],
)
def test_as_many_trials_run_as_fit(run_ray, tmp_path, resources, devices):
    count, peak = len(devices), Peak()

    def train(config):
        meet(tmp_path, count)
        return {"devices": ",".join(sorted(os.environ["CUDA_VISIBLE_DEVICES"].split(",")))}

    analysis = run_ray(
        tuner.with_resources(train, resources), num_samples=count + 1, callbacks=[peak], reuse_actors=True
    )
    assert peak.value == count
    assert sorted(results(analysis, "devices")[:count]) == devices


def test_resources_may_depend_on_the_config(run_ray):
    train = tuner.with_resources(
        lambda config: {"cpu": tuner.get_context().get_trial_resources()["cpu"]}, lambda config: {"cpu": config["cpu"]}
    )
    analysis = run_ray(train, config={"cpu": tuner.grid_search([1, 2, 64, 0.5])})
    assert results(analysis, "cpu") == [1, 2, None, 0.5]
    assert "asks for 64 CPU, but this machine has 2 CPU" in analysis.trials[2].stop_detail


def test_an_endless_search_of_trials_that_cannot_fit_gives_up(run_ray):
    train = tuner.with_resources(lambda config: 1, lambda config: {"cpu": 64})
    with pytest.raises(tuner.TunerError, match="max_initial_failures") as caught:
        run_ray(train, num_samples=-1, time_budget_s=600)
    assert statuses(caught.value.analysis) == ["ERROR"] * 5


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ({"cpu": 64}, "asks for 64 CPU, but this machine has 2 CPU"),
        ({"gpu": 3}, "asks for 1 CPU, 3 GPU, but this machine has 2 CPU, 2 GPU"),
        ([{"cpu": 1}] * 3, "asks for 3 CPU"),
        ({"custom_resources": {"dongle": 1}}, "0 dongle.*Declare custom resources"),
        ({"cpus": 1}, "Did you mean 'cpu'"),
        ({"cpu": -1}, "got -1"),
        ({"gpu": 1.5}, "whole number"),
        ({"memory": "4G"}, "in bytes"),
    ],
)
def test_impossible_resources_are_refused_at_once(run_ray, tmp_path, resources, message):
    with pytest.raises(InputError, match=f"resources_per_trial.*{message}"):
        run_ray(lambda config: 1, resources_per_trial=resources)
    assert not (tmp_path / "exp").exists()


def test_large_arrays_are_shipped_once_and_not_journaled(run_ray, tmp_path):
    in_closure = np.ones(200 * 2**20, np.uint8)
    medium = np.arange(2**20).reshape(1024, -1)

    def train(config, columns, small):
        arrays = (in_closure, config["data"], columns)
        small += 1
        return {
            "addresses": [array.ctypes.data for array in arrays],
            "is_writable": all(array.flags.writeable for array in arrays),
            "values": [in_closure[-1], config["data"][1, 0], columns[1, 0], small[0]],
        }

    trainable = tuner.with_parameters(train, columns=medium.T, small=np.zeros(3))
    analysis = run_ray(trainable, config={"data": medium}, num_samples=3, max_concurrent_trials=1)
    assert results(analysis, "values") == [[1, 1024, 1, 1]] * 3
    assert results(analysis, "is_writable") == [True] * 3
    assert len(set(map(tuple, results(analysis, "addresses")))) == 1
    assert sum(path.stat().st_size for path in (tmp_path / "exp").rglob("*")) < 50_000


@pytest.mark.parametrize("resources", [{"cpu": 2}, [{"cpu": 1}, {"cpu": 1}], [{}, {"cpu": 2}]])
def test_a_trials_own_tasks_run_in_its_bundles(run_ray, resources):
    def train(config):
        def group():
            return ray.util.get_current_placement_group().id.hex()

        return {"is_inside": ray.get(ray.remote(group).remote()) == group()}

    assert results(run_ray(train, resources_per_trial=resources), "is_inside") == [True]


def test_a_trial_stalled_on_its_own_tasks_is_reported(run_ray, monkeypatch, caplog):
    def train(config):
        @ray.remote(num_cpus=1)
        class Helper:
            def ping(self):
                pass

        helpers = [Helper.remote(), Helper.remote()]
        ray.get([helper.ping.remote() for helper in helpers])

    monkeypatch.setattr(stalls, "_PATIENCE_S", 0.5)
    monkeypatch.setattr(executor, "_UNRESPONSIVE_S", 60)
    analysis = run_ray(train, stop=EachTurn(lambda: "may be stalled" in caplog.text))
    assert "Add a bundle for each" in caplog.text
    assert statuses(analysis) == ["TERMINATED"]
    assert "failed while" not in caplog.text


@pytest.mark.parametrize(
    ("demands", "is_reported"),
    [
        ([{"CPU_group_ab": 1, "bundle_group_ab": 0.001}] * 3, True),
        ([{"CPU_group_ab": 1}, {}, {"CPU_group_ab": 1}], False),
        ([{"bundle_group_ab": 0.001}] * 3, False),
    ],
)
def test_an_actor_that_only_waits_for_its_process_is_no_stall(monkeypatch, demands, is_reported):
    worker, said = Mock(since=-99, job=Mock(trial=0), shape=Mock(asked=Mock(bundles=[]))), []
    watch = stalls.StallWatch(
        None, Mock(by_state={stalls.State.BUSY: [worker]}), Mock(group_id=lambda _: "ab"), None, said.append
    )
    for turn, demand in enumerate(demands):
        monkeypatch.setattr(stalls, "time", Mock(monotonic=Mock(return_value=6 * turn)))
        watch._check_tasks([demand])
    assert bool(said) == is_reported


def test_a_worker_set_with_no_remote_workers_needs_no_ray(run_ray, caplog):
    class Idle:
        def __init__(self, index_worker):
            pass

    def train(config):
        with WorkerSet(Idle, num_workers=0):
            tuner.report({"step": 1})
        tuner.report({"step": 2})

    [trial] = run_ray(train).trials
    assert trial.last_result["step"] == 2 and state_of(trial).attempts == 1


def test_waiting_for_other_work_is_reported(run_ray, monkeypatch, caplog):
    other = ray.util.placement_group([{"CPU": 2}])
    assert other.wait(120)

    def make_room():
        if "other work on this Ray leaves 0 CPU" in caplog.text:
            caplog.clear()
            ray.util.remove_placement_group(other)

    monkeypatch.setattr(stalls, "_PATIENCE_S", 0.5)
    assert results(run_ray(lambda config: {"x": 1}, stop=EachTurn(make_room)), "x") == [1]


def test_all_output_reaches_the_user_and_the_trials_folder(run_ray, capsys):
    def train(config):
        name = config["name"]
        print(f"{name} stdout é")
        print(f"{name} stderr", file=sys.stderr)
        logging.getLogger("own").warning(f"{name} logging")
        os.write(1, f"{name} descriptor ".encode() + b"\xff\n")
        subprocess.run(["echo", f"{name} child"], check=True)
        ctypes.CDLL(None).printf(f"{name} printf\n".encode())
        print(f"{name} unfinished", end="")
        sys.stdout.close()

    analysis = run_ray(train, config={"name": tuner.grid_search(["a", "b"])}, max_concurrent_trials=1)
    shown = capsys.readouterr()
    assert shown.out == ""
    for trial in analysis.trials:
        kinds = ["stdout é", "stderr", "logging", "descriptor \ufffd", "child", "printf", "unfinished"]
        lines = [f"{trial.config['name']} {kind}" for kind in kinds]
        assert file_of(trial, "output.log").splitlines() == lines
        assert "\n".join(f"[{trial.trial_id}] {line}" for line in lines) in shown.err


def test_output_arrives_while_the_trial_runs_and_a_flood_is_kept_whole(run_ray, capsys):
    def train(config):
        log = os.path.join(tuner.get_context().get_trial_dir(), "output.log")
        print("first")
        until(lambda: os.path.exists(log))
        print(("é" * 99 + "\n") * 20_000, end="")

    (trial,) = run_ray(train, resources_per_trial={"gpu": 0}).trials
    assert file_of(trial, "output.log") == "first\n" + ("é" * 99 + "\n") * 20_000
    assert capsys.readouterr().err.count("\n") == 20_001


def test_gpus_that_no_trial_asks_for_get_a_hint(run_ray, capsys):
    run_ray(lambda config: 1)
    assert "There are 2 GPUs, but trials see none" in capsys.readouterr().err
