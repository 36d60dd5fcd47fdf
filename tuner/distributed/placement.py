"""Where workers run: in the trial's own bundles, or outside a trial wherever Ray has capacity."""

from __future__ import annotations

import atexit
import weakref
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from tuner.errors import InputError
from tuner.execution.ray.capacity import shortfall
from tuner.execution.ray.connection import RayConnection
from tuner.execution.session import get_context
from tuner.execution.trial.failures import NodeLostError
from tuner.model.resources import Bundle, Resources, show_resources

_PLACEMENT_CHECK_S = 20.0

_embedded_ray = ExitStack()
atexit.register(_embedded_ray.close)
_reservations: weakref.WeakSet[Reservation] = weakref.WeakSet()


@dataclass(eq=False)
class Reservation:
    """The resources set aside for one worker, until this is released or garbage collected.

    They are counted here because Ray would leave a worker that does not fit waiting for ever.
    """

    resources: Bundle
    bundle: int | None = None
    is_on_this_node: bool = False

    def release(self) -> None:
        _reservations.discard(self)

    def options(self) -> dict[str, Any]:
        """The keywords for Ray's `options()`."""
        own = dict(self.resources)
        options = {"num_cpus": own.pop("CPU", 0), "num_gpus": own.pop("GPU", 0), "memory": own.pop("memory", None)}
        group, strategy = ray.util.get_current_placement_group(), None
        if group and self.bundle is not None:
            strategy = PlacementGroupSchedulingStrategy(group, self.bundle, True)
        elif self.is_on_this_node:
            strategy = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        return {**options, "resources": own, "scheduling_strategy": strategy, "enable_task_events": False}


def ensure_ray() -> None:
    """If Ray is not running, start the embedded one, and keep it until the process ends."""
    if not ray.is_initialized():
        _embedded_ray.close()
        _embedded_ray.callback(RayConnection(None).close)


def wait_until_placed(first_call: Any) -> None:
    """Wait for a new actor. If its bundle was on a lost node, raise, so that the trial is queued again."""
    group = ray.util.get_current_placement_group()
    while not ray.wait([first_call], timeout=_PLACEMENT_CHECK_S)[0]:
        if group and ray.util.placement_group_table(group)["state"] != "CREATED":
            raise NodeLostError("a worker's node was lost, and no other has room for it")


def reserve_on_this_node() -> Reservation:
    """For a helper that needs no resources, but must see this process's files."""
    return Reservation({}, 0, is_on_this_node=True)


def reserve(wanted: Bundle | None) -> Reservation:
    """By default a worker takes a whole spare bundle of its trial, and outside a trial reserves nothing."""
    group = ray.util.get_current_placement_group()
    found = _reserve_in_bundles(group.bundle_specs, wanted) if group else _reserve_in_cluster(wanted or {})
    _reservations.add(found)
    return found


def _reserve_in_bundles(bundles: list[Bundle], wanted: Bundle | None) -> Reservation:
    own = get_context().get_trial_resources()
    capacities = dict(enumerate(bundles))
    if len(own.bundles) == 1:  # such a trial leaves its CPUs to its workers
        capacities = {0: {"CPU": bundles[0].get("CPU", 0)}}
        if wanted is None:
            wanted = {"CPU": 1}
    elif not own.head_bundle_is_empty:
        capacities.pop(0)
    for index, capacity in capacities.items():
        needed = {name: amount for name, amount in (capacity if wanted is None else wanted).items() if amount}
        taken = [each.resources for each in _reservations if each.bundle == index]
        totals = {name: amount + sum(each.get(name, 0) for each in taken) for name, amount in needed.items()}
        if all(total <= capacity.get(name, 0) + 1e-9 for name, total in totals.items()):
            return Reservation(needed, index)
    raise InputError(
        f"The trial's bundles, {list(own.bundles)}, have no room for one more worker"
        f"{f' with {show_resources(wanted)}' if wanted else ''}. Add a bundle for each worker after the trial's own, "
        'as in resources_per_trial=[{"cpu": 1}, {"cpu": 1}, {"cpu": 1}].'
    )


def _reserve_in_cluster(wanted: Bundle) -> Reservation:
    together = Resources((*(each.resources for each in _reservations), wanted))
    available = ray.cluster_resources()
    if any(amount > available.get(name, 0) + 1e-9 for name, amount in together.required_resources.items()):
        raise InputError(shortfall(together, [available], "this group of workers"))
    return Reservation({name: amount for name, amount in wanted.items() if amount})
