"""How to widen a range whose best value sits at its bound."""

from __future__ import annotations

import math
from typing import Any

from tuner.analysis.results import Results
from tuner.diagnostics.bounds import AtBound
from tuner.diagnostics.commands import Commands, Instruction
from tuner.errors import InputError, KeyPath
from tuner.space.constructors import CONSTRUCTORS
from tuner.space.domains import Choice, Continuous, Domain, Grid, Stepped
from tuner.space.tree import children, rebuilt, restore, with_options


def how_to_widen(results: Results, bound: AtBound) -> Instruction | None:
    """None if there is no wider range."""
    parameter = bound.parameter
    node, path = restore(results.manifest.space, []), list[Any]()
    if parameter.path[0] not in node:  # an Optuna objective asked for it
        return Instruction("", "Widen it in the objective, and resume with a larger num_samples.")
    while not isinstance(node, Domain):  # a range inside a choice is set along with the whole choice
        path.append(key := parameter.path[len(path)])
        node = dict(children(node))[key]
    domain = parameter.domains[0]
    wider = _wider(domain, bound.is_upper)
    if wider is None:
        return None
    by_hand = Instruction("", f"Make it tuner.{wider!r}, and resume with allow_changes=True and a larger num_samples.")
    whole = _replaced(node, parameter.path[len(path) :], domain, wider)
    if repr(whole) == repr(node):
        return by_hand
    commands = Commands(results.manifest, results.location)
    return commands.resume_with(tuple(path), whole, _more_budget(results, wider)) or by_hand


def _replaced(node: Any, path: KeyPath, old: Domain, new: Domain) -> Any:
    if not path and repr(node) == repr(old):
        return new
    if isinstance(node, Choice | Grid):
        return with_options(node, [_replaced(option, path, old, new) for option in node.options])
    if not path or not children(node):
        return node
    return rebuilt(
        node, [_replaced(each, path[1:], old, new) if key == path[0] else each for key, each in children(node)]
    )


def _more_budget(results: Results, wider: Domain) -> dict[str, float]:
    """Half as much again. Both limits are totals, so a resume under the old ones would run nothing."""
    settings, more = results.manifest.settings, dict[str, float]()
    samples, seconds = settings.get("num_samples"), settings.get("time_budget_s")
    if not isinstance(wider, Grid) and isinstance(samples, int) and samples > 0:
        more["num_samples"] = samples + max(samples // 2, min(samples, 5))
    if isinstance(seconds, int | float) and (needed := math.ceil(1.5 * results.state.elapsed_s())) > seconds:
        more["time_budget_s"] = needed
    return more


def _wider(domain: Any, is_upper: bool) -> Domain | None:
    if isinstance(domain, Choice | Grid):
        ordered = sorted(set(domain.options), reverse=is_upper)
        end, inner = ordered[:2]
        new = end * end / inner if end * inner > 0 else 2 * end - inner
        new = round(new) if all(type(each) is int for each in ordered) else float(f"{new:.3g}")
        new = (end + 1) / 2 if 0 < end < 1 <= new else new  # it may well be a fraction
        options = sorted([*ordered, new], reverse=domain.options[0] > domain.options[-1])
        return None if new in ordered else with_options(domain, options)
    assert isinstance(domain, Continuous | Stepped)
    lower, upper, *step = domain.arguments
    is_whole = isinstance(domain, Stepped) and domain.integer
    least = (step[0] if step else 1) if isinstance(domain, Stepped) and (domain.log or is_whole) else 0
    # Zero and one are limits of many parameters, so a range is widened as far as those, and a linear one not past them.
    if not domain.log and lower >= 0 and (upper == 1 and not is_whole if is_upper else lower == 0):
        return None
    if is_upper:
        far = upper * (4 if is_whole else 10) if domain.log else 2 * upper - lower
        upper = min(far, 1) if upper < 1 and not is_whole else far
    elif domain.log:
        lower = max(lower // 4 if is_whole else lower / 10, least)
    else:
        lower = max(2 * lower - upper, least if lower > least else 0) if lower > 0 else 2 * lower - upper
    bounds = [each if type(each) is int else float(f"{each:.12g}") for each in (lower, upper)]
    try:
        return None if bounds == list(domain.arguments[:2]) else CONSTRUCTORS[domain.kind](*bounds, *step)
    except InputError:
        return None
