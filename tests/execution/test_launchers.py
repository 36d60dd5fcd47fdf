"""What starts the driver, or runs beside it: `ray job submit`, `uv run`, `taskset` and a cluster."""

import json
import os
import subprocess
import sys

import pytest

from tests.execution.rays import ROOT
from tuner.errors import InputError
from tuner.execution.ray import connection, internals, local_cluster, thread_count, uv_run
from tuner.execution.ray.env_vars import variables_for
from tuner.model.resources import Resources

RAYLET = ["raylet", "--gcs-address=10.0.0.1:6379", "--temp_dir=/tmp/ray", "--python_worker_command=/env/bin/python w"]


@pytest.mark.parametrize(
    ("folder", "is_warned"), [("runtime_resources/working_dir_files/_ray_pkg_1", True), ("a", False)]
)
def test_results_in_rays_copy_of_a_jobs_directory_get_a_warning(
    run_inline, tmp_path, monkeypatch, caplog, folder, is_warned
):
    (tmp_path / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / folder)
    run_inline(lambda config: 1, storage_path=None, resume="auto")
    assert ("an absolute path, or to a bucket such as s3://" in caplog.text) == is_warned


@pytest.mark.parametrize(
    ("situation", "threads"),
    [
        ({}, "2"),
        ({"value": "4", "cpus": 4}, "2"),
        ({"raylet": {"OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}}, "2"),
        ({"script": "print(os.environ['OMP_NUM_THREADS'])  # os.environ['OMP_NUM_THREADS'] = '1'"}, "2"),
        ({"is_job": False, "parent": f"true && {thread_count._LAUNCHERS_PREFIX} (python a.py)"}, "2"),
        ({"is_job": False}, "1"),
        ({"value": "3"}, "3"),
        ({"env_vars": {"OMP_NUM_THREADS": "1"}}, "1"),
        ({"entry_point": "OMP_NUM_THREADS=1 python a.py"}, "1"),
        ({"raylet": {"OMP_NUM_THREADS": "1"}}, "1"),
        ({"script": "os.environ['OMP_NUM_THREADS'] = '1'"}, "1"),
    ],
)
def test_a_thread_count_that_ray_gave_the_driver_is_not_the_users(tmp_path, monkeypatch, situation, threads):
    get = situation.get
    monkeypatch.setenv("OMP_NUM_THREADS", get("value", "1"))
    if get("is_job", True):
        monkeypatch.setenv(internals._JOB_VARIABLE, json.dumps({"runtime_env": {"env_vars": get("env_vars")}}))
    (tmp_path / "a.py").write_text(get("script", ""))
    monkeypatch.setattr(sys.modules["__main__"], "__file__", str(tmp_path / "a.py"), raising=False)
    monkeypatch.setattr(internals, "job_request", lambda: (get("entry_point", "python a.py"), get("cpus", 0)))
    ancestors = [(["sh", "-c", get("parent", "")], {}), (RAYLET, get("raylet", {}))]
    monkeypatch.setattr(thread_count, "_ancestors", lambda: ancestors)
    monkeypatch.setattr(thread_count, "_set_by_ray", thread_count._set_by_ray.__wrapped__)
    variables = variables_for({"CPU": 2})
    assert variables["OMP_NUM_THREADS"] == threads

    for name, value in {**variables, "TUNER_ACTOR": "marker"}.items():
        monkeypatch.setenv(name, value)
    assert variables_for({"CPU": 5})["OMP_NUM_THREADS"] == ("5" if threads == "2" else threads)  # a trial's worker


@pytest.mark.parametrize(
    ("address", "recorded", "is_running", "is_named"),
    [
        (None, "10.0.0.1:6379", True, True),
        ("local", "10.0.0.1:6379", True, False),
        (None, "10.0.0.1:6379", False, False),
        (None, "10.0.0.1:7000", True, False),  # an embedded Ray beside the file of a cluster that has gone
        (None, None, True, False),
    ],
)
def test_a_cluster_that_runs_here_is_named(tmp_path, monkeypatch, address, recorded, is_running, is_named):
    raylet = internals.raylet_of([*RAYLET, f"--temp_dir={tmp_path}"])
    monkeypatch.setattr(local_cluster, "_raylets", lambda: [raylet] if is_running else [])
    if recorded:
        (tmp_path / "ray_current_cluster").write_text(recorded)
    with pytest.raises(InputError, match="asks for 1 CPU, 64 GPU") as refusal:
        connection.check_before_start(address, Resources.parse({"gpu": 64}))
    assert ('address="auto"' in str(refusal.value)) == is_named


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A uv project with a file of 600 MB. The working directory is a subfolder of it."""
    (tmp_path / "sub").mkdir()
    for name in ("pyproject.toml", "uv.lock", ".env", "sub/train.py"):
        (tmp_path / name).touch()
    with open(tmp_path / "sub" / "big [1].bin", "wb") as file:
        file.truncate(600 * 10**6)
    monkeypatch.chdir(tmp_path / "sub")
    return tmp_path


def plan(monkeypatch, options="", cluster_python="/env/bin/python"):
    words = f"uv run {options} train.py --project /its/own/option".split()
    monkeypatch.setattr("ray._private.runtime_env.uv_runtime_env_hook._get_uv_run_cmdline", lambda: words)
    monkeypatch.setattr(uv_run, "cluster_pythons", lambda: {cluster_python})
    return uv_run.plan_for_cluster()


def test_under_uv_a_cluster_gets_the_whole_project_without_what_is_too_large(project, monkeypatch, caplog):
    excludes = ["/.env", r"/sub/big\ \[1\].bin"]
    assert plan(monkeypatch) == (True, {"working_dir": str(project), "excludes": excludes})
    assert "leaves out big [1].bin" in caplog.text
    monkeypatch.chdir(project)
    assert plan(monkeypatch, "--env-file .env").runtime_env["excludes"] == excludes[1:]


def test_under_uv_nothing_is_uploaded_that_is_needless_or_cannot_work(project, monkeypatch, caplog):
    assert plan(monkeypatch, cluster_python=sys.executable) == (False, None) and not caplog.text
    assert plan(monkeypatch, "--project=..") == (False, None) and "the cluster's own Python" in caplog.text
    monkeypatch.setenv(internals._JOB_VARIABLE, json.dumps({"runtime_env": {"working_dir": "gcs://a.zip"}}))
    assert plan(monkeypatch) == (True, None)


DRIVER = """
import os, ray, tuner

def train(config):
    return {"threads": os.environ["OMP_NUM_THREADS"], **ray.cluster_resources()}

seen = tuner.run(train, search_alg="random", address="local", reuse_actors=False).trials[0].last_result
print(seen["threads"], seen["CPU"], seen["memory"] + seen["object_store_memory"])
"""


@pytest.mark.ray
def test_the_embedded_ray_starts_under_uv_in_a_job_and_within_its_limits(project):
    """Ray knows `uv run` by the command line of a parent process, so a shell of that name stands in."""
    (project / "sub" / "train.py").write_text(DRIVER)
    (project / "sub" / "run").write_text(
        f"taskset -c {min(os.sched_getaffinity(0))} {sys.executable} train.py; exit $?"
    )
    job = {"runtime_env": {"working_dir": "gcs://_ray_pkg_of_another_cluster.zip"}, "metadata": {}}
    variables = {"PYTHONPATH": ROOT, "SLURM_MEM_PER_NODE": "2048", internals._JOB_VARIABLE: json.dumps(job)}
    done = subprocess.run(
        ["uv", "run"], executable="/bin/sh", env={**os.environ, **variables}, capture_output=True, text=True
    )
    assert done.stdout.split() == ["1", "1.0", f"{2**31}.0"], done.stderr
