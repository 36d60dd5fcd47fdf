"""Settings that are valid, but probably not what their user meant. They are said before any trial runs."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from tuner.diagnostics.references import names_used_by
from tuner.errors import KeyPath, dotted
from tuner.execution.command import arguments
from tuner.execution.command.command import Command
from tuner.model.state import ExperimentState
from tuner.model.trial import FINISHED, Status
from tuner.schedulers import TrialScheduler
from tuner.settings.experiment import Experiment
from tuner.settings.registry import NAMED
from tuner.space.constructors import CONSTRUCTORS, choice
from tuner.space.domains import Choice, Computed, Domain, Grid
from tuner.space.foreign import domain_meant, in_yaml, looks_like_call, looks_like_range
from tuner.space.forms import fields_in
from tuner.space.reachable import domains_within
from tuner.space.tree import children, domains_in, is_searched

_RAY_SESSION = re.compile(r"ray\.(tune|train|air)\b.*\.(report|get_checkpoint|get_context)")
_RAY_CALLBACK = re.compile(r"ray\.(?:tune|train)\.(?:.*\.)?(\w+)\.(TuneReport\w*Callback)")
_DOMAIN_NAME = re.compile(rf"tuner\.(space\.constructors\.)?({'|'.join(CONSTRUCTORS)})|tuner\.space\.domains\.\w+")


def settings_warnings(experiment: Experiment) -> Iterator[str]:
    settings, objective, tree = experiment.settings, experiment.objective, experiment.tree
    for metric, mode in zip(objective.metrics, objective.modes, strict=True):
        if mode == "min" and isinstance(experiment.stop, dict) and metric in experiment.stop:
            yield (
                f"stop ends a trial once {metric} is {experiment.stop[metric]} or more, though lower is better. "
                "To end it at a low value, give stop a function, or report done: True."
            )
    for path, meant in _ranges_in(tree, ("config",)):
        fix = f"write {in_yaml(meant)}, or in Python tuner.{meant!r}" if meant else "use a domain such as uniform"
        yield f"{dotted(path)} is a constant, though it looks like a range. To search it, {fix}."
    yield from _about_plain_lists(experiment)
    searcher = getattr(experiment.searcher, "searcher", experiment.searcher)  # a limiter wraps the real one
    if objective and not type(searcher).is_instant:
        yield from _about_computed_domains(experiment)
    if settings.cost and not (objective and searcher._uses_cost):
        yield f"cost has no effect: only the searchers auto and gp take {settings.cost} into account, given a metric."
    named = tree.get("scheduler")
    named = named.get("type") if isinstance(named, dict) else named
    if isinstance(named, str) and named in NAMED[TrialScheduler] and settings.scheduler == "fifo":
        yield f"config.scheduler is a constant for your code. To schedule trials with {named}, move it out of config."
    if experiment.trainable and isinstance(command := experiment.trainable.target, Command):
        yield from _about_command(command, experiment)
    elif experiment.trainable:
        yield from _about_calls_to_ray(experiment.trainable.target)
        target = experiment.trainable.target
        bound = target.keywords if isinstance(target, functools.partial) else {}
        for name, value in {**bound, **experiment.trainable.parameters}.items():
            if domains_within(value):
                yield f"The trainable's parameter {name} holds a domain, which is not sampled there. Move it to config."


def about_unused_gpus(experiment: Experiment, gpus: float) -> Iterator[str]:
    """`gpus` is how many the cluster has."""
    settings, trainable = experiment.settings, experiment.trainable
    has_asked = settings.resources_per_trial is not None or trainable is None or trainable.resources is not None
    if gpus > 0 and not has_asked and settings.executor != "inline":
        yield (
            f"There {'is 1 GPU' if gpus == 1 else f'are {gpus:g} GPUs'}, but trials see none unless they ask. "
            'To give each trial one, set resources_per_trial to {"gpu": 1}; {"gpu": 0} says that they need none.'
        )


def resume_warnings(experiment: Experiment, state: ExperimentState, changes: Mapping[str, Any]) -> Iterator[str]:
    budget, limit, count = experiment.settings.time_budget_s, experiment.max_trials, len(state.trials)
    has_work = limit is None or limit > state.count(*FINISHED) or any(trial.before_cut for trial in state.trials)
    if isinstance(budget, float) and state.elapsed_s() >= budget and has_work:
        yield f"The time_budget_s of {budget:g} is spent, since it is summed over resumes. Raise it to go on."
    if "num_samples" in changes and limit is not None and limit < count and not state.search_version:
        yield f"num_samples is the total, and there are {count} trials already. Raise it to add more."
    if "stop" in changes and state.count(Status.TERMINATED):
        yield (
            "stop has changed, but finished trials do not train on. They are ranked by the values that they have. "
            "`tuner extend` trains them further."
        )


def _about_plain_lists(experiment: Experiment) -> Iterator[str]:
    """scikit-learn searches a plain list. It is often a true constant, so speak only if the trials cannot differ."""
    if experiment.samples == 1 or experiment.points or experiment.is_define_by_run or is_searched(experiment.tree):
        return
    if found := next(_lists_in(experiment.tree, ("config",)), None):
        path, meant = found[0], choice(found[1])
        yield (
            f"config has nothing to search, since a plain list such as {dotted(path)} is a constant. "
            f"To search its items, write {in_yaml(meant)}, or in Python tuner.{meant!r}."
        )


def _lists_in(node: Any, path: KeyPath) -> Iterator[tuple[KeyPath, list[Any]]]:
    """Those that someone may have typed as options."""
    if type(node) is list and 1 < len(node) <= 20 and all(isinstance(item, int | float | str | None) for item in node):
        yield path, node
    for key, item in children(node):
        yield from _lists_in(item, (*path, key))


def _about_command(command: Command, experiment: Experiment) -> Iterator[str]:
    searched = [key for key, item in experiment.tree.items() if is_searched(item)]
    if left_out := arguments.left_out(command.args, searched):
        yield (
            f"The command's arguments leave out {', '.join(map(str, left_out))}. Unless the program reads "
            f"TUNER_CONFIG, add {{{left_out[0]}}} to them."
        )
    patterns = command.metric_patterns
    for metric in experiment.objective.metrics:
        if patterns and metric not in patterns:
            yield (
                f"metric_patterns has {', '.join(patterns)}, but not the metric {metric!r}. "
                "Unless the program prints that as JSON, make the names agree."
            )


def _about_calls_to_ray(trainable: Any) -> Iterator[str]:
    """In a trial, Ray Tune's and AIR's functions warn and do nothing, and Ray Train's raise."""
    names = sorted(names_used_by(trainable))
    if any(re.fullmatch(r"ray\..*Trainer|ray\..*\.(Tuner|run)", name) for name in names):
        return  # the calls may be for what it launches
    calls = {(match[1], match[2]) for name in names if (match := _RAY_SESSION.fullmatch(name))}
    for package, function in sorted(calls):
        yield (
            f"The trainable calls Ray's {function}(), from ray.{package}, which knows nothing of tuner's trials. "
            f"Call tuner.{function}() instead."
        )
    for module, callback in sorted({match.groups() for name in names if (match := _RAY_CALLBACK.fullmatch(name))}):
        ours = f"tuner.integrations.{module.removeprefix('_').removesuffix('_utils')}"
        yield (
            f"The trainable uses Ray's {callback}, whose results never reach tuner. "
            f"Import TuneReportCheckpointCallback from {ours} instead."
        )


