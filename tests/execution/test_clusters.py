"""Clusters joined through `address`. Their nodes share this machine, but are separate to Ray."""

import hashlib
import os
import shutil
import sys
from pathlib import Path

import pytest
import ray
from ray.cluster_utils import Cluster

import tuner
from tests.execution.support import (
    OnResult,
    assert_none_survive,
    file_of,
    hang,
    meet,
    results,
    segfault,
    start_children,
    statuses,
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


def test_a_cluster_that_may_grow_gets_a_warning_and_a_wait(run, cluster, caplog):
    added = []

    class Grow(tuner.Stopper):
        def stop_all(self):
            if "Waiting for the cluster to grow" in caplog.text and not added:
                added.append(add_node(cluster, rare=1))
            return False

    analysis = run(
        lambda config: {"node": ray.get_runtime_context().get_node_id()},
        num_samples=2,
        resources_per_trial={"custom_resources": {"rare": 1}},
        stop=Grow(),
    )
    assert results(analysis, "node") == [added[0].node_id] * 2
    assert "asks for 1 rare, 1 CPU, but the cluster's 3 nodes together have 0 rare, 3 CPU" in caplog.text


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
