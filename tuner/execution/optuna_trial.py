"""The `trial` that an Optuna objective gets. It is Optuna's own class, on a study that holds only this trial."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from tuner.common.seeds import keyed_rng
from tuner.common.values import is_number, same
from tuner.errors import BadResultError, InputError, TunerError, brief
from tuner.execution import session
from tuner.execution.call_site import site_of_call
from tuner.execution.metrics import plain_result, value_names
from tuner.execution.trial.attempt import Attempt, Interrupted, TrialStopped
from tuner.model.executor import Ask, Prune
from tuner.space.asked import Distribution, domain_of

_RESERVED = ("step", "done", "training_iteration", "trial_id")  # of a result's keys, beside the values
_INSTEAD = {
    "stop": "To end the search, give run() a Stopper as stop.",
    "enqueue_trial": "Use points_to_evaluate, or `tuner add`.",
    "set_user_attr": "Use the trial's set_user_attr.",
    "user_attrs": "Pass the objective what it needs, with functools.partial or tuner.with_parameters.",
}


def run_objective(objective: Callable[[Any], Any]) -> dict[str, Any] | None:
    attempt = session.current
    if not isinstance(attempt, Attempt) or attempt.job.offer is None:
        raise TunerError(
            "What from_optuna gives must be the trainable itself, as in tuner.run(tuner.from_optuna(objective)). "
            "It cannot be called from other code, nor run under data_parallel."
        )
    trial = _Trial(attempt)
    try:
        returned = objective(trial)
    except optuna.TrialPruned as pruned:
        trial.give_up(str(pruned))
        return None
    return {**trial.attributes(), **_values_in(returned, len(attempt.modes))}


class _Trial(optuna.trial.Trial):  # type: ignore[misc]
    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._sampler = attempt, _Sampler(attempt)
        self._is_stopped = self._has_new_attributes = False
        self._attributes: dict[str, Any] = {}
        self._steps: set[int] = set()
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # or each trial would announce a new study
        directions = [f"{mode}imize" for mode in attempt.modes]
        name = attempt.context.get_experiment_name()
        study = optuna.create_study(study_name=name, sampler=self._sampler, directions=directions)
        optuna.logging.set_verbosity(verbosity)
        super().__init__(_OwnStudy(study), study.ask()._trial_id)

    @property
    def number(self) -> int:
        return self._attempt.job.trial

    def _suggest(self, name: str, distribution: BaseDistribution) -> Any:
        if distribution.single() and name not in self._sampler.asked:  # Optuna asks no sampler for these
            self._sampler.note_only_value(name, distribution)
        return super()._suggest(name, distribution)

    def report(self, value: float, step: int) -> None:
        """As in Optuna it returns, so that the objective gets to its own handling of `should_prune`."""
        super().report(value, step)
        if int(step) in self._steps:  # Optuna has warned that it is ignored
            return
        self._steps.add(int(step))
        try:
            self._report({"value": float(value), "step": int(step)})
        except TrialStopped as stop:
            if self._is_stopped or isinstance(stop, Interrupted):
                raise
            self._is_stopped = True

    def should_prune(self) -> bool:
        return self._is_stopped

    def set_user_attr(self, key: str, value: Any) -> None:
        super().set_user_attr(key, value)
        is_taken = key in _RESERVED or key in value_names(len(self._attempt.modes))
        self._attributes[f"user_attrs_{key}" if is_taken else key] = value
        self._has_new_attributes = True

    def set_constraint(self, key: str, value: float) -> NoReturn:
        raise TunerError("tuner does not model constraints on results. Raise optuna.TrialPruned() where one is broken.")

    def attributes(self) -> dict[str, Any]:
        self._has_new_attributes = False
        return self._attributes

    def give_up(self, message: str) -> None:
        if self._has_new_attributes:
            self._report({})
        self._attempt.tell(Prune(f"the objective raised TrialPruned{f': {message}' if message else ''}"))

    def _report(self, metrics: dict[str, Any]) -> None:
        self._attempt.report_from(site_of_call(), {**self.attributes(), **metrics}, None)


class _Sampler(optuna.samplers.BaseSampler):  # type: ignore[misc]
    """Answers from the trial's config if that has the name, and else from the searcher's offer."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self.asked: set[str] = set()

    def infer_relative_search_space(self, study: Any, trial: Any) -> dict[str, Any]:
        return {}

    def sample_relative(self, study: Any, trial: Any, search_space: Any) -> dict[str, Any]:
        return {}

    def sample_independent(self, study: Any, trial: Any, param_name: str, param_distribution: BaseDistribution) -> Any:
        job, distribution = self._attempt.job, _described(param_distribution)
        assert job.offer
        if param_name in job.config:
            value = _as_given(param_name, job.config[param_name], distribution)
        else:
            drawn = keyed_rng(job.offer.seed, 0, 0, param_name).random()
            value = domain_of(distribution).from_unit(job.offer.units.get(param_name, drawn))
        self._tell(param_name, value, distribution)
        if isinstance(param_distribution, CategoricalDistribution):
            return param_distribution.choices[_index_of(value, distribution["options"]) or 0]
        return value

    def note_only_value(self, name: str, single: BaseDistribution) -> None:
        distribution = _described(single)
        self._tell(name, domain_of(distribution).from_unit(0.5), distribution)

    def _tell(self, name: str, value: Any, distribution: Distribution) -> None:
        if not isinstance(name, str):
            raise InputError(f"A parameter's name must be a string, got {brief(name)}.")
        self.asked.add(name)
        self._attempt.tell(Ask(str(name), value, distribution))


