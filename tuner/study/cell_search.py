"""The search within one grid cell. It holds any searcher to the constraint, and keeps it from repeating."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

from msgspec.structs import replace
from numpy.random import Generator

from tuner.common.seeds import derived_seed, keyed_rng
from tuner.common.values import to_json
from tuner.errors import InputError, TunerError, brief
from tuner.model.events import SourceAdded, TrialCreated, TrialEnded, TrialEvent, TrialRewound, TrialStarted
from tuner.search import Searcher, Suggestion
from tuner.search.surrogates.cost import Spending
from tuner.search.surrogates.transfer import Transfer
from tuner.settings.experiment import Experiment
from tuner.space.computed import resolve_computed
from tuner.space.space import Fixed, Point, Space, point_key, point_of

_SEARCHER_TRIES = 5
RANDOM_TRIES = 20_000
_TRIES_BEFORE_LISTING = 100
_STARTS = 3  # of the sources' best configs
_START_TRIES = 200  # a cost cap on draws for what one of them leaves open, until the constraint allows it


class NoProposal(Enum):
    NOT_NOW = 1
    USED_UP = 2
    FINISHED = 3  # the searcher has nothing more to suggest
    CONSTRAINED = 4


class _Start(NamedTuple):
    """One of the sources' best configs, in this space."""

    point: Point  # for the dimensions that it leaves open
    fixed: Fixed
    until: float  # it is worth a trial while the cell has fewer than this many


