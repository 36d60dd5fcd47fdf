"""Starts the embedded Ray, or joins one that runs."""

from __future__ import annotations

import logging
import os
from contextlib import ExitStack

import ray

from tuner.errors import InputError, TunerError, warn
from tuner.execution.processes import not_outliving
from tuner.execution.ray import internals
from tuner.execution.ray.capacity import count_slots, shortfall
from tuner.execution.ray.local_cluster import running_cluster
from tuner.execution.ray.uv_run import UvPlan, plan_for_cluster
from tuner.model.resources import Bundle, Resources


def _address_to_join(address: str | None) -> str | None:
    address = address or os.environ.get("RAY_ADDRESS")
    if address and "://" in address:
        raise InputError(
            f"{address} is a Ray Client address, and tuner's driver must run on one of the cluster's nodes, "
            "next to the experiment's folder. Launch it there, with `ray job submit` or over ssh, and "
            'address="auto".',
            ("address",),
        )
    return None if address == "local" else address


def _about_running_cluster(address: str | None) -> str | None:
    """Ray Tune joins such a cluster unasked, so a ported script does not say that it wants to."""
    if address or os.environ.get("RAY_ADDRESS") or ray.is_initialized() or not (found := running_cluster()):
        return None
    return (
        f"This machine is a node of the Ray cluster at {found}, but tuner starts a Ray of its own, which has only this "
        'machine. To use the cluster, pass address="auto", or set RAY_ADDRESS=auto. To stay here, pass address="local".'
    )


def may_have_other_nodes(address: str | None) -> bool:
    """Known before tuner starts or joins a Ray."""
    if ray.is_initialized():
        return not internals.was_started_here() or len(alive_nodes()) > 1
    return _address_to_join(address) is not None


def check_before_start(address: str | None, resources: Resources | None) -> None:
    """Refuse what is already known not to work."""
    if ray.is_initialized():
        nodes = alive_nodes() if internals.was_started_here() else None
    elif _address_to_join(address) is None and (local := internals.local_resources()):
        nodes = [local]
    else:
        nodes = None
    if nodes and resources and not count_slots(resources, nodes):
        message = " ".join(filter(None, [shortfall(resources, nodes), _about_running_cluster(address)]))
        raise InputError(message, ("resources_per_trial",))


class RayConnection:
    """Closing it undoes only what it has done: a Ray that this process was connected to already is left alone."""

    def __init__(self, address: str | None) -> None:
        self._undo = ExitStack()
        self.is_embedded = False
        try:
            if warning := _about_running_cluster(address):
                warn(warning)
            if not ray.is_initialized():
                self._connect(_address_to_join(address))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._undo.close()

    def _connect(self, address: str | None) -> None:
        self.is_embedded = address is None
        if self.is_embedded:
            self._undo.enter_context(internals.private_environment())
        after_shutdown = self._undo.enter_context(ExitStack())
        self._undo.callback(internals.shut_down_embedded if self.is_embedded else ray.shutdown)
        uv = UvPlan(uses_uv=False) if self.is_embedded else plan_for_cluster()
        size = internals.size_options() if self.is_embedded else {}
        try:
            with internals.starting(self.is_embedded, uv.uses_uv):
                ray.init(
                    address or "local",
                    include_dashboard=False,
                    log_to_driver=not self.is_embedded,
                    logging_level=logging.ERROR,
                    runtime_env=uv.runtime_env,
                    **size,
                )
        except Exception as error:
            if self.is_embedded:
                raise TunerError(f'Ray could not start: {error} Try executor="inline" meanwhile.') from error
            raise InputError(
                f"cannot join the Ray cluster at {address} ({error}). Check that it runs, and that this "
                "machine is one of its nodes.",
                ("address",),
            ) from error
        if self.is_embedded:
            after_shutdown.enter_context(not_outliving(internals.agents()))


def alive_nodes() -> list[Bundle]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]
