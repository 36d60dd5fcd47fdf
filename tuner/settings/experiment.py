"""Settings made ready to run: code is loaded, plug-ins are built, and everything is checked against the rest."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import secrets
from collections.abc import Callable
from typing import Any

from tuner.common.seeds import derived_seed
from tuner.common.validators import Validator, checked, list_of, mapping, refuse, text
from tuner.common.values import Objects
from tuner.errors import InputError, brief
from tuner.execution import import_by_name
from tuner.execution.command.command import Command, check_command
from tuner.execution.metrics import value_names
from tuner.execution.optuna_objective import OptunaObjective, load_trainable
from tuner.execution.trainable import BoundTrainable, bound, check_trainable
from tuner.model.hooks import Callback, Stopper
from tuner.model.objective import Objective
from tuner.model.resources import Resources
from tuner.model.trial import Trial
from tuner.schedulers import TrialScheduler
from tuner.search import Searcher
from tuner.settings import registry, validators
from tuner.settings.fields import Settings
from tuner.settings.ray_tune_keywords import UNSUPPORTED_HOOKS
from tuner.space.forms import Form, typed
from tuner.space.grid import GridIndex
from tuner.space.opening import as_point_of, without_forms
from tuner.space.space import Space
from tuner.space.tree import normalise

MAX_GRID_SIZE = 10**9
TIME = "time_total_s"


class Experiment:
    """Owns the user's code, the plug-ins, the space and the seed. It holds no results."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.objects = Objects()
        self.searcher: Searcher = self._setting("search_alg", lambda spec: registry.build(spec, Searcher))
        self.scheduler: TrialScheduler = self._setting("scheduler", lambda spec: registry.build(spec, TrialScheduler))
        config = checked("scheduler", self.scheduler.extend_space, dict(settings.config))
        config = without_forms(config) if settings.command else config
        self.tree = normalise(config, self.objects, ("config",))
        if type(self.tree) is not dict:
            raise InputError("must be a dict of parameter names. Put the domain under a name.", ("config",))
        self.grid = GridIndex(self.tree)
        if self.grid.size > MAX_GRID_SIZE:
            raise InputError(
                f"the grid has {self.grid.size:,} cells, and the limit is {MAX_GRID_SIZE:,}. "
                "Turn some grid_search into choice.",
                ("config",),
            )
        self.trainable = trainable_of(settings)
        self.is_define_by_run = bool(self.trainable and isinstance(self.trainable.target, OptunaObjective))
        self.objective = self._agreed_objective()
        if self.trainable and isinstance(self.trainable.target, Command):
            checked("command", functools.partial(check_command, self.trainable.target), self.tree)
        self.stop = self._setting("stop", load_stop)
        self.constraint = self._setting("constraint", lambda value: _load_function(value, ("config",)))
        self.trial_name_creator = self._setting("trial_name_creator", lambda value: _load_function(value, ("trial",)))
        self.callbacks: list[Callback] = self._setting("callbacks", list_of(_load_callback)) or []
        points = [*(settings.points_to_evaluate or ()), *checked("search_alg", _points_of, self.searcher)]
        self.points = [self.as_point(point) for point in points]
        seeds = (settings.seed, self.searcher.seed, secrets.randbelow(2**31))
        self.seed = next(seed for seed in seeds if seed is not None)
        self.scheduler.objective, self.scheduler.budget = self.objective, self.max_trials
        self._check_combination()
        scheduler_seed = derived_seed(self.seed, "scheduler")
        checked("scheduler", lambda space: self.scheduler.setup(space, scheduler_seed), self.space_of(0))

    @property
    def samples(self) -> int | None:
        return None if self.settings.num_samples == -1 else self.settings.num_samples

    @property
    def max_trials(self) -> int | None:
        return self.samples and self.samples * self.grid.size * self.settings.repeats

    @property
    def cost(self) -> str | None:
        """The reported value that searchers are to spend sparingly."""
        cost = self.settings.cost
        return TIME if cost is None and self.settings.time_budget_s else cost or None

    @property
    def checkpoint_objective(self) -> Objective:
        """What checkpoints are ranked by."""
        name, objective = self.settings.checkpoint_score_attr, self.objective
        if name is None:
            return objective
        if name in objective.metrics:
            return Objective((name,), (objective.modes[objective.metrics.index(name)],))
        return Objective((name[4:],), (name[:3],)) if name[:4] in ("min-", "max-") else Objective((name,), ("max",))

    @property
    def resources(self) -> Resources | Callable[[dict[str, Any]], Any]:
        """`resources_per_trial` wins over `with_resources`, so that a resume can change it."""
        own = self.trainable.resources if self.trainable else None
        given = self.settings.resources_per_trial
        return own if own and given is None else Resources.parse(given or {})

    def resources_for(self, config: dict[str, Any]) -> Resources:
        resources = self.resources
        if isinstance(resources, Resources):
            return resources
        try:
            return Resources.parse(resources(typed(config, self.objects)) or {})
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"the function that gives the resources failed for {brief(config, 300)}: {error!r}"
            ) from error

    def space_of(self, cell: int) -> Space:
        return Space(self.grid.tree_of(cell), self.allows if self.constraint else None)

    def allows(self, config: dict[str, Any]) -> bool:
        try:
            return self.constraint is None or bool(self.constraint(typed(config, self.objects)))
        except Exception as error:
            raise InputError(
                f"it raised {type(error).__name__}: {error}, for the config {brief(config, 300)}. "
                "It must return true or false for every config.",
                ("constraint",),
            ) from error

    def as_point(self, config: Any) -> Any:
        """A given config, with an object such as a dataclass opened where the space searches inside one."""
        has_forms = any(isinstance(value, Form) for value in self.objects.by_place.values())
        return as_point_of(self.tree, config) if has_forms else config

    def with_limits(self, limits: dict[str, Any]) -> Settings:
        """The settings with these limits changed. Refuses a change that cannot work."""
        changed = copy.copy(self)
        changed.settings = dataclasses.replace(self.settings, **limits)
        changed._check_combination()
        if changed.samples is None and self.samples is not None and self.scheduler.is_population:
            raise InputError("is the size of the population, so it cannot be -1.", ("num_samples",))
        return changed.settings

    def name_for(self, trial: Trial) -> str:
        try:
            return text(str(self.trial_name_creator(trial)))
        except Exception as error:
            raise InputError(f"it failed for {trial!r}: {error!r}. Fix it.", ("trial_name_creator",)) from error

    def _setting(self, name: str, prepare: Validator) -> Any:
        value = getattr(self.settings, name)
        return None if value is None else checked(name, prepare, value)

    def _agreed_objective(self) -> Objective:
        metric, mode = self._agreed("metric", validators.metrics), self._agreed("mode", validators.modes)
        if self.is_define_by_run:  # Optuna minimises unless told otherwise
            mode = mode or "min"
            metric = metric or value_names(1 if isinstance(mode, str) else len(mode))
        if metric and not mode:
            raise InputError(f'{metric!r} needs a mode. Set mode to "min" or "max".', ("metric",))
        # A mode alone is for a trainable that returns a bare number.
        objective = Objective.of(metric or (mode and "_metric"), mode, self.settings.scope)
        if objective.scope == "all" and len(objective) != 1:
            raise InputError('"all" needs one metric, by which a trial has a best value. Give one.', ("scope",))
        if len(objective.modes) != len(objective) or len(set(objective.metrics)) != len(objective):
            raise InputError(
                f"give one mode for each metric, and each metric once; got {metric} and {mode}.", ("mode",)
            )
        return objective

    def _agreed(self, name: str, check: Validator) -> Any:
        holders = {
            "the experiment": self.settings,
            "the searcher": self.searcher,
            "the scheduler": self.scheduler,
        }
        given = {
            who: checked(name, check, value)
            for who, holder in holders.items()
            if (value := getattr(holder, name)) is not None
        }
        values = list(given.values())
        if any(value != values[0] for value in values):
            listing = " but ".join(f"{who} has {value!r}" for who, value in given.items())
            raise InputError(f"{listing}. Give it once, or make them agree.", (name,))
        return values[0] if values else None

    def _check_combination(self) -> None:
        settings = self.settings
        for name, plugin in (("search_alg", self.searcher), ("scheduler", self.scheduler)):
            kind = type(plugin).__name__
            if plugin.needs_metric and not self.objective:
                raise InputError(f"{kind} needs to know what to optimise. Give metric and mode.", (name,))
            if len(self.objective) > 1 and not plugin.multi_objective:
                raise InputError(f"{kind} works with one metric, not several. Use the default instead.", (name,))
        if self.scheduler.is_population and settings.repeats > 1:
            raise InputError(
                "cannot be used with a scheduler that changes trials' configs. Leave it out.", ("repeats",)
            )
        if self.is_define_by_run and self.scheduler.is_population:
            raise InputError(
                "changes trials' configs, which an Optuna objective fixes as it asks. Use asha.", ("scheduler",)
            )
        if self.is_define_by_run and self.constraint:
            fix = "Raise optuna.TrialPruned() in the objective instead."
            raise InputError(
                f"judges a config before it runs, when an Optuna objective has none. {fix}", ("constraint",)
            )
        if self.trainable is None:
            return
        if settings.num_samples == -1 and not settings.time_budget_s and not isinstance(self.stop, Stopper):
            raise InputError("-1 would never end. Add time_budget_s, or a Stopper as stop.", ("num_samples",))
        needs = {"checkpoint_freq": settings.checkpoint_freq, "checkpoint_at_end": settings.checkpoint_at_end}
        for name, is_needed in {**needs, "scheduler": self.scheduler.needs_checkpoints}.items():
            if is_needed and self.trainable.is_class and not self.trainable.can_save:
                raise InputError(f"{self.trainable.name} needs save_checkpoint() and load_checkpoint().", (name,))
        if settings.progress_reporter is not None and not hasattr(settings.progress_reporter, "report"):
            raise refuse("an object with report(trials, done)", settings.progress_reporter).under("progress_reporter")


