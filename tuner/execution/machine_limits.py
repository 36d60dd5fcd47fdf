"""How much of this machine the process may use. Ray reads only the root cgroup, and rounds half a CPU down to 0."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from tuner.errors import InputError

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_MOUNT = Path("/sys/fs/cgroup")


class TooLittleMemoryError(InputError):
    """A config needs more memory than there is."""


def usable_cpus() -> int:
    """The least that the CPU affinity, a cgroup's quota and SLURM allow, rounded down, but at least 1."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(int(min([cores, *_cpu_quotas(), *_slurm_cpus()])), 1)


def usable_memory() -> int:
    """In bytes: the least that the machine, a cgroup and SLURM allow."""
    limits = [psutil.virtual_memory().total]
    for folder in _cgroups("memory"):
        limits += _numbers_in(folder / "memory.max", folder / "memory.limit_in_bytes")
    megabytes = _variables("SLURM_MEM_PER_NODE") or [
        each * max(_slurm_cpus(), default=usable_cpus()) for each in _variables("SLURM_MEM_PER_CPU")
    ]
    return min([*limits, *(each * 2**20 for each in megabytes)])


def _slurm_cpus() -> list[int]:
    """A site may allot CPUs without binding the job to them."""
    return _variables("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE") or _variables("SLURM_JOB_CPUS_PER_NODE")


def _cpu_quotas() -> Iterator[float]:
    for folder in _cgroups("cpu"):
        numbers = _numbers_in(folder / "cpu.max", folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us")
        if len(numbers) == 2:  # without a quota there is only the period
            yield numbers[0] / numbers[1]


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, in v1 and v2. A container sees only the topmost."""
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount, own = _CGROUP_MOUNT / (controller if controllers else ""), Path(path.lstrip("/"))
                yield from (mount / each for each in (own, *own.parents))


def _numbers_in(*files: Path) -> list[int]:
    words: list[str] = []
    for file in files:
        with suppress(OSError):
            words += file.read_text().split()
    return _positive(words)


def _variables(*names: str) -> list[int]:
    return _positive([os.environ.get(name, "") for name in names])


def _positive(words: list[str]) -> list[int]:
    """The words max, -1 and 0 all stand for no limit."""
    return [int(word) for word in words if word.isdecimal() and int(word)]
