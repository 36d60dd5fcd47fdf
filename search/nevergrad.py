"""nevergrad's optimizers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakSet

from numpy.random import Generator

from tuner.errors import InputError, warn
from tuner.model.events import TrialCreated, TrialEnded, TrialEvent, TrialReported
from tuner.model.history import History
from tuner.model.objective import WORST
from tuner.search.base import Answer, Searcher, Suggestion
from tuner.search.nevergrad_session import Session, call_isolated, find_optimizer, is_cobyla_in_use
from tuner.search.surrogates.cube import Cube
from tuner.space.space import Space

_SEARCHERS: WeakSet[NevergradSearch] = WeakSet()


class _Result(NamedTuple):
    iteration: int
    score: float


class NevergradSearch(Searcher):
    """Searches with one of nevergrad's optimizers.

    `optimizer` is a name or a class, and is made with `optimizer_kwargs`. The default is NGOpt, or OnePlusOne when the
    number of trials is not known. A sequential optimizer gets one trial at a time.

    The optimizer is never stored. It is rebuilt by repeating the same asks and tells, on a resume and when more trials
    run at once than it was built for.
    """

    needs_metric = True
    multi_objective = False
    allow_repeats = False

    def __init__(
        self,
        optimizer: Any = None,
        optimizer_kwargs: Mapping[str, Any] | None = None,
        metric: str | None = None,
        mode: str | None = None,
        points_to_evaluate: Sequence[Mapping[str, Any]] | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(metric, mode, points_to_evaluate, seed)
        self._optimizer = None if optimizer is None else find_optimizer(optimizer)
        self._arguments = dict(optimizer_kwargs or {})
        self._has_own_optimizer, self._has_own_budget = optimizer is not None, "budget" in self._arguments
        if getattr(self._optimizer, "no_parallelization", False):
            self.max_concurrent = 1

    def setup(self, space: Space, seed: int) -> None:
        self._cube, self._seed = Cube(space), seed
        self._set_budget(self.budget)
        self._workers: int = self._arguments.pop("num_workers", 1)
        self._trials: list[tuple[TrialCreated, int]] = []  # each with how many outcomes were told before its ask
        self._outcomes: dict[int, float] = {}  # in the order that they are told
        self._results = History[_Result]()  # of each trial, up to its first pause
        self._first_pause = History[_Result]()
        self._last_stale = -1  # trials up to this one may have been chosen by an outcome that has since changed
        self._session: Session | None = None
        self._has_warned = False
        _SEARCHERS.add(self)
        self._free_cobyla()
        try:
            call_isolated(lambda: self._new_session(self._workers).ask())
        except Exception as error:
            fix = "Check optimizer_kwargs, or pick another, such as CMA or TwoPointsDE."
            if not self._arguments["budget"]:
                fix = "It may need a budget: give num_samples, or optimizer_kwargs={'budget': 100}."
            raise InputError(f"nevergrad cannot run {self._name} on this space ({error!r}). {fix}") from error

    def observe(self, event: TrialEvent) -> None:
        self._results.observe(event)
        self._first_pause.observe(event)
        has_paused = bool(self._first_pause.get(event.trial))
        if type(event) is TrialCreated:
            told, self._workers = event.note or (len(self._outcomes), self._workers)
            self._trials.append((event, told))
        elif type(event) is TrialReported and not has_paused:
            results = self._results[event.trial]
            if event.score is not None:
                results.append(_Result(event.iteration, event.score))
            if event.pauses:  # it may never go on, so the optimizer does not wait for its end
                score = results[-1].score if results else WORST
                self._first_pause[event.trial].append(_Result(event.iteration, score))
                self._set_outcome(event.trial, score)
        elif type(event) is TrialEnded:
            if not event.failed:
                self._results.pop(event.trial, None)
            if not has_paused or self.objective.scope == "all":
                self._set_outcome(event.trial, WORST if event.score is None else event.score)

    def suggest(self, pending: Sequence[TrialCreated], rng: Generator) -> Answer:
        # Some optimizers hang when they are asked for more points than they have workers.
        needed = len(self._trials) - len(self._outcomes) + 1
        workers = self._workers if needed <= self._workers else 2 ** math.ceil(math.log2(needed))
        self._free_cobyla()
        try:
            point = call_isolated(lambda: self._ask(workers))
        except Exception as error:
            self._session = None
            if workers > self._workers and pending:
                return None  # it cannot run that many at once
            if not self._has_warned:
                self._has_warned = True
                warn(f"nevergrad's {self._name} failed ({error!r}). Where it fails, a random config is used.")
            return self.space.sample(rng)
        return Suggestion(point or self.space.sample(rng), [len(self._outcomes), workers])

    def _free_cobyla(self) -> None:
        """Drop the other searchers' optimizers, for which this one might wait for ever. They are rebuilt on use."""
        if is_cobyla_in_use():
            for other in [each for each in _SEARCHERS if each is not self]:
                other._session = None

    def _set_budget(self, budget: int | None) -> None:
        super()._set_budget(budget)
        if not self._has_own_budget:
            self._arguments["budget"] = budget
        if not self._has_own_optimizer:
            self._optimizer = find_optimizer("NGOpt" if self._arguments["budget"] else "OnePlusOne")
        self._session = None

    def _set_outcome(self, trial: int, score: float) -> None:
        """An optimizer cannot take a tell back, so a changed outcome needs a new one."""
        if self._outcomes.get(trial, score) != score:
            self._session, self._last_stale = None, self._trials[-1][0].trial
        self._outcomes[trial] = score

    @property
    def _name(self) -> str:
        return str(getattr(self._optimizer, "name", None) or getattr(self._optimizer, "__name__", self._optimizer))

    def _new_session(self, workers: int) -> Session:
        arguments = {**self._arguments, "num_workers": workers}
        return Session(self._optimizer, arguments, self._cube, self._seed, self.allow_repeats)

    def _ask(self, workers: int) -> list[float] | None:
        session, outcomes = self._session, list(self._outcomes.items())
        if session is None or session.workers != workers:
            session = self._session = self._new_session(workers)
        for created, told in self._trials[session.trials :]:
            session.tell_up_to(outcomes[:told])
            session.assign(created, is_stale=created.trial <= self._last_stale)
        session.tell_up_to(outcomes)
        return session.ask()