class _OwnStudy:
    """Refuses what would be wrong for a study of one trial, such as `best_value`."""

    def __init__(self, study: Any) -> None:
        self._study = study

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name.startswith("_") or name in ("direction", "directions", "study_name", "sampler", "pruner"):
            return getattr(self._study, name)
        instead = _INSTEAD.get(
            name, "Read the other trials from the Analysis that run() gives, or in a tuner.Callback."
        )
        raise TunerError(
            f"trial.study.{name} is not available, since each trial runs in a process of its own. {instead}"
        )


def _described(distribution: Any) -> Distribution:
    if not isinstance(distribution, CategoricalDistribution):
        is_integer = isinstance(distribution, IntDistribution)
        step = distribution.step and (int if is_integer else float)(distribution.step)
        low, high, log = distribution.low, distribution.high, bool(distribution.log)
        return {"low": low, "high": high, "step": step, "log": log, "integer": is_integer}
    # An object is known by its label, and two lambdas have the same.
    options = [_plain(option) for option in distribution.choices]
    is_alike = [
        not same(option, own) and any(same(option, other) for other in options[:index])
        for index, (option, own) in enumerate(zip(options, distribution.choices, strict=True))
    ]
    return {"options": [f"{option} {index}" if is_alike[index] else option for index, option in enumerate(options)]}


def _plain(value: Any) -> Any:
    return plain_result({"option": value}, ())["option"]


def _as_given(name: str, value: Any, distribution: Distribution) -> Any:
    """As with Optuna's enqueued trials, a number may lie outside the range."""
    if "options" in distribution:
        options = distribution["options"]
        if (index := _index_of(_plain(value), options)) is None:
            raise InputError(f"{brief(value)} is not among the objective's options, {brief(options, 200)}.", (name,))
        return options[index]
    if not is_number(value) or (distribution["integer"] and value % 1):
        kind = "a whole number" if distribution["integer"] else "a number"
        raise InputError(f"the objective asks for {kind}, and the config has {brief(value)}.", (name,))
    return int(value) if distribution["integer"] else float(value)


def _index_of(value: Any, options: Sequence[Any]) -> int | None:
    """If none is the same, 1 matches 1.0 and a list matches a tuple, since YAML has no tuples."""
    alike = tuple(value) if type(value) is list else value
    exact = (index for index, option in enumerate(options) if same(option, value))
    return next(exact, next((index for index, option in enumerate(options) if option == alike), None))


def _values_in(returned: Any, count: int) -> dict[str, float]:
    values = returned if isinstance(returned, Sequence) and not isinstance(returned, str) else [returned]
    if len(values) != count:
        raise BadResultError(
            f"the objective returned {len(values)} values, and mode has {count}. Give one for each, as in "
            f"mode={['min'] * len(values)}."
        )
    try:
        return {name: float(value) for name, value in zip(value_names(count), values, strict=True)}
    except (TypeError, ValueError):
        raise BadResultError(f"the objective must return its value as a number, got {brief(returned)}.") from None