def trainable_of(settings: Settings) -> BoundTrainable | None:
    command, patterns = settings.command, settings.metric_patterns
    if command and settings.trainable is not None:
        raise InputError("is an alternative to trainable, and both are given. Remove one.", ("command",))
    if patterns and not command:
        raise InputError("is for the output of a command. Give command, or leave this out.", ("metric_patterns",))
    if command:
        return BoundTrainable(Command(command, patterns))
    return None if settings.trainable is None else checked("trainable", _load_trainable, settings.trainable)


def _load_trainable(value: Any) -> BoundTrainable:
    trainable = bound(load_trainable(value) if isinstance(value, str) else value)
    check_trainable(trainable)
    return trainable


def _points_of(searcher: Searcher) -> list[dict[str, Any]]:
    given = searcher.points_to_evaluate
    return [] if given is None else checked("points_to_evaluate", list_of(mapping), given)


def _load_callback(spec: Any) -> Callback:
    callback: Callback = registry.build(spec, Callback)
    for hook, alternative in UNSUPPORTED_HOOKS.items():
        if hasattr(callback, hook):
            raise InputError(f"{type(callback).__name__}.{hook} would never be called. Use {alternative}.")
    return callback


def load_stop(value: Any) -> Any:
    stop = import_by_name.load(value) if isinstance(value, str) else value
    if isinstance(stop, type) and issubclass(stop, Stopper):
        stop = stop()
    return stop if isinstance(stop, dict | Stopper) else _load_function(stop, ("trial_id", "result"))


def _load_function(value: Any, parameters: tuple[str, ...]) -> Callable[..., Any]:
    function = import_by_name.load(value) if isinstance(value, str) else value
    try:
        inspect.signature(function).bind(*parameters)
    except TypeError:
        raise InputError(f"must be a function of ({', '.join(parameters)}), got {brief(function)}.") from None
    except ValueError:  # a built-in with no signature
        pass
    return function
