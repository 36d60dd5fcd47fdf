"""The CPUs and memory that an embedded Ray may use."""

import os

import psutil
import pytest

from tuner.errors import InputError
from tuner.execution import machine_limits
from tuner.execution.ray import connection, internals
from tuner.model.resources import Resources

GIB = 2**30
V1 = "4:memory:/slurm/job/step\n2:cpu,cpuacct:/slurm/job/step\n0::/\n"
V2 = "0::/slurm/job/step\n"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets up a machine with 8 cores, and these cgroups and variables."""

    def set_up(cgroups=V2, files=(), variables=(), cores=8):
        (tmp_path / "own").write_text(cgroups)
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        for name in [name for name in os.environ if name.startswith("SLURM_")]:
            monkeypatch.delenv(name)
        for name, value in dict(variables).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(machine_limits, "_OWN_CGROUPS", tmp_path / "own")
        monkeypatch.setattr(machine_limits, "_CGROUP_MOUNT", tmp_path)
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(cores)))

    return set_up


@pytest.mark.parametrize(
    ("limits", "cpus"),
    [
        ({}, 8),
        ({"cores": 1}, 1),
        ({"files": {"cpu.max": "50000 100000"}}, 1),
        ({"files": {"cpu.max": "max 100000"}}, 8),
        ({"files": {"cpu.max": "3200000 100000"}}, 8),
        ({"files": {"slurm/job/cpu.max": "250000 100000", "slurm/job/step/cpu.max": "400000 100000"}}, 2),
        ({"files": {"other/cpu.max": "100000 100000"}}, 8),
        ({"cgroups": V1, "files": {"cpu/cpu.cfs_quota_us": 50000, "cpu/cpu.cfs_period_us": 100000}}, 1),
        ({"cgroups": V1, "files": {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}}, 8),
        ({"cgroups": V1, "files": {"cpu/slurm/cpu.cfs_quota_us": 30000, "cpu/slurm/cpu.cfs_period_us": 10000}}, 3),
        ({"variables": {"SLURM_CPUS_PER_TASK": "3", "SLURM_CPUS_ON_NODE": "6"}}, 3),
        ({"variables": {"SLURM_CPUS_ON_NODE": "6"}}, 6),
        ({"variables": {"SLURM_CPUS_PER_TASK": "4"}, "cores": 2}, 2),
        ({"variables": {"SLURM_CPUS_PER_TASK": "", "SLURM_JOB_CPUS_PER_NODE": "4(x2)"}}, 8),
    ],
)
def test_ray_gets_the_cpus_that_the_tightest_limit_leaves(machine, limits, cpus):
    machine(**limits)
    assert internals.local_resources()["CPU"] == cpus
    connection.check_before_start(None, Resources.parse({"cpu": cpus}))
    with pytest.raises(InputError, match=f"this machine has {cpus} CPU"):
        connection.check_before_start(None, Resources.parse({"cpu": cpus + 1}))


@pytest.mark.parametrize(
    "limits",
    [
        {"files": {"slurm/job/memory.max": GIB, "slurm/job/step/memory.max": "max"}},
        {"cgroups": V1, "files": {"memory/slurm/job/memory.limit_in_bytes": GIB}},
        {"variables": {"SLURM_MEM_PER_NODE": "1024"}},
        {"variables": {"SLURM_MEM_PER_CPU": "256", "SLURM_CPUS_ON_NODE": "4"}},
    ],
)
def test_the_object_store_and_the_trials_share_a_limit_on_memory(machine, limits):
    machine(**limits)
    resources = internals.local_resources()
    assert resources["memory"] + resources["object_store_memory"] == GIB
    assert resources["object_store_memory"] < GIB / 3


def test_slurm_gives_all_the_memory_as_0(machine):
    machine(variables={"SLURM_MEM_PER_NODE": "0"})
    assert machine_limits.usable_memory() == psutil.virtual_memory().total
