"""Optuna's samplers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.random import Generator

from tuner.common.global_rng import global_generators_seeded
from tuner.common.seeds import derived_seed
from tuner.common.values import is_number, to_json
from tuner.errors import InputError, brief, warn
from tuner.model.events import TrialCreated, TrialEvent
from tuner.model.objective import WORST
from tuner.search.base import Answer, Searcher, Suggestion
from tuner.search.optuna_sampler import Record, Sampler, Session, quiet
from tuner.search.optuna_space import Parameters
from tuner.search.surrogates.cube import Cube
from tuner.search.surrogates.observations import Observations
from tuner.space.space import Point, Space, point_key

_ASKS = 8  # a cost cap on asking again, while the sampler gives configs that were tried or are not allowed
_RANDOM_TRIES = 200


class OptunaSearch(Searcher):
    """Searches with one of Optuna's samplers.

    `sampler` is an instance or a name, and is TPE by default. The arguments are Ray Tune's, but `space` and `storage`
    are refused: the space is the experiment's `config`, and the experiment's folder holds the trials.

    Each suggestion comes from a copy of the sampler, in a new Optuna study that holds the trials so far. What the
    sampler writes into that study, such as a generation's number, is recorded with the trial. So a resume fits no
    model.
    """

    needs_metric = True
    allow_repeats = False

    def __init__(
        self,
        space: Any = None,
        metric: str | Sequence[str] | None = None,
        mode: str | Sequence[str] | None = None,
        points_to_evaluate: Sequence[Mapping[str, Any]] | None = None,
        sampler: Any = None,
        study_name: str | None = None,
        storage: Any = None,
        seed: int | None = None,
        evaluated_rewards: Sequence[Any] | None = None,
    ) -> None:
        if callable(space):
            raise InputError("cannot be a function. Run a define-by-run objective with tuner.from_optuna.", ("space",))
        if space:
            raise InputError("belongs to the experiment. Give it as config, with tuner's domains.", ("space",))
        if storage is not None:
            raise InputError(
                "is not used, since the experiment's folder holds the trials. Remove it, and go on with resume=True.",
                ("storage",),
            )
        self._evaluated = _evaluated(points_to_evaluate, evaluated_rewards)
        self._given, self._study_name = Sampler.of(sampler), study_name or "optuna"
        points = None if self._evaluated else points_to_evaluate
        super().__init__(metric, mode, points, self._given.own_seed if seed is None else seed)

    def setup(self, space: Space, seed: int) -> None:
        self._sampler, self._seed = self._given, seed
        self._parameters = Parameters(space)
        self._observations = Observations(Cube(space), self.objective)
        # A note is of no use to another sampler, or in another space.
        self._key = derived_seed(self._sampler.name, repr(self._parameters.distributions))
        self._trials: list[TrialCreated] = []
        self._records = [self._evaluated_record(index) for index in range(len(self._evaluated))]
        self._study_attrs: dict[str, Any] = {}
        self._latest: tuple[int, Sampler] | None = None  # a suggestion's seed, and the sampler as it left it
        self._has_warned = False
        try:
            with quiet(), self._globals_seeded(seed):
                self._parameters.ask(Session(self._sampler, self._study_name, len(self.objective), seed, seed).ask())
        except Exception as error:
            names = brief(list(self._parameters.distributions), 200)
            raise InputError(f"{self._sampler.name} cannot search the parameters {names}: {error}") from error

    def observe(self, event: TrialEvent) -> None:
        if type(event) is TrialCreated:
            note = self._note_of(event)
            if "seed" in note:
                self._repeat(note["seed"], set(note["running"]))
            self._study_attrs.update(note.get("study", {}))
            self._trials.append(event)
        self._observations.observe(event)

    def suggest(self, pending: Sequence[TrialCreated], rng: Generator) -> Answer:
        seed = int(rng.integers(2**31))
        try:
            config, note = self._ask(pending, seed)
        except Exception as error:
            if not self._has_warned:
                self._has_warned = True
                warn(f"Optuna's {self._sampler.name} failed ({error!r}). Where it fails, a random config is used.")
            return self.space.sample(rng)
        if config is None and self._sampler.is_grid:
            return self.FINISHED
        draws = (self.space.sample(rng) for _ in range(_RANDOM_TRIES))
        point = config or next((each for each in draws if self._is_usable(self.space.snap(each))), None)
        return Suggestion(point or self.space.sample(rng), {"optuna": self._key, **note} if note else None)

    def _ask(self, pending: Sequence[TrialCreated], seed: int) -> tuple[dict[str, Any] | None, dict[str, Any]]:
        """A config, unless the sampler has no usable one, and the note for its trial."""
        config = None
        note: dict[str, Any] = {}
        with quiet(), self._globals_seeded(seed):
            session = Session(self._sampler, self._study_name, len(self.objective), self._seed, seed)
            session.fill(self._history(pending), self._study_attrs)
            for _ in itertools.count() if self._sampler.is_grid else range(_ASKS):
                if session.is_exhausted:
                    break
                trial = session.ask()
                asked, point = self.space.realise([0.5] * len(self.space), self._parameters.ask(trial))
                if self._is_usable(point):
                    config, note["trial"] = asked, session.attrs_of(trial)
                    break
                session.refuse(trial)
        note["study"] = {key: new for key, new in session.attrs.items() if self._study_attrs.get(key) != new}
        note = {name: attrs for name, attrs in note.items() if attrs}
        if self._sampler.has_memory:
            note.update(seed=seed, running=[each.trial for each in pending])
            self._latest = seed, session.sampler
        to_json(note)
        return config, note

    def _repeat(self, seed: int, running: set[int]) -> None:
        """A sampler with a memory of its own takes over that of the suggestion, which a resume has to make again."""
        if self._latest is None or self._latest[0] != seed:
            try:
                self._ask([each for each in self._trials if each.trial in running], seed)
            except Exception:  # its code has changed; the next suggestion says so, if that fails too
                return
        if self._latest:
            self._sampler = self._latest[1]

    def _globals_seeded(self, seed: int) -> AbstractContextManager[None]:
        """Optuna's own samplers do not draw from the global generators."""
        return global_generators_seeded(np.random.default_rng(seed)) if self._sampler.has_memory else nullcontext()

    def _history(self, pending: Sequence[TrialCreated]) -> list[Record]:
        known = len(self._evaluated)
        for created in self._trials[len(self._records) - known :]:
            self._records.append(Record(*self._parameters.at(created.point), self._note_of(created).get("trial", {})))
        data, running = self._observations.data(pending), {each.trial for each in pending}
        scores = dict(zip(data.rows.tolist(), data.scores.tolist(), strict=True))
        return self._records[:known] + [
            Record(*record[:3], scores.get(row), created.trial in running)
            for row, (created, record) in enumerate(zip(self._trials, self._records[known:], strict=True))
        ]

    def _note_of(self, created: TrialCreated) -> dict[str, Any]:
        return created.note if isinstance(created.note, dict) and created.note.get("optuna") == self._key else {}

    def _is_usable(self, snapped: Point) -> bool:
        return (self.allow_repeats or point_key(snapped) not in self._observations.keys) and self.space.allows(snapped)

    def _evaluated_record(self, index: int) -> Record:
        config, rewards = self._evaluated[index]
        try:
            fixed, point = self.space.match(config), self.space.encode(config)
        except InputError as error:
            raise error.under("points_to_evaluate", index) from None
        if left := [each.name for each in self.space.dimensions if each.index not in fixed and point[each.index] >= 0]:
            raise InputError(
                f"has a reward, so it must have every value. Add {left[0]}.", ("points_to_evaluate", index)
            )
        if len(rewards) != len(self.objective):
            raise InputError(
                f"needs a number for each of {list(self.objective.metrics)}.", ("evaluated_rewards", index)
            )
        self._observations.keys.add(point_key(point))
        scores = [self.objective.value(float(reward), place) for place, reward in enumerate(rewards)]
        return Record(*self._parameters.at(point), {}, [each if math.isfinite(each) else WORST for each in scores])


def _evaluated(points: Any, rewards: Any) -> list[tuple[Mapping[str, Any], list[float]]]:
    """The points that were tried elsewhere, each with its value of every metric."""
    lists = (list, tuple, np.ndarray)
    if rewards is None or (isinstance(rewards, lists) and not len(rewards)):
        return []
    rows = [list(each) if isinstance(each, lists) else [each] for each in rewards] if isinstance(rewards, lists) else []
    is_paired = isinstance(points, lists) and len(points) == len(rows) and all(isinstance(p, Mapping) for p in points)
    if not rows or not is_paired or not all(map(is_number, itertools.chain(*rows))):
        raise InputError(
            f"must list a number, or one for each metric, for each of points_to_evaluate, got {brief(rewards)}.",
            ("evaluated_rewards",),
        )
    return list(zip(points, rows, strict=True))
