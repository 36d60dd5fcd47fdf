"""One nevergrad optimizer, with workarounds for its hangs, warnings and use of global random state."""

from __future__ import annotations

import importlib
import math
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from tuner.common.background import call_in_background
from tuner.common.global_rng import global_generators_borrowed
from tuner.common.quiet import warnings_ignored
from tuner.common.seeds import derived_seed
from tuner.errors import InputError, brief, closest
from tuner.model.events import TrialCreated
from tuner.search.surrogates.cube import Cube, MixedColumns
from tuner.space.space import point_key

T = TypeVar("T")

_ASKS_FOR_A_NEW_POINT = 30
_LARGEST_LOSS = 1e18
_FIRST_FAILURE_LOSS = 1e9  # told for a failure while there is no finite score to go by
_TIMEOUT_S = 300
_THREAD_NAME = "tuner-nevergrad"


def find_optimizer(optimizer: Any) -> Any:
    import nevergrad

    # Its metamodel calls float() on arrays of one element, which numpy refuses since 2.4.
    metamodel = importlib.import_module("nevergrad.optimization.metamodel")
    vars(metamodel)["float"] = lambda value: float(np.asarray(value).item())
    registry = nevergrad.optimizers.registry
    if isinstance(optimizer, str):
        names = {name.lower(): name for name in registry}
        if optimizer in registry or optimizer.lower() in names:
            return registry[optimizer if optimizer in registry else names[optimizer.lower()]]
        guess = names.get(closest(optimizer, names) or "", "NGOpt")
        raise InputError(f"nevergrad has no optimizer {optimizer!r}. Did you mean {guess!r}?", ("optimizer",))
    base = nevergrad.optimization.base
    if isinstance(optimizer, base.ConfiguredOptimizer) or (
        isinstance(optimizer, type) and issubclass(optimizer, base.Optimizer)
    ):
        return optimizer
    raise InputError(
        f"must be the name or class of a nevergrad optimizer, got {brief(optimizer)}. "
        "tuner builds it on the space in config, so do not make an instance.",
        ("optimizer",),
    )


def call_isolated(call: Callable[[], T]) -> T:
    """Call it with a timeout on a daemon thread, so that nevergrad's threads are daemons and cannot block exit."""
    with warnings_ignored(_is_nevergrads_thread), global_generators_borrowed(_is_nevergrads_thread):
        return call_in_background(call, _THREAD_NAME).result(_TIMEOUT_S)


def is_cobyla_in_use() -> bool:
    """Before scipy 1.16, a process can run only one COBYLA at a time, and an optimizer keeps its own running."""
    lock = getattr(sys.modules.get("scipy.optimize._cobyla_py"), "_module_lock", None)
    if lock is None:
        return False
    if is_free := lock.acquire(blocking=False):
        lock.release()
    return not is_free


def _is_nevergrads_thread() -> bool:
    """The one that calls it, or the one that a sequential optimizer starts for itself."""
    thread = threading.current_thread()
    return thread.name == _THREAD_NAME or type(thread).__module__.startswith("nevergrad.")


class Session:
    """An optimizer, with the record of which of its asks became which trial and which scores it has been told."""

    def __init__(self, optimizer: Any, arguments: dict[str, Any], cube: Cube, seed: int, may_repeat: bool) -> None:
        from nevergrad import p

        self._cube, self._seed, self._may_repeat = cube, seed, may_repeat
        self.workers: int = arguments["num_workers"]
        self.trials = self._told = self._calls = 0
        self._columns = MixedColumns(cube, min_categories=2)
        self._reseed_globals()
        parameters = [p.Choice(range(n)) if n else p.Scalar(lower=0.0, upper=1.0) for n in self._columns.categories]
        parametrization = p.Tuple(*parameters)
        parametrization.random_state = np.random.RandomState(seed)
        self._optimizer = optimizer(parametrization=parametrization, **arguments)
        self._unassigned: tuple[Any, list[float] | None] | None = None  # asked for, and not yet a trial
        self._running: dict[int, tuple[Any, TrialCreated]] = {}
        self._score_at: dict[tuple[float, ...], float] = {}
        self._lowest, self._highest = math.inf, -math.inf

    def ask(self) -> list[float] | None:
        """A new point that the constraint allows, if it can find one; the same until a trial is assigned."""
        for _ in range(_ASKS_FOR_A_NEW_POINT):
            if self._unassigned:
                break
            self._reseed_globals()
            candidate = self._optimizer.ask()
            point = self._cube.point(self._columns.decode(candidate.value))
            known = None if self._may_repeat else self._score_at.get(point_key(point))
            if known is None and self._cube.space.allows(point):
                self._unassigned = candidate, point
            else:
                self._tell(candidate, math.inf if known is None else known)
        self._unassigned = self._unassigned or (None, None)
        return self._unassigned[1]

    def assign(self, created: TrialCreated, is_stale: bool) -> None:
        """Tie a trial to the ask that it came from. Where they differ, the journal's config wins.

        That normally means that the ask was refused. A stale trial says nothing against it, so it stays open.
        """
        candidate = None
        if created.given is None:
            point = self.ask()
            assert self._unassigned
            if point_key(point or ()) == point_key(created.point):
                candidate, self._unassigned = self._unassigned[0], None
            elif point is None or not is_stale:
                refused, self._unassigned = self._unassigned[0], None
                if refused is not None:
                    self._tell(refused, math.inf)
        self._running[created.trial] = candidate, created
        self._score_at[point_key(created.point)] = math.inf
        self.trials += 1

    def tell_up_to(self, outcomes: Sequence[tuple[int, float]]) -> None:
        from nevergrad.common.errors import TellNotAskedNotSupportedError

        for trial, score in outcomes[self._told :]:
            self._told += 1
            candidate, created = self._running.pop(trial)
            self._score_at[point_key(created.point)] = score
            if math.isfinite(score):
                self._lowest, self._highest = min(self._lowest, score), max(self._highest, score)
            with suppress(TellNotAskedNotSupportedError):
                self._tell(self._candidate_at(created) if candidate is None else candidate, score)

    def _candidate_at(self, created: TrialCreated) -> Any:
        [row] = self._columns.encode(self._cube.coordinates([created.point]))
        return self._optimizer.parametrization.spawn_child(new_value=tuple(row))

    def _tell(self, candidate: Any, score: float) -> None:
        if not math.isfinite(score):  # a little worse than the worst, as a huge loss distorts fitted models
            has_range = self._lowest <= self._highest
            score = self._highest + (self._highest - self._lowest or 1) if has_range else _FIRST_FAILURE_LOSS
        self._reseed_globals()
        self._optimizer.tell(candidate, min(max(score, -_LARGEST_LOSS), _LARGEST_LOSS))

    def _reseed_globals(self) -> None:
        """Some optimizers draw from numpy's global generator."""
        self._calls += 1
        np.random.seed(derived_seed(self._seed, self._calls))
