"""Clusters joined through `address`. Their nodes share this machine, but are separate to Ray."""

import atexit
import hashlib
import os
import pickle
import random
import shutil
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import ray
from ray.cluster_utils import Cluster

import tuner
from tests.execution.support import (
    EachTurn,
    OnResult,
    assert_none_survive,
    file_of,
    hang,
    meet,
    results,
    segfault,
    start_children,
    statuses,
    until,
)
from tuner.distributed import data_parallel
from tuner.execution.ray import internals

pytestmark = pytest.mark.ray

AWAY = {"custom_resources": {"away": 1}}  # on any node but the driver's


def add_node(cluster, **resources):
    with internals.starting(embedded=True):
        return cluster.add_node(num_cpus=1, resources={"away": 1, **resources})


@pytest.fixture(scope="module")
def any_cluster():
    with internals.private_environment():
        cluster = Cluster()
        try:
            with internals.starting(embedded=True):
                health = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
                cluster.add_node(num_cpus=1, include_dashboard=False, _system_config=health)
            yield cluster
        finally:
            cluster.shutdown()


@pytest.fixture
def cluster(any_cluster):
    """The driver's node and two more, with a CPU each."""
    while len(any_cluster.worker_nodes) < 2:
        add_node(any_cluster)
    return any_cluster


@pytest.fixture
def run(cluster, run_here):
    yield lambda *args, **settings: run_here(*args, address=cluster.address, **settings)
    assert not ray.is_initialized()


@pytest.mark.parametrize("is_graceful", [False, True])
def test_trials_spread_over_nodes_and_survive_the_loss_of_one(run, cluster, tmp_path, is_graceful):
    doomed = next(iter(cluster.worker_nodes))
    doomed_id = doomed.node_id

    def train(config):
        saved, node = tuner.get_checkpoint(), ray.get_runtime_context().get_node_id()
        folder = tuner.get_context().get_trial_dir()
        for step in range(saved.load() if saved else 0, 4):
            tuner.report({"step": step, "node": node, "folder": folder}, checkpoint=step + 1)
            meet(tmp_path, 3)
            if step == 1 and node == doomed_id:
                hang()

    def remove(result):
        if (result["node"], result["step"]) == (doomed_id, 1):
            cluster.remove_node(doomed, allow_graceful=is_graceful)

    analysis = run(train, num_samples=4, max_failures=0, callbacks=[OnResult(remove)])
    assert statuses(analysis) == ["TERMINATED"] * 4
    assert [trial.num_failures for trial in analysis.trials] == [0] * 4
    assert [list(table["step"]) for table in analysis.trial_dataframes.values()] == [[0, 1, 2, 3]] * 4
    history = analysis.history()
    assert history["node"].nunique() == 3
    assert list(history[history["node"] == doomed_id]["step"]) == [0, 1]
    assert set(history["folder"]) == {trial.path for trial in analysis.trials}  # the filesystem is shared


def test_a_large_checkpoint_moves_between_nodes_without_a_shared_filesystem(run, cluster, tmp_path, monkeypatch):
    def train(config):
        saved, node = tuner.get_checkpoint(), ray.get_runtime_context().get_node_id()
        own = Path(tuner.get_context().get_trial_dir())
        if saved:
            (own / "notes.txt").write_text("mine")
            digest = hashlib.sha256(Path(saved.path, "deep", "weights").read_bytes()).hexdigest()
            return {"node": node, "digest": digest, "path": saved.path, "files": sorted(os.listdir(saved.path))}
        draft, data = own / "draft", os.urandom(2**20 + 1) * 200
        (draft / "deep").mkdir(parents=True)
        (draft / "deep" / "weights").write_bytes(data)
        (draft / "empty").touch()
        metrics = {"node": node, "digest": hashlib.sha256(data).hexdigest(), "path": str(own)}
        tuner.report(metrics, checkpoint=tuner.Checkpoint.from_directory(draft))
        return hang()

    def remove(result):
        if result["training_iteration"] == 1:
            (node,) = (node for node in cluster.worker_nodes if node.node_id == result["node"])
            cluster.remove_node(node)

    monkeypatch.setenv("TUNER_SHARED_FILESYSTEM", "0")
    analysis = run(train, resources_per_trial=AWAY, callbacks=[OnResult(remove)])
    (trial,), (first, second) = analysis.trials, analysis.history().to_dict("records")
    shutil.rmtree(Path(first["path"]).parents[2], ignore_errors=True)  # the lost node's disk
    stored = Path(trial.checkpoint.path, "deep", "weights")
    assert first["digest"] == second["digest"] == hashlib.sha256(stored.read_bytes()).hexdigest()
    stored.unlink()
    assert first["node"] != second["node"]
    assert trial.last_result["files"] == ["deep", "empty"]
    assert not second["path"].startswith(str(tmp_path))
    assert not os.path.exists(second["path"])
    assert file_of(trial, "notes.txt") == "mine"


