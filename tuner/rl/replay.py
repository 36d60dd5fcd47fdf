"""Prioritized experience replay, in its proportional variant.

Schaul, Quan, Antonoglou and Silver (2016), "Prioritized Experience Replay". The defaults of `alpha` and `beta` equal
the paper's, where `beta` starts at 0.4 and is annealed to 1.
"""

from __future__ import annotations

import copy
import os
import pickle
from collections.abc import Mapping
from typing import Any

import lz4.block
import numpy as np

from tuner.common.validators import checked, flag, real, whole
from tuner.errors import InputError
from tuner.rl.trees import Array, MinTree, SumTree

_OBSERVATIONS = ("obs", "next_obs")
_MIN_PRIORITY = 1e-6  # so that every transition can be drawn again


class PrioritizedReplayBuffer:
    """Keeps the last `capacity` transitions, and draws each in proportion to its priority to the power `alpha`.

    A transition has the same named fields each time, such as obs, action, reward, next_obs and done.
    `clip_rewards` limits `reward` to -1 and 1, and `compress_observations` stores `obs` and `next_obs` with LZ4.
    """

    def __init__(
        self,
        capacity: int,
        alpha: float = 0.6,
        clip_rewards: bool = False,
        compress_observations: bool = False,
        seed: int | None = None,
    ) -> None:
        self.capacity: int = checked("capacity", whole(1), capacity)
        self.alpha: float = checked("alpha", real(0, 10), alpha)
        self.clip_rewards = checked("clip_rewards", flag, clip_rewards)
        self._compressed = _OBSERVATIONS if checked("compress_observations", flag, compress_observations) else ()
        self.num_added = 0
        self._rng = np.random.default_rng(seed)
        self._sums, self._minima = SumTree(self.capacity), MinTree(self.capacity)
        self._max_priority = 1.0
        self._columns: dict[str, Array] = {}
        self._layouts: dict[str, tuple[Any, tuple[int, ...]]] = {}  # dtype and shape

    def __len__(self) -> int:
        return min(self.num_added, self.capacity)

    def add(
        self,
        obs: Any,
        action: Any,
        reward: float,
        next_obs: Any,
        done: bool,
        priority: float | None = None,
        **more: Any,
    ) -> None:
        """Without a priority it gets the highest so far, so that it is soon drawn."""
        fields = {"obs": obs, "action": action, "reward": reward, "next_obs": next_obs, "done": done, **more}
        batch = {name: _one_row(value) for name, value in fields.items()}
        self.add_batch(batch, None if priority is None else [priority])

    def add_batch(self, batch: Mapping[str, Any], priorities: Any = None) -> None:
        """Each field has a row for each transition."""
        columns = self._checked(batch)
        count = len(next(iter(columns.values())))
        if not count:
            return
        weights = (
            np.full(count, self._max_priority**self.alpha) if priorities is None else self._weights(priorities, count)
        )
        kept = slice(-self.capacity, None)
        slots = np.arange(self.num_added, self.num_added + count)[kept] % self.capacity
        for name, rows in columns.items():
            if name in self._compressed:
                dtype = self._layouts[name][0]
                packed = map(pickle.dumps, rows) if dtype.hasobject else (row.astype(dtype).tobytes() for row in rows)
                rows = np.array(list(map(lz4.block.compress, packed)), dtype=object)
            self._columns[name][slots] = rows[kept]
        self._set(slots, weights[kept])
        self.num_added += count

    def sample(self, batch_size: int, beta: float = 0.4) -> dict[str, Array]:
        """The fields, with `indices` for `update_priorities` and importance `weights`, which are at most 1."""
        if not self.num_added or batch_size < 1 or not beta >= 0:
            raise InputError(
                f"Cannot draw {batch_size} of {len(self)} transitions with beta {beta}. Add some first, and give "
                "a batch_size of at least 1 and a beta of at least 0."
            )
        # Sorted fractions make the search of the tree faster.
        slots = np.minimum(self._sums.find(np.sort(self._rng.random(batch_size))), len(self) - 1)
        slots = self._rng.permutation(slots)
        batch = {name: column.take(slots, axis=0) for name, column in self._columns.items()}
        for name in batch.keys() & self._compressed:
            dtype, shape = self._layouts[name]
            packed = map(lz4.block.decompress, batch[name])
            if dtype.hasobject:
                batch[name] = np.empty((batch_size, *shape), object)
                for index, data in enumerate(packed):
                    batch[name][index] = pickle.loads(data)
            else:
                batch[name] = np.frombuffer(bytearray().join(packed), dtype).reshape(batch_size, *shape)
        batch["weights"] = ((self._minima.min / self._sums.leaves[slots]) ** beta).astype(np.float32)
        # An index counts all insertions, so it tells whether its slot has been overwritten since.
        wraps, newest = divmod(self.num_added - 1, self.capacity)
        batch["indices"] = slots + np.where(slots > newest, wraps - 1, wraps) * self.capacity
        return batch

    def update_priorities(self, indices: Any, priorities: Any) -> None:
        """Priorities for transitions that have since been overwritten are ignored."""
        indices = np.asarray(indices)
        if not indices.size:
            return
        if indices.ndim != 1 or indices.dtype.kind not in "iu" or indices.min() < 0 or indices.max() >= self.num_added:
            raise InputError("must be `indices` that sample() gave.", ("indices",))
        is_current = indices >= self.num_added - self.capacity
        weights = self._weights(priorities, len(indices), is_current)
        if len(weights):
            self._set(indices[is_current] % self.capacity, weights)

    def save(self, path: str | os.PathLike[str]) -> None:
        with open(temporary := f"{os.fspath(path)}.new", "wb") as file:
            pickle.dump(self._state(), file, 5)
        os.replace(temporary, path)

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Replace the contents and settings with the saved ones. This unpickles: restore only what you trust."""
        with open(path, "rb") as file:
            self._set_state(pickle.load(file))

    def _settings(self) -> tuple[int, float, bool, bool]:
        return self.capacity, self.alpha, self.clip_rewards, bool(self._compressed)

    def _state(self) -> dict[str, Any]:
        return {
            "settings": self._settings(),
            "columns": {name: column[: len(self)] for name, column in self._columns.items()},
            "weights": self._sums.leaves[: len(self)],
            "rest": (self.num_added, self._max_priority, self._layouts, self._rng.bit_generator.state),
        }

    def _set_state(self, state: dict[str, Any]) -> None:
        capacity, alpha, clip_rewards, compress_observations = state["settings"]
        PrioritizedReplayBuffer.__init__(self, capacity, alpha, clip_rewards, compress_observations)
        self.num_added, self._max_priority, self._layouts, self._rng.bit_generator.state = state["rest"]
        for name, rows in state["columns"].items():
            self._columns[name] = np.empty((self.capacity, *rows.shape[1:]), rows.dtype)
            self._columns[name][: len(rows)] = rows
        if len(self):
            self._set(np.arange(len(self)), state["weights"])

    def _set(self, slots: Array, weights: Array) -> None:
        self._sums.set(slots, weights)
        self._minima.set(slots, weights)

    def _weights(self, priorities: Any, count: int, kept: Any = slice(None)) -> Array:
        values = np.asarray(priorities, dtype=float)
        if values.shape != (count,) or not (values.min() >= 0 and values.max() < 1e30):
            raise InputError(f"must be {count} finite numbers of at least 0. Give absolute errors.", ("priorities",))
        values = np.maximum(values[kept], _MIN_PRIORITY)
        self._max_priority = values.max(initial=self._max_priority)
        return values**self.alpha

    def _checked(self, batch: Mapping[str, Any]) -> dict[str, Array]:
        """The batch as arrays. A bad one is refused here, before any of it is stored."""
        columns = {name: np.asarray(rows) for name, rows in batch.items()}
        if "reward" in columns:
            rewards = columns["reward"].astype(np.float32, copy=False)
            columns["reward"] = rewards.clip(-1, 1) if self.clip_rewards else rewards
        lengths = {rows.shape[:1] for rows in columns.values()}
        if len(lengths) != 1 or () in lengths or "weights" in columns or "indices" in columns:
            raise InputError("A batch's fields need equally many rows, and cannot be named weights or indices.")
        if lengths == {(0,)}:
            return columns
        if not self._layouts:
            self._allocate(columns)
        if columns.keys() != self._layouts.keys():
            raise InputError(f"The fields are {list(columns)}, but at first they were {list(self._layouts)}.")
        for name, (dtype, shape) in self._layouts.items():
            rows = columns[name]
            if rows.shape[1:] != shape or not (rows.dtype == dtype or np.can_cast(rows.dtype, dtype, "same_kind")):
                now = f"{rows.dtype} of shape {rows.shape[1:]}"
                raise InputError(f"The field {name!r} is {now}, but at first it was {dtype} of shape {shape}.")
        return columns

    def _allocate(self, columns: dict[str, Array]) -> None:
        for name, rows in columns.items():
            self._layouts[name] = dtype, shape = rows.dtype, rows.shape[1:]
            is_packed = name in self._compressed
            self._columns[name] = (
                np.empty(self.capacity, object) if is_packed else np.empty((self.capacity, *shape), dtype)
            )


def _one_row(value: Any) -> Array:
    """An observation of a `Dict` or a ragged `Tuple` is kept whole, as a copy, since an environment may reuse it."""
    is_ragged = isinstance(value, tuple) and (
        any(isinstance(item, Mapping | tuple) for item in value) or len(set(map(np.shape, value))) > 1
    )
    if not (isinstance(value, Mapping) or is_ragged):
        return np.asarray(value)[None]
    row = np.empty(1, object)
    row[0] = copy.deepcopy(value)
    return row


class ReplayShard(PrioritizedReplayBuffer):
    """A buffer as a worker of a `WorkerSet`."""

    def __init__(self, index_worker: int, seed: int, **settings: Any) -> None:
        super().__init__(seed=seed + index_worker, **settings)

    def clear(self) -> None:
        seed = int(self._rng.integers(2**30))
        super().__init__(*self._settings(), seed)

    def add_and_get_state(self, batches: list[Any]) -> dict[str, Any]:
        for batch, priorities in batches:
            self.add_batch(batch, priorities)
        return self._state()

    def take_over(self, state: dict[str, Any] | None) -> int:
        """Restore a saved shard if its settings are this one's. Gives the number of transitions."""
        if state and state["settings"] == self._settings():
            self._set_state(state)
        return len(self)

    def update_and_sample(
        self, batches: list[Any], updates: list[Any], count: int, beta: float
    ) -> dict[str, Array] | None:
        """Add batches, update priorities and draw `count` transitions, in one remote call. None if it is empty."""
        for batch, priorities in batches:
            self.add_batch(batch, priorities)
        for indices, priorities in updates:
            self.update_priorities(indices, priorities)
        return self.sample(count, beta) if len(self) else None
