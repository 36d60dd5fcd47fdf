"""Small values that a trial and its workers share."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import ray

from tuner.distributed.placement import ensure_ray
from tuner.execution import session

_NAMESPACE = "tuner"
_boards: dict[str, Any] = {}


@ray.remote(num_cpus=0, enable_task_events=False)
class _Board:
    def __init__(self) -> None:
        self._values: dict[Hashable, bytes] = {}

    def put(self, key: Hashable, value: bytes) -> None:
        self._values[key] = value

    def get(self, key: Hashable) -> bytes | None:
        return self._values.get(key)

    def clear(self) -> None:
        self._values.clear()


def broadcast_message(key: Hashable, value: Any) -> None:
    """Once this returns, `check_message(key)` gives the value anywhere in this trial, until it ends or pauses."""
    data = ray.cloudpickle.dumps(value)
    _ask(lambda board: board.put.remote(key, data), create=True)


def check_message(key: Hashable) -> Any:
    """The latest value under that key, or None. It does not wait for one."""
    data = _ask(lambda board: board.get.remote(key))
    return None if data is None else ray.cloudpickle.loads(data)


def _ask(request: Any, create: bool = False) -> Any:
    if create:
        ensure_ray()
    for _ in range(2 * ray.is_initialized()):
        group, context = ray.util.get_current_placement_group(), ray.get_runtime_context()
        name = f"messages-{group.id.hex() if group else context.get_job_id() + str(context.gcs_address)}"
        if name not in _boards and create:
            # In a trial it outlives whichever worker made it, and goes with the trial's placement group.
            lifetime = "detached" if group else None
            options = {"name": name, "namespace": _NAMESPACE, "get_if_exists": True, "lifetime": lifetime}
            _boards[name] = _Board.options(**options).remote()  # type: ignore[attr-defined]
        elif name not in _boards:
            with suppress(ValueError):
                _boards[name] = ray.get_actor(name, _NAMESPACE)
        try:
            return ray.get(request(_boards[name])) if name in _boards else None
        except ray.exceptions.RayActorError:
            del _boards[name]
    return None


session.after_each_trial.append(lambda: _ask(lambda board: board.clear.remote()))