@pytest.mark.parametrize("reuse", ["auto", False])
def test_files_that_are_completed_only_at_exit_arrive_whole(run, monkeypatch, reuse):
    def train(config):
        own = Path(tuner.get_context().get_trial_dir())
        sys.log = (own / "log.csv").open("w")
        sys.log.write("never closed")
        atexit.register((own / "summary.txt").write_text, "written at exit")

    monkeypatch.setenv("TUNER_SHARED_FILESYSTEM", "0")
    [trial] = run(train, resources_per_trial=AWAY, reuse_actors=reuse).trials
    assert (file_of(trial, "log.csv"), file_of(trial, "summary.txt")) == ("never closed", "written at exit")


def test_the_users_files_reach_nodes_that_lack_them(run, tmp_path, monkeypatch):
    project = tmp_path / "project"
    (project / "shipped_package").mkdir(parents=True)
    (project / "shipped_package" / "__init__.py").touch()
    (project / "shipped_package" / "late.py").write_text("VALUE = 2")
    (project / "shipped_sibling.py").write_text("VALUE = 40")
    (project / "shipped_train.py").write_text(
        "import shipped_sibling\n"
        "def train(config):\n"
        "    from shipped_package import late\n"
        "    return {'value': shipped_sibling.VALUE + late.VALUE, 'file': __file__}\n"
    )
    monkeypatch.setattr(sys, "path", list(sys.path))
    analysis = run(
        f"{project}/shipped_train.py:train",
        num_samples=2,
        max_concurrent_trials=1,
        reuse_actors=False,
        resources_per_trial=AWAY,
        # The first actor has had the files read, so the second finds itself on a node without them.
        callbacks=[OnResult(lambda result: shutil.rmtree(project, ignore_errors=True))],
    )
    assert results(analysis, "value") == [42, 42]
    assert [file.startswith(str(project)) for file in results(analysis, "file")] == [True, False]


def test_bad_trials_on_other_nodes_are_blamed_heard_and_cleared(run, tmp_path):
    def train(config):
        start_children(tmp_path)
        print("last words")
        if config["crashes"]:
            segfault()
        tuner.report(step=1)
        hang()

    class WhenOnlyTheHangIsLeft(tuner.Stopper, tuner.Callback):
        events = 0

        def on_trial_error(self, **info):
            self.events += 1

        on_trial_result = on_trial_error

        def stop_all(self):
            return self.events == 2

    config = {"crashes": tuner.grid_search([True, False])}
    stopper = WhenOnlyTheHangIsLeft()
    analysis = run(train, config=config, resources_per_trial=AWAY, stop=stopper, callbacks=[stopper])
    assert [trial.stop_reason for trial in analysis.trials] == ["error", "stop_condition"]
    assert "Segmentation fault" in analysis.trials[0].stop_detail
    assert [file_of(trial, "output.log").count("last words") for trial in analysis.trials] == [1, 1]
    assert_none_survive(tmp_path)


def pending_groups():
    return sum(group["state"] == "PENDING" for group in ray.util.placement_group_table().values())


def test_ray_sees_a_request_for_each_trial_until_a_node_has_come(run, cluster, caplog, tmp_path):
    added = []

    def grow():
        if not added and "Waiting for the cluster to grow" in caplog.text and pending_groups() == 20:
            assert tuner.load(tmp_path / "exp").trials == []
            added.append(add_node(cluster, rare=1))

    def train(config):
        if tuner.get_context().get_trial_id() == "t00019":
            until(lambda: pending_groups() == 0)
        return {"node": ray.get_runtime_context().get_node_id()}

    rare = {"custom_resources": {"rare": 1}}
    analysis = run(train, num_samples=20, resources_per_trial=rare, reuse_actors=True, stop=EachTurn(grow))
    assert results(analysis, "node") == [added[0].node_id] * 20
    assert "asks for 1 rare, 1 CPU, but the cluster's 3 nodes together have 0 rare, 3 CPU" in caplog.text
    cluster.remove_node(added[0])