def _about_computed_domains(experiment: Experiment) -> Iterator[str]:
    for path, domain in domains_in(experiment.tree, ("config",)):
        if not isinstance(domain, Computed):
            continue
        if domain.has_returned_domain or any(map(_DOMAIN_NAME.fullmatch, names_used_by(domain.function))):
            yield (
                f"{dotted(path)}: a domain that sample_from returns is drawn at random, and not searched. "
                "To search it, put it in an option of a choice, as in "
                'choice([{"name": "sgd", "momentum": uniform(0, 1)}, {"name": "adam"}]); or search a fraction with '
                "uniform(0, 1), and scale that in sample_from."
            )


def _ranges_in(node: Any, path: KeyPath) -> Iterator[tuple[KeyPath, Domain | None]]:
    """The constants that another tool would search, each with the domain that it means."""
    for option in node.options if isinstance(node, Choice | Grid) else ():
        yield from _ranges_in(option, path)
    items = list(children(node))
    for index, (key, item) in enumerate(items):
        if type(item) is dict and looks_like_range(fields_in(item)) and not is_searched(item):
            yield (*path, key), domain_meant(fields_in(item))
        elif type(item) is not str:
            yield from _ranges_in(item, (*path, key))
        elif "(" in item:
            text = _rejoined(item, items[index + 1 : index + 20])
            if (meant := domain_meant(text)) or looks_like_call(text):
                yield (*path, key), meant


def _rejoined(text: str, following: list[tuple[Any, Any]]) -> str:
    """Within YAML's brackets, a comma splits `range(1, 5)` into two items, or into a value and a key."""
    for key, item in following:
        if text.count("(") > text.count(")"):
            text += f", {key if item is None else item}"
    return text