class CellSearch:
    """Owns one grid cell's searcher. A proposal is a `TrialCreated` that has yet to be given its time."""

    def __init__(
        self,
        experiment: Experiment,
        index: int,
        sources: Sequence[SourceAdded],
        spending: Spending,
        searcher: Searcher,
        space: Space,
    ) -> None:
        self._sources = sources  # more may join, but never while a suggestion is being made
        self._experiment, self.index = experiment, index
        self.space = space
        self.pending: dict[int, TrialCreated] = {}
        self._points: dict[int, Point] = {}  # of its trials
        self._transfer: Transfer | None = None
        self._sources_taken = 0
        self._searcher_learns = False  # from the sources
        self._starts: dict[tuple[float, ...], _Start] | None = None  # those not yet tried; None until worked out
        self._seen: set[tuple[float, ...]] = set()
        self._searcher = searcher
        searcher.space, searcher.objective, searcher._spending = space, experiment.objective, spending
        searcher.budget = experiment.samples
        if space.is_computed or experiment.scheduler.is_population or not len(space):
            searcher.allow_repeats = True
        if len(space):
            try:
                searcher.setup(space, derived_seed(experiment.seed, "searcher", index))
            except ValueError as error:
                raise InputError(str(error), ("search_alg",)) from error

    @property
    def count(self) -> int:
        return len(self._points)

    @property
    def is_instant(self) -> bool:
        self._take_sources()
        return self._searcher.is_instant or not len(self.space)

    def set_budget(self, samples: int | None) -> None:
        """A new `num_samples`; None for no limit. Not to be called while a suggestion is being made."""
        self._searcher._set_budget(samples)
        self._starts = None

    def observe(self, event: TrialEvent, created: TrialCreated) -> None:
        """The events of a trial whose creation it has not seen are ignored."""
        kind = type(event)
        if kind is TrialCreated:
            if not self._experiment.is_define_by_run:  # there a NaN may stand for a name that was not known yet
                created.point = point_of(self.space, created.config, created.point) or created.point
            if not self._searcher.allow_repeats:
                self._seen.add(point_key(created.point))
            self._points[event.trial] = created.point
            if self._starts:
                self._starts.pop(point_key(created.point), None)
        elif event.trial not in self._points:
            return
        if kind in (TrialCreated, TrialStarted, TrialRewound):
            self.pending[event.trial] = created
        elif kind is TrialEnded:
            self.pending.pop(event.trial, None)
        if len(self.space):
            self._searcher.observe(event)

    def on_pause(self, trial: int) -> None:
        self.pending.pop(trial, None)

    def propose(self, number: int) -> TrialCreated | NoProposal:
        space = self.space
        if space.size is not None and len(self._seen) >= space.size:
            return self.fill_in({}, number, may_repeat=True) if self._searcher.run_all_samples else NoProposal.USED_UP
        for start in self._untried_starts():
            if self._searcher._must_wait(list(self.pending.values())):
                return NoProposal.NOT_NOW
            if proposal := self._accept(number, start.point, start.fixed, self._rng(number, 0)):
                return proposal
        for step in range(_SEARCHER_TRIES if len(space) else 0):
            rng = self._rng(number, step)
            answer = self._searcher.suggest(list(self.pending.values()), rng)
            if answer is None:
                return NoProposal.NOT_NOW
            if isinstance(answer, str) and answer == Searcher.FINISHED:
                return NoProposal.FINISHED
            point, fixed, note = self._read(answer, rng)
            if proposal := self._accept(number, point, fixed, rng):
                return replace(proposal, note=note)
        return self.fill_in({}, number)

    def fill_in(self, fixed: Fixed, number: int, may_repeat: bool = False) -> TrialCreated | NoProposal:
        """A config with these values, and random ones for the rest."""
        rng = self._rng(number, _SEARCHER_TRIES)
        for point in self._random_points(rng, is_complete=len(fixed) == len(self.space)):
            if proposal := self._accept(number, point, fixed, rng, may_repeat):
                return proposal
        was_tried = point_key(self.space.realise(point, fixed)[1]) in self._seen
        is_used_up = was_tried or (self._seen and self.space.size is not None and not fixed)
        return NoProposal.USED_UP if is_used_up else NoProposal.CONSTRAINED

    def _take_sources(self) -> None:
        if len(self._sources) != self._sources_taken and len(self.space):
            self._transfer = Transfer(self.space, self._sources, derived_seed(self._experiment.seed, "sources"))
            self._sources_taken, self._starts = len(self._sources), None
            self._searcher_learns = self._searcher._learn_from(self._transfer)

    def _untried_starts(self) -> list[_Start]:
        """They follow from the sources, the budget and the trials so far, and so are the same after a resume."""
        self._take_sources()
        if not self._transfer:
            return []
        if self._starts is None:
            self._starts = self._choose_starts(self._transfer)
            for point in self._points.values():
                self._starts.pop(point_key(point), None)
        return [start for start in self._starts.values() if self.count < start.until]

    def _choose_starts(self, transfer: Transfer) -> dict[tuple[float, ...], _Start]:
        """A searcher that learns from the sources needs few. Any other gets nothing else of them."""
        wanted = min(len(transfer), _STARTS) if self._searcher_learns else max(len(transfer), _STARTS)
        if (budget := self._searcher.budget) is not None:
            wanted = min(wanted, max(budget // 2, 1))
        starts: dict[tuple[float, ...], _Start] = {}
        for place, (name, fixed) in enumerate(transfer.best_configs()):
            rng = keyed_rng(self._experiment.seed, place, 0, "start")
            draws = (self.space.sample(rng) for _ in range(1 if len(fixed) == len(self.space) else _START_TRIES))
            for draw in draws:
                config, snapped = self.space.realise(draw, fixed)
                if self.space.is_computed or self._experiment.allows(config):
                    # This experiment's own old configs are run again only where little else is known.
                    starts.setdefault(point_key(snapped), _Start(draw, fixed, math.inf if name else wanted))
                    break
            if len(starts) == wanted:
                break
        return starts

    def _random_points(self, rng: Generator, is_complete: bool) -> Iterator[Point]:
        space = self.space
        if is_complete and not space.is_computed:
            yield space.sample(rng)
            return
        can_list = space.size is not None and space.size <= RANDOM_TRIES and not space.is_computed
        for _ in range(_TRIES_BEFORE_LISTING if can_list else RANDOM_TRIES):
            yield space.sample(rng)
        if can_list:
            points = list(space.all_points())
            yield from (points[index] for index in rng.permutation(len(points)))

    def _accept(
        self, number: int, point: Point, fixed: Fixed, rng: Generator, may_repeat: bool = False
    ) -> TrialCreated | None:
        config, snapped = self.space.realise(point, fixed)
        if self._seen and not may_repeat and point_key(snapped) in self._seen:
            return None
        if self.space.is_computed:
            config = resolve_computed(config, rng, self._experiment.objects)
        return TrialCreated(number, config, snapped, self.index, time=0) if self._experiment.allows(config) else None

    def _read(self, answer: Any, rng: Generator) -> tuple[Point, Fixed, Any]:
        value, note = (answer.point, answer.note) if isinstance(answer, Suggestion) else (answer, None)
        try:
            to_json(note)
            if isinstance(value, Mapping):
                return self.space.sample(rng), self.space.match(value), note
            point = [float(unit) for unit in value]
            if len(point) != len(self.space) or any(math.isinf(unit) for unit in point):
                raise ValueError(f"a point has {len(self.space)} numbers from 0 to 1")
            return point, {}, note
        except (TypeError, ValueError) as error:
            raise TunerError(
                f"{type(self._searcher).__name__}.suggest returned {brief(answer, 200)}: {error}"
            ) from None

    def _rng(self, number: int, step: int) -> Generator:
        key = self.count if self._searcher.constant_grid_search else number
        return keyed_rng(self._experiment.seed, key, step, "suggest")