def test_a_trial_on_a_draining_node_is_saved_and_moved_and_none_starts_there(run, cluster):
    class Member(tuner.Trainable):
        def step(self):
            node = ray.get_runtime_context().get_node_id()
            is_first = tuner.get_context().get_trial_id() == "t00000"
            has_moved = getattr(self, "came_from", node) != node
            return {"node": node, "done": has_moved or not is_first}

        def save_checkpoint(self, folder):
            return {"node": ray.get_runtime_context().get_node_id()}

        def load_checkpoint(self, saved):
            self.came_from = saved["node"]

    def drain(result):
        if not drained:
            drained.append(result["node"])
            preemption = ray.core.generated.autoscaler_pb2.DrainNodeReason.Value("DRAIN_NODE_REASON_PREEMPTION")
            assert ray._raylet.GcsClient(address=cluster.address).drain_node(drained[0], preemption, "spot", 0)[0]

    drained = []
    settings = {"num_samples": 4, "max_concurrent_trials": 1, "reuse_actors": True, "resources_per_trial": AWAY}
    analysis = run(Member, **settings, callbacks=[OnResult(drain)])
    [node] = (node for node in cluster.worker_nodes if node.node_id == drained[0])
    cluster.remove_node(node)
    assert statuses(analysis) == ["TERMINATED"] * 4 and drained[0] not in results(analysis, "node")
    moved = analysis.trials[0]
    assert list(analysis.trial_dataframes["t00000"]["node"][:-1]) == drained * (moved.iteration - 1)
    assert Path(analysis.experiment_path, "journal.jsonl").read_text().count('"event":"result"') == moved.iteration + 3


def test_killed_helpers_and_dropped_connections_fail_no_trial_and_double_no_row(run, monkeypatch):
    def train(config):
        saved, server = tuner.get_checkpoint(), psutil.Process().parent()
        for step in range(saved.load() if saved else 0, 30):
            print(f"step {step}")
            tuner.report({"step": step}, checkpoint=step + 1)
            if step == 10 and config["victim"]:
                (server if config["victim"] == "fork server" else server.parent()).kill()
                hang()

    def drop_connections():
        while not has_ended.wait(rng.uniform(0, 0.03)):
            for each in psutil.Process().net_connections("tcp"):
                if each.laddr.port == port and each.raddr:
                    with suppress(OSError), socket.socket(fileno=os.dup(each.fd)) as connection:
                        if connection.getsockname()[1] == port:
                            connection.shutdown(socket.SHUT_RDWR)
                            drops.append(1)

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setenv("TUNER_PORT", str(port))
    monkeypatch.setenv("TUNER_SHARED_FILESYSTEM", "0")
    rng, has_ended, drops = random.Random(0), threading.Event(), []
    threading.Thread(target=drop_connections, daemon=True).start()
    try:
        victims = tuner.grid_search(["fork server", "actor", *[None] * 4])
        analysis = run(train, config={"victim": victims}, resources_per_trial=AWAY)
    finally:
        has_ended.set()
    assert statuses(analysis) == ["TERMINATED"] * 6 and len(drops) > 20
    for trial in analysis.trials:
        assert list(analysis.trial_dataframes[trial.trial_id]["step"]) == list(range(30))
        assert file_of(trial, "output.log").splitlines() == [f"step {step}" for step in range(30)]
        assert (trial.num_failures, trial.checkpoint.load()) == (0, 30)


def test_the_drivers_environment_stays_on_its_node(run, monkeypatch, tmp_path):
    def train(config):
        meet(tmp_path, 3)
        return {"key": os.environ.get("SERVICE_KEY")}

    def put(value, put=ray.put):
        sent.append(ray.cloudpickle.dumps(bytes(value) if isinstance(value, pickle.PickleBuffer) else value))
        return put(value)

    sent = []
    monkeypatch.setenv("SERVICE_KEY", secret := os.urandom(8).hex())
    monkeypatch.setattr(ray, "put", put)
    assert sorted(map(str, results(run(train, num_samples=3), "key"))) == sorted([secret, "None", "None"])
    assert len(sent) == 2 and not any(secret.encode() in each for each in sent)


def test_ranks_span_nodes_and_the_loss_of_one_costs_no_retry(run, cluster):
    def train(config):
        import torch

        saved, nodes = tuner.get_checkpoint(), [None, None]
        for step in range(saved.load() if saved else 0, 3):
            torch.distributed.all_gather_object(nodes, (ray.get_runtime_context().get_node_id(), step))
            tuner.report({"nodes": nodes}, checkpoint=step + 1)

    def remove(result):
        if result["training_iteration"] == 1:
            [node] = (node for node in cluster.worker_nodes if node.node_id == result["nodes"][1][0])
            cluster.remove_node(node, allow_graceful=False)
            add_node(cluster)

    analysis = run(data_parallel(train, 2, resources_per_worker=AWAY), callbacks=[OnResult(remove)])
    assert statuses(analysis) == ["TERMINATED"] and analysis.trials[0].num_failures == 0
    steps = [[step for _, step in nodes] for nodes in analysis.history()["nodes"]]
    assert steps == [[0, 0], [1, 1], [2, 2]]  # so the rank on the other node got the checkpoint too
