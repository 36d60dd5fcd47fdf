"""Small values that a trial and its workers share."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

import ray

from tuner.distributed.hosting import DEATH_ERRORS
from tuner.distributed.placement import ensure_ray
from tuner.execution import session

_NAMESPACE = "tuner"
_stores: dict[str, Any] = {}


@ray.remote(num_cpus=0, enable_task_events=False)
class _MessageStore:
    """An actor that holds the latest pickled value under each key, for one trial or, outside trials, one Ray job."""

    def __init__(self) -> None:
        self._values: dict[Hashable, bytes] = {}

    def put(self, key: Hashable, value: bytes) -> None:
        self._values[key] = value

    def get(self, key: Hashable) -> bytes | None:
        return self._values.get(key)

    def clear(self) -> None:
        self._values.clear()


def broadcast_message(key: Hashable, value: Any) -> None:
    """Publish a small value under a key, for the trial and all of its workers.

    Once this returns, `check_message(key)` gives the value until the trial ends or pauses.
    """
    data = ray.cloudpickle.dumps(value)
    _call_store(lambda store: store.put.remote(key, data), create=True)


def check_message(key: Hashable) -> Any:
    """Return the latest value that was broadcast under this key, or None. It does not wait for one."""
    data = _call_store(lambda store: store.get.remote(key))
    return None if data is None else ray.cloudpickle.loads(data)


def _call_store(request: Callable[[Any], Any], create: bool = False) -> Any:
    """The result of `request(store)`, or None if there is no store."""
    if create:
        ensure_ray()
    if not ray.is_initialized():
        return None
    for _ in range(2):  # the cached handle may be that of a store that has died
        group, context = ray.util.get_current_placement_group(), ray.get_runtime_context()
        name = f"messages-{group.id.hex() if group else context.get_job_id() + str(context.gcs_address)}"
        if name not in _stores and create:
            # In a trial it outlives the worker that made it, and ends with the trial's placement group.
            lifetime = "detached" if group else None
            options = {"name": name, "namespace": _NAMESPACE, "get_if_exists": True, "lifetime": lifetime}
            _stores[name] = _MessageStore.options(**options).remote()  # type: ignore[attr-defined]
        elif name not in _stores:
            with suppress(ValueError):
                _stores[name] = ray.get_actor(name, _NAMESPACE)
        try:
            return ray.get(request(_stores[name])) if name in _stores else None
        except DEATH_ERRORS:
            del _stores[name]
    return None


def _clear() -> None:
    if not session.is_apart_from_ray:
        _call_store(lambda store: store.clear.remote())


session.after_each_trial.append(_clear)
