"""scikit-optimize's models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from tuner.common.quiet import warnings_ignored
from tuner.errors import InputError, brief
from tuner.search.model_based import ModelBasedSearcher
from tuner.search.surrogates.acquisition import perturbations
from tuner.search.surrogates.cube import Array, MixedColumns
from tuner.search.surrogates.observations import TrainingData
from tuner.search.surrogates.targets import single_target, training_set

_ESTIMATORS = ("GP", "RF", "ET")
_ACQUISITIONS = ("EI", "PI", "LCB", "gp_hedge")
_MAX_TRAINING_SIZE = {"GP": 100, "RF": 500, "ET": 500}  # cost caps
_SPARE_CANDIDATES = 200  # of each kind: near the best, and uniform


class SkOptSearch(ModelBasedSearcher):
    """Searches with one of scikit-optimize's models. A suggestion takes about a second.

    `base_estimator` is "GP", "RF" or "ET", and `acq_func` is "EI", "PI", "LCB" or "gp_hedge". The first
    `n_initial_points` trials follow a Sobol sequence.

    Each suggestion tells a new optimizer the whole history, with running trials at the worst score (constant liar). So
    two suggestions in a row differ, and no optimizer state outlives a failure. What "gp_hedge" has learned about its
    three acquisition functions is recorded with the trial, and passed to the next optimizer.
    """

    def __init__(
        self,
        base_estimator: str = "GP",
        metric: str | Sequence[str] | None = None,
        mode: str | Sequence[str] | None = None,
        points_to_evaluate: Sequence[Mapping[str, Any]] | None = None,
        n_initial_points: int = 8,
        acq_func: str = "EI",
        seed: int | None = None,
    ) -> None:
        super().__init__(metric, mode, points_to_evaluate, n_initial_points, seed)
        self.base_estimator, self.acq_func = str(base_estimator).upper(), acq_func
        if self.base_estimator not in _ESTIMATORS:
            is_broken = self.base_estimator in ("GBRT", "DUMMY")
            why = "is broken in scikit-optimize under today's scikit-learn and numpy" if is_broken else "is not known"
            raise InputError(f'{brief(base_estimator)} {why}. Use "GP", "RF" or "ET".', ("base_estimator",))
        if acq_func not in _ACQUISITIONS:
            raise InputError(f"must be one of {', '.join(_ACQUISITIONS)}, got {brief(acq_func)}.", ("acq_func",))

    def _candidates(self, data: TrainingData, rng: Generator) -> tuple[Array, Any]:
        import skopt
        from skopt.acquisition import gaussian_ei

        cube, columns = self.cube, MixedColumns(self.cube, min_categories=3)
        limit = _MAX_TRAINING_SIZE[self.base_estimator]
        x, y = training_set(data.x, single_target(data.scores, rng), limit, rng)
        pending = data.pending[-limit // 2 :]
        x, y = np.concatenate([x, pending]), np.concatenate([y, np.full(len(pending), y.max())])
        # Categories go as indices: scikit-optimize mangles tuples, lists and options of mixed type.
        dimensions = [
            skopt.space.Categorical(list(range(size))) if size else skopt.space.Real(0.0, 1.0)
            for size in columns.categories
        ]
        with warnings_ignored():
            optimizer = skopt.Optimizer(
                dimensions,
                self.base_estimator,
                n_initial_points=1,
                acq_func=self.acq_func,
                acq_optimizer_kwargs={"n_points": 2000, "n_restarts_optimizer": 2},
                random_state=int(rng.integers(2**31)),
                avoid_duplicates=False,
            )
            hedge = self.note if self.acq_func == "gp_hedge" else None
            # A define-by-run space may have grown since the note was made.
            if isinstance(hedge, dict) and len(hedge["nominees"][0]) == optimizer.space.transformed_n_dims:
                optimizer.gains_, optimizer.next_xs_ = np.array(hedge["gains"]), np.array(hedge["nominees"])
            optimizer.tell(columns.encode(x), y.tolist())
            asked = cube.snap(columns.decode(optimizer.ask())[None])
            # Its choice may have been tried, or break the constraint; so its model also ranks spare candidates.
            starts = np.concatenate([asked, x[[np.argmin(y)]]])
            nearby = perturbations(cube, starts, _SPARE_CANDIDATES, rng)
            others = np.concatenate([nearby, cube.snap(rng.random((_SPARE_CANDIDATES, len(cube))))])
            ei = gaussian_ei(optimizer.space.transform(columns.encode(others)), optimizer.models[-1], y.min())
        note = None
        if self.acq_func == "gp_hedge":
            note = {"gains": optimizer.gains_.tolist(), "nominees": np.vstack(optimizer.next_xs_).tolist()}
        return np.concatenate([asked, others[np.argsort(-ei, kind="stable")]]), note
