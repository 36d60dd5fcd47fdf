"""A scikit-learn search estimator."""

from __future__ import annotations

import itertools
import os
import tempfile
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import clone, is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import check_cv
from sklearn.model_selection._search import BaseSearchCV
from sklearn.model_selection._validation import _fit_and_score
from sklearn.utils import check_random_state, indexable
from sklearn.utils.validation import _check_method_params

from tuner.analysis import Analysis
from tuner.analysis.analysis import results_of
from tuner.errors import InputError, did_you_mean
from tuner.execution.trainable import with_parameters
from tuner.integrations.sklearn_results import cv_results
from tuner.integrations.sklearn_space import Candidates
from tuner.launch import run
from tuner.model.hooks import Stopper

_METRIC = "mean_test_score"


class TunerSearchCV(BaseSearchCV):  # type: ignore[misc]
    """Searches like `RandomizedSearchCV`, but chooses each candidate from the results of those before it.

    `param_distributions` maps parameters to tuner's domains, lists of options or scipy distributions. A list of such
    dicts is a choice among them. A `scheduler`, such as "median", may stop a candidate after any fold. With `n_jobs`
    other than 1, candidates run on Ray, and -1 uses every CPU. `run_settings` has further keywords for `tuner.run()`,
    such as `time_budget_s`, or `name` and `resume` to keep the search on disk.
    """

    def __init__(
        self,
        estimator: Any,
        param_distributions: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        *,
        n_iter: int = 10,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        error_score: Any = np.nan,
        return_train_score: bool = False,
        search_alg: Any = "auto",
        scheduler: Any = None,
        run_settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.estimator, self.param_distributions, self.n_iter = estimator, param_distributions, n_iter
        self.scoring, self.n_jobs, self.refit, self.cv, self.verbose = scoring, n_jobs, refit, cv, verbose
        self.random_state, self.error_score, self.return_train_score = random_state, error_score, return_train_score
        self.search_alg, self.scheduler, self.run_settings = search_alg, scheduler, run_settings

    def fit(self, X: Any, y: Any = None, **params: Any) -> TunerSearchCV:
        """Run the search, and then fit the best candidate to all the data unless `refit` is false.

        Keywords reach the splitter, the estimator and the scorers as they do in scikit-learn's own searches.
        """
        self._check_scoring()
        scorers, _ = self._get_scorers()
        X, y = indexable(X, y)
        routed = self._get_routed_params_for_fit(_check_method_params(X, params=params))
        splitter = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        splits = list(splitter.split(X, y, **routed.splitter.split))
        if not splits:
            raise InputError("gives no splits. If it is a generator, it may have been used up.", ("cv",))
        folds = _Folds(self, X, y, splits, scorers, routed)
        self.analysis_, self.n_splits_ = self._search(folds), len(splits)
        candidates = [folds.candidates.parameters(trial.config) for trial in self.analysis_.trials]
        self._judge_failures(folds)
        self.cv_results_, names = cv_results(self.analysis_, candidates, len(splits), self.error_score)
        self.scorer_, self.multimetric_ = getattr(scorers, "_scorers", scorers), bool(names)
        if self.refit or not self.multimetric_:
            target = self.refit if names else "score"
            self.best_index_ = self._select_best_index(self.refit, target, self.cv_results_)
            self.best_params_ = candidates[self.best_index_]
            if not callable(self.refit):
                self.best_score_ = self.cv_results_[f"mean_test_{target}"][self.best_index_]
        if self.refit:
            began = time.perf_counter()
            self.best_estimator_ = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
            self.best_estimator_.fit(*((X,) if y is None else (X, y)), **routed.estimator.fit)
            self.refit_time_ = time.perf_counter() - began
            if hasattr(self.best_estimator_, "feature_names_in_"):
                self.feature_names_in_ = self.best_estimator_.feature_names_in_
        return self

    def _check_scoring(self) -> None:
        if isinstance(self.scoring, Mapping | list | tuple | set) and self.scoring:
            _target_among(list(self.scoring), self.refit)
        if getattr(self, "_skl_callbacks", None):
            warnings.warn(
                "TunerSearchCV does not call scikit-learn's callbacks. Give tuner's, in run_settings.", stacklevel=3
            )

    def _search(self, folds: _Folds) -> Analysis:
        if (self.run_settings or {}).get("scope") == "all":
            raise InputError(
                '"all" would judge a candidate by its luckiest folds, not by the mean of all. Leave it out.',
                ("run_settings", "scope"),
            )
        is_serial = self.n_jobs in (None, 1)
        is_resumable = bool(self.run_settings and self.run_settings.keys() & {"name", "storage_path", "local_dir"})
        is_seeded = self.random_state is not None or not is_resumable  # or the folder's own seed stands
        jobs = self.n_jobs or 1
        jobs = jobs if jobs > 0 else max((os.cpu_count() or 1) + 1 + jobs, 1)
        with tempfile.TemporaryDirectory() as scratch:
            settings: dict[str, Any] = {
                "config": folds.candidates.space_for(self.estimator, self.param_distributions),
                "metric": _METRIC,
                "mode": "max",
                "num_samples": self.n_iter,
                "search_alg": self.search_alg,
                "scheduler": self.scheduler,
                "seed": int(check_random_state(self.random_state).randint(2**31)) if is_seeded else None,
                "stop": _StopOnError(),
                "executor": "inline" if is_serial else "ray",
                "max_concurrent_trials": None if self.n_jobs in (None, -1) else jobs,
                "storage_path": None if is_resumable else scratch,
                "verbose": self.verbose,
                "raise_on_failed_trial": False,
                **(self.run_settings or {}),
            }
            return run(with_parameters(_cross_validate, folds=folds), **settings)

    def _judge_failures(self, folds: _Folds) -> None:
        trials = self.analysis_.trials
        errors: dict[int, str] = {}  # each candidate's first
        has_fitted = False
        for result, _ in results_of(self.analysis_).rows:
            if result.metrics.get("is_fatal"):
                # Repeat the fold in this process, to raise the error with its own type.
                folds.score(trials[result.trial].config, result.iteration - 1)
                raise ValueError(f"A candidate failed: {result.metrics['error']}")
            if "error" in result.metrics:
                errors.setdefault(result.trial, result.metrics["error"])
            has_fitted |= "error" not in result.metrics
        errors.update({trial.number: trial.error for trial in trials if trial.error})
        if not errors:
            return
        count, first = f"{len(errors)} of {len(trials)} candidates failed", errors[min(errors)]
        if self.error_score == "raise" or not has_fitted:
            raise ValueError(f"{count}. The first error was: {first}")
        warnings.warn(
            f"{count}, and have the score {self.error_score} on the folds where they did. "
            f'The first error was: {first}\nUse error_score="raise" to debug it.',
            FitFailedWarning,
            stacklevel=3,
        )


class _Folds:
    """All that a trial needs. It is shipped to the actors once."""

    def __init__(self, search: TunerSearchCV, X: Any, y: Any, splits: Any, scorers: Any, routed: Any) -> None:
        self.splits, self.candidates = splits, Candidates()
        self._estimator, self._data, self._config = search.estimator, (X, y), get_config()
        self._refit = False if callable(search.refit) else search.refit  # a function need not be shipped
        self._options = {
            "scorer": scorers,
            "fit_params": dict(routed.estimator.fit),
            "score_params": dict(routed.scorer.score),
            "return_train_score": search.return_train_score,
            "error_score": search.error_score,
            "return_times": True,
            "verbose": 0,
        }

    def score(self, config: dict[str, Any], fold: int) -> tuple[float, dict[str, Any]]:
        """The score that is searched for, and what else there is to report of this fold."""
        (train, test), parameters = self.splits[fold], self.candidates.parameters(config)
        with config_context(**self._config):
            outcome = _fit_and_score(
                clone(self._estimator), *self._data, train=train, test=test, parameters=parameters, **self._options
            )
        values = {name: outcome[name] for name in ("fit_time", "score_time")}
        result: dict[str, Any] = {"fold": values}
        for part in ("test", "train"):
            scores = outcome.get(f"{part}_scores", {})
            named = scores if isinstance(scores, dict) else {"score": scores}
            values.update({f"{part}_{name}": float(score) for name, score in named.items()})
        if outcome["fit_error"]:
            result["error"] = _last_exception(outcome["fit_error"])
        if not isinstance(scores := outcome["test_scores"], dict):
            return float(scores), result
        return float(scores[_target_among(list(scores), self._refit)]), {**result, "scores": list(map(str, scores))}


def _cross_validate(config: dict[str, Any], folds: _Folds) -> Iterator[dict[str, Any]]:
    total = 0.0
    for fold in range(len(folds.splits)):
        try:
            score, result = folds.score(config, fold)
        except Exception as error:  # one that `error_score` does not cover, so it ends the search
            yield {_METRIC: np.nan, "error": f"{type(error).__name__}: {error}", "is_fatal": True, "done": True}
            return
        total += score
        yield {_METRIC: total / (fold + 1), **result, "done": fold + 1 == len(folds.splits)}


def _target_among(names: list[Any], refit: Any) -> Any:
    if not refit or callable(refit):
        return names[0]
    if refit not in names:
        raise InputError(f"must name the score to go by, or be False. {did_you_mean(refit, names)}", ("refit",))
    return refit


def _last_exception(traceback: str) -> str:
    """What follows the last frame."""
    lines = traceback.rpartition('\n  File "')[2].splitlines()[1:]
    return "\n".join(itertools.dropwhile(lambda line: line.startswith(" "), lines))


class _StopOnError(Stopper):
    _has_seen_one = False

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        self._has_seen_one |= "is_fatal" in result
        return False

    def stop_all(self) -> bool:
        return self._has_seen_one
