"""Which config comes next: a repeat, an added or given point, or the searcher's choice in the next grid cell."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from msgspec.structs import replace

from tuner.common.background import call_in_background
from tuner.errors import InputError
from tuner.model.events import SourceAdded, StopReason, TrialAsked, TrialCreated, TrialEnded, TrialEvent, TrialReported
from tuner.model.repeats import config_scores, final_scores, repeats_of
from tuner.model.state import ExperimentState
from tuner.model.trial import FINISHED, Status, TrialState
from tuner.search import ConcurrencyLimiter
from tuner.settings.experiment import Experiment
from tuner.study.budgets import CellBudgets
from tuner.study.cell_search import RANDOM_TRIES, NoProposal
from tuner.study.cells import CellSearches
from tuner.study.costs import CostAccount
from tuner.study.given_configs import MAX_CELLS_SCANNED, GivenConfigs
from tuner.study.placing import place
from tuner.study.warm_start import source_of_own, usable_count

_CELLS_CHECKED_EARLY = 20
_CELLS_KEPT = 1_000  # with their searchers, once their budget is spent, in case that is raised


class Proposer:
    """Asks the searchers, and passes events on to them. While one works in the background, events are queued."""

    def __init__(self, experiment: Experiment, state: ExperimentState, version: int = 0) -> None:
        self._experiment, self._state, self._version = experiment, state, version
        self._grid_size, self._repeats = experiment.grid.size, experiment.settings.repeats
        self._costs = CostAccount(experiment, state)
        self._cells = CellSearches(experiment, self._costs.spending)
        self._budget = CellBudgets(experiment)
        self._counts = self._budget.counts
        self.given = GivenConfigs(experiment, state, self._cells, self._counts)
        self._exhausted: dict[int, NoProposal] = {}
        self._round = self._cursor = 0  # cells take turns: the cell at the cursor is next, in this round
        # The trials of earlier versions of the search, placed in today's space; None for one that lies outside it.
        self.earlier: dict[int, TrialCreated | None] = {}
        self.related = 0  # how many of those outside it are used as a source for a warm start
        self._queued: list[Callable[[], None]] = []
        self._suggesting: Future[TrialCreated | NoProposal] | None = None
        self._is_waiting = self._is_closed = False
        self.ending: str | None = None  # why the search ended early

    @property
    def max_trials(self) -> int | None:
        limit, waiting = self._budget.max_trials, self.given.num_added
        return None if limit is None else max(limit, len(self._state.trials) + waiting * self._repeats)

    @property
    def has_more(self) -> bool:
        limit, count = self._budget.max_trials, len(self._state.trials)
        has_room = limit is None or count < limit or count % self._repeats > 0
        return not self._is_closed and (has_room or self.given.num_added > 0)

    @property
    def is_full(self) -> bool:
        """Whether the searcher's limit on concurrent trials is reached."""
        limit = self._experiment.searcher.max_concurrent
        return limit is not None and self._state.count(Status.PENDING, Status.RUNNING) >= limit

    @property
    def can_create(self) -> bool:
        """Whether new trials will come even if no paused trial resumes. They may have to wait for `max_concurrent`."""
        searcher = self._experiment.searcher
        is_in_batch = isinstance(searcher, ConcurrencyLimiter) and searcher.batch and self._state.count(Status.RUNNING)
        return self.has_more and (not self._is_waiting or bool(is_in_batch))

    @property
    def can_propose(self) -> bool:
        return self.has_more and (not self._is_waiting or self.given.num_added > 0) and not self.is_full

    @property
    def num_proposable(self) -> float:
        """How many new trials could start now, at most."""
        if not self.can_propose:
            return 0
        total, at_once = self.max_trials, self._experiment.searcher.max_concurrent
        left = math.inf if total is None else max(total - len(self._state.trials), 1)
        return left if at_once is None else min(left, at_once - self._state.count(Status.PENDING, Status.RUNNING))

    def close(self, why: str | None = None) -> None:
        self._is_closed, self.ending = True, why

    def add_source(self, source: SourceAdded) -> None:
        self._cells.sources.append(source)

    def add(self, config: dict[str, Any]) -> None:
        """Try this config next, also if the budget or the space is used up."""
        self.given.add(config)
        self._is_closed, self.ending = False, None

    def on_new_budget(self) -> None:
        if self._suggesting:  # it reads the budget
            wait([self._suggesting])
            self._drop_suggestion()
        self._budget.recount()
        for cell in self._cells.values():
            cell.set_budget(self._experiment.samples)
        self._is_closed, self._is_waiting, self.ending = False, False, None

    def on_search_changed(self) -> None:
        """Give the searcher the earlier trials that lie outside today's space, as a source for a warm start."""
        if self._state.search_version != self._version or any(not source.name for source in self._cells.sources):
            return
        trials = [self._state.trials[number] for number, seen in self.earlier.items() if seen is None]
        groups = (repeats_of(trial, self._state.trials, self._repeats) for trial in trials)
        source = source_of_own(self._experiment, list(itertools.chain(*groups)))
        if related := usable_count(self._experiment, source.configs):
            self.related = related
            self.add_source(source)

    def observe(self, event: TrialEvent) -> None:
        self._is_waiting = False
        trial = self._state.trials[event.trial]
        created = trial.created
        if event is created and not created.repeat:
            self._count(created)
        elif type(event) is TrialReported:
            self._costs.note(event)
        if self._repeats > 1:
            merged = self._as_one_trial(event, trial)
            if merged is None:
                return
            event, created = merged, self._state.trials[merged.trial].created
        elif type(event) is TrialReported and event.scores and event is not trial.scored:
            event = replace(event, scores=trial.scores)  # under scope="all", a searcher gets the best so far
        if created.trial in self.earlier:
            if (seen := self.earlier[created.trial]) is None:
                return
            event, created = seen if event is created else event, seen
        self._when_idle(functools.partial(self._deliver, event, created, trial.status is Status.PAUSED))

    def on_ask(self, event: TrialAsked) -> None:
        trial = self._state.trials[event.trial]
        first = self._state.trials[event.trial - trial.created.repeat].created
        if created := self.earlier.get(first.trial, first):
            cell, iteration = self._cells.discovering(created.cell), trial.iteration
            self._when_idle(lambda: cell.on_ask(replace(event, trial=first.trial), iteration))

    def on_code_changed(self) -> None:
        for index in self._cells if self._experiment.is_define_by_run else ():
            self._cells.discovering(index).on_code_changed()

    def check_first_config(self) -> dict[str, Any] | None:
        """Find a faulty `sample_from`, constraint or given point before anything has started. Gives a sample."""
        self.given.check_points_allowed()
        if not self._state.trials and not self._experiment.points:
            cells = range(min(self._grid_size, _CELLS_CHECKED_EARLY))
            for cell in cells:
                if isinstance(outcome := self._cells[cell].fill_in({}, 0), TrialCreated):
                    return outcome.config
            if len(cells) == self._grid_size:
                raise _nothing_allowed()
        return None

    def propose(self, wake: Callable[[], None] | None = None, time_left_s: float | None = None) -> TrialCreated | None:
        """With `wake`, a slow searcher works in the background: this gives None until it calls `wake`."""
        outcome: TrialCreated | NoProposal | None
        if self.given.num_added and self._suggesting and self._suggesting.done():
            self._drop_suggestion()
        if self._suggesting is None:
            outcome = self._next_repeat() or self.given.next_trial()
            if outcome is None and not self.has_more:
                return None
            self._costs.update(time_left_s, self._budget.max_trials)
            if outcome is None and wake and not self._cells[0].is_instant:
                self._suggesting = call_in_background(self._from_searcher, "tuner-searcher")
                self._suggesting.add_done_callback(lambda _: wake())
                return None
            outcome = outcome or self._from_searcher()
        elif self._suggesting.done():
            call, self._suggesting = self._suggesting, None
            outcome = call.result()
        else:
            return None
        self._is_waiting = outcome is NoProposal.NOT_NOW and not self._queued
        self._deliver_queued()
        if isinstance(outcome, TrialCreated):
            return outcome
        if outcome is not NoProposal.NOT_NOW:
            self.close(self._why_exhausted())
        return None

    def _count(self, created: TrialCreated) -> None:
        cell: int | None = created.cell
        given, is_earlier = created.given, self._state.search_version != self._version
        if is_earlier:
            cell, self.earlier[created.trial] = place(self._experiment, created)
            if given is not None and given >= len(self._experiment.settings.points_to_evaluate or ()):
                given = None  # it was the earlier searcher's own
        self._budget.spend(cell, is_drawn=not is_earlier and given is None and created.added is None)
        self.given.mark_used(given, created.added)

    def _drop_suggestion(self) -> None:
        self._suggesting = None
        self._deliver_queued()

    def _when_idle(self, deliver: Callable[[], None]) -> None:
        if self._suggesting:
            self._queued.append(deliver)
        else:
            deliver()

    def _deliver_queued(self) -> None:
        for deliver in self._queued:
            deliver()
        self._queued.clear()

    def _deliver(self, event: TrialEvent, created: TrialCreated, is_paused: bool) -> None:
        index = created.cell
        if index >= _CELLS_KEPT and self._counts[index] >= self._budget.rounds and not self.given.has_points:
            self._cells.pop(index, None)  # a large grid keeps only the cells still in use
            return
        cell = self._cells[index]
        cell.observe(event, created)
        if is_paused:
            cell.on_pause(event.trial)

    def _as_one_trial(self, event: TrialEvent, trial: TrialState) -> TrialEvent | None:
        """A searcher sees a config's repeats as one trial, which ends with their mean."""
        if type(event) is TrialCreated:
            return None if event.repeat else event
        repeats = repeats_of(trial, self._state.trials, self._repeats)
        if type(event) is not TrialEnded or len(repeats) < self._repeats:
            return None
        if not all(each.status in FINISHED for each in repeats):
            return None
        survivors = [each for each in repeats if each.status is Status.TERMINATED]
        shortest = min(survivors or repeats, key=lambda each: each.iteration)
        return TrialEnded(
            repeats[0].number,
            shortest.stop_reason or StopReason.COMPLETED,
            shortest.stop_detail or "",
            shortest.error,
            config_scores(map(final_scores, repeats)),
            shortest.iteration,
            time=event.time,
        )

    def _next_repeat(self) -> TrialCreated | None:
        last = self._state.trials[-1].created if self._state.trials else None
        if last is None or last.repeat + 1 >= self._repeats:
            return None
        config = dict(last.config)  # each adds to its own what it asks for
        return TrialCreated(last.trial + 1, config, last.point, last.cell, last.repeat + 1, offer=last.offer, time=0)

    def _from_searcher(self) -> TrialCreated | NoProposal:
        refused = 0
        while self._round < self._budget.rounds and len(self._exhausted) < self._grid_size:
            index = self._cursor
            if self._counts[index] <= self._round and index not in self._exhausted:
                outcome = self._cells[index].propose(len(self._state.trials))
                if isinstance(outcome, TrialCreated) or outcome is NoProposal.NOT_NOW:
                    return outcome
                self._exhausted[index] = outcome
                # A cell with dimensions has cost many random draws, so it counts for more against the limit.
                refused += 1 if not len(self._experiment.space_of(index)) else 1_000
                if index and not self._counts[index]:  # one that has trials must go on hearing of them
                    del self._cells[index]
                if refused > MAX_CELLS_SCANNED and not self._state.trials:
                    break
            self._round, self._cursor = divmod(self._round * self._grid_size + index + 1, self._grid_size)
        if not self._state.trials and NoProposal.CONSTRAINED in self._exhausted.values():
            raise _nothing_allowed()
        return NoProposal.USED_UP

    def _why_exhausted(self) -> str | None:
        reasons = {
            reason for index, reason in self._exhausted.items() if self._counts[index] or reason is NoProposal.FINISHED
        }
        ended = f"The search ended early, after {self._counts.total()} configs"
        if NoProposal.USED_UP in reasons:
            return f"{ended}: the space is used up, and every config in it has been tried."
        if NoProposal.CONSTRAINED in reasons:
            return f"{ended}: the constraint refused {RANDOM_TRIES:,} configs in a row."
        return f"{ended}: the searcher has no more to suggest." if reasons else None


def _nothing_allowed() -> InputError:
    return InputError(
        f"it refused every config that was tried, up to {RANDOM_TRIES:,} for each grid cell. "
        "Relax it, or narrow the space to what it accepts.",
        ("constraint",),
    )
