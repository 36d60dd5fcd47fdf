"""A real cluster beside the driver, whose second node is separate to Ray."""

import os
import sys
from pathlib import Path

import psutil
import pytest
from ray.cluster_utils import Cluster

import tuner
from tuner.execution.ray import connection, internals, local_cluster

pytestmark = pytest.mark.ray

FILES = {
    "run": '#!/bin/sh\n. ./lib/helpers.sh\ntrain "$@"',
    "lib/helpers.sh": 'train() { exec "$1" app/train.py; }',
    "app/conf/step": "10",
    "app/settings.py": "import pathlib\nSTEP = int((pathlib.Path(__file__).parent / 'conf/step').read_text())",
    "app/train.py": """
import json, os, pathlib, settings
saved = os.environ.get("TUNER_CHECKPOINT")
total = settings.STEP + (int(pathlib.Path(saved, "total").read_text()) if saved else 0)
folder = pathlib.Path(os.environ["TUNER_SAVE_DIR"], "new")
folder.mkdir()
(folder / "total").write_text(str(total))
print(json.dumps({"total": total, "has_secret": os.path.exists(".env"), "tuner_checkpoint": "new"}))
raise SystemExit(0 if saved else 1)
""",
    ".env": "KEY=secret",
}


@pytest.fixture(scope="module")
def cluster():
    with internals.private_environment():
        cluster = Cluster()
        try:
            with internals.starting(embedded=True):
                cluster.add_node(num_cpus=0, include_dashboard=False)
                cluster.add_node(num_cpus=1)
            yield cluster
        finally:
            cluster.shutdown()


def test_starting_a_second_ray_beside_it_gets_a_warning(cluster, monkeypatch, caplog):
    monkeypatch.setattr(connection.RayConnection, "_connect", lambda self, address: None)
    own, every = psutil.Process().children(), psutil.process_iter  # other tests' Rays may be running
    monkeypatch.setattr(psutil, "process_iter", lambda names: (each for each in every(names) if each in own))
    connection.RayConnection("local")
    assert not caplog.text
    connection.RayConnection(None)
    assert f"cluster at {cluster.address}" in caplog.text and 'address="auto"' in caplog.text
    assert local_cluster.cluster_pythons() == {sys.executable}


def test_a_command_runs_and_checkpoints_on_a_node_that_lacks_its_files(cluster, run_here, tmp_path, monkeypatch):
    project = tmp_path / "project"
    for name, text in FILES.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    (project / "run").chmod(0o755)

    class MoveTheProject(tuner.Callback):
        def setup(self, **info):
            project.rename(tmp_path / "moved")

    monkeypatch.chdir(project)
    monkeypatch.setenv("TUNER_SHARED_FILESYSTEM", "0")
    command = tuner.Command([project / "run", sys.executable])
    analysis = run_here(command, address=cluster.address, max_failures=1, callbacks=[MoveTheProject()])
    assert analysis.history()[["total", "has_secret"]].values.tolist() == [[10, False], [20, False]]
    assert Path(analysis.trials[0].checkpoint.path, "total").read_text() == "20"
    assert not [name for name in os.listdir(analysis.trials[0].path) if name.startswith(".")]
