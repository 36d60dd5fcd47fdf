"""Finds a Ray cluster that this machine belongs to, from processes and files, without contacting it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

import psutil

from tuner.execution.ray import internals


def running_cluster() -> str | None:
    """Its address. `ray start` leaves that in a file, which outlives the cluster; a script's own Ray leaves none."""
    for raylet in _raylets():
        if raylet.address == internals.recorded_address(raylet.temp_dir):
            return raylet.address
    return None


def cluster_pythons() -> set[str]:
    """The interpreters that the Rays on this machine start their workers with."""
    return {raylet.python for raylet in _raylets()}


def _raylets() -> Iterator[internals.Raylet]:
    for process in psutil.process_iter(["name"]):
        with suppress(psutil.Error):
            if process.info["name"] == "raylet" and _shares_network(process.pid):
                yield from filter(None, [internals.raylet_of(process.cmdline())])


def _shares_network(pid: int) -> bool:
    """A host also sees the processes of its containers."""
    try:
        return os.readlink(f"/proc/{pid}/ns/net") == os.readlink("/proc/self/ns/net")
    except OSError:
        return True
