"""What to do next with an experiment, most useful first, each with a command that works when pasted."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tuner import text
from tuner.analysis import summary
from tuner.analysis.leaders import leaders_of
from tuner.analysis.results import Results
from tuner.diagnostics.bounds import at_bounds
from tuner.diagnostics.commands import Commands, Instruction
from tuner.diagnostics.learning_curves import is_still_improving
from tuner.diagnostics.widening import how_to_widen
from tuner.model.events import StopReason
from tuner.model.length import is_at_full_length
from tuner.model.trial import Status, TrialState

_MAX_STEPS = 4
_TOP, _MAX_TIED = 3, 5  # configs to rerun
_LENGTH = re.compile(
    r"((n|num|nb|max|total|train|training|boost|boosting)_*)*(epoch|iter|iteration|(time)?step|round|estimator)s?", re.I
)


class Step(NamedTuple):
    why: str
    command: str  # for the shell, or Python if it starts with "tuner." or "study"; empty where there is only advice


def next_steps(results: Results) -> list[Step]:
    commands = Commands(results.manifest, results.location)
    steps = _while_running if summary.phase(results) == "running" else _after_the_run
    return [Step(f"{why} {how.note}".strip(), how.command) for why, how in steps(results, commands)][:_MAX_STEPS]


def _while_running(results: Results, commands: Commands) -> Iterator[tuple[str, Instruction]]:
    if failed := results.state.by_status[Status.ERROR]:
        first = failed[min(failed)]
        yield (
            f"{text.counted(len(failed), 'trial')} failed. See why {first} did.",
            commands.shell("explain", first.trial_id),
        )
    if results.ranking and len(results.state.objective) == 1:
        yield "It is still running, so the best may change. List the leaders.", commands.shell("best", "--top", "5")
    if not commands.is_study:  # whose loop takes no requests
        yield "If you have seen enough, stop it. It can be resumed.", commands.shell("stop")


def _after_the_run(results: Results, commands: Commands) -> Iterator[tuple[str, Instruction]]:
    state = results.state
    if not state.is_complete:
        yield "It was interrupted. Go on with it: no finished trial runs again.", commands.resume()
    if failed := state.count(Status.ERROR):
        yield f"{text.counted(failed, 'trial')} failed. Fix the cause, then retry.", commands.resume(errored=True)
    # A rerun has tested its configs already, and the winner of an unfinished search may yet change.
    if not state.is_complete or results.design or len(state.objective) != 1 or not results.ranking:
        return
    for bound in at_bounds(results):
        if how := how_to_widen(results, bound):
            yield f"The best {bound.parameter.name} is at the {bound.side} bound of its range. Search a wider one.", how
            break
    # Training on would make the winner's value unlike the others', so a tie is broken first.
    for step in (_confirm, _train_on) if results.repeats > 1 else (_train_on, _confirm):
        yield from step(results, commands)


def _confirm(results: Results, commands: Commands) -> Iterator[tuple[str, Instruction]]:
    first, *others = leaders_of(results, _MAX_TIED, results.state.objective)
    if first.n < 2:
        top = min(1 + len(others), _TOP)
        what = f"the best {top} configs" if others else "it"
        why = f"One trial says nothing about noise, so the winner may be lucky. Train {what} under fresh seeds."
        yield why, commands.rerun(top)
    elif tied := [rank for rank, each in enumerate(others, 2) if each.tied]:
        how = "is" if all(others[rank - 2].is_judged for rank in tied) else "may be"
        count = text.counted(len(tied), "other")
        why = f"The best config {how} tied with {count}. Compare them under the same fresh seeds."
        yield why, commands.rerun(max(tied), max(5, 2 * first.n))


def _train_on(results: Results, commands: Commands) -> Iterator[tuple[str, Instruction]]:
    winner = results.ranking[0].trial
    group = [each for each in results.standings.repeats_of(winner) if each.error is None]
    if not all(each.checkpoints for each in group) or not is_still_improving(results.score_curve(winner)):
        return
    why = f"{winner} was still improving at its last iteration, {winner.iteration}. Train it on from its checkpoint."
    lengths = [(path, value) for path, value in _counts(winner.current_config) if _is_length(path[-1], value, winner)]
    longest = results.standings.longest
    if not is_at_full_length(winner.stop_reason, winner.stop_detail) and winner.iteration < longest:
        yield why, commands.extend({}, {"training_iteration": longest})
    elif winner.stop_reason is not StopReason.COMPLETED:  # a limit ended it, and its loop may have the same length
        further = 2 * longest
        config = {path: 2 * value for path, value in lengths[:1] if value < further}
        yield why, commands.extend(config, {"training_iteration": further})
    elif lengths:
        yield why, commands.extend({lengths[0][0]: 2 * lengths[0][1]}, {})
    else:
        yield why, Instruction("", "Its loop ended by itself: make that longer, and use `tuner extend` with a stop.")


def _counts(config: dict[Any, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], int]]:
    for key, value in config.items():
        if isinstance(key, str) and type(value) is dict:
            yield from _counts(value, (*path, key))
        elif isinstance(key, str) and type(value) is int:
            yield (*path, key), value


def _is_length(name: str, value: int, trial: TrialState) -> bool:
    """Not `warmup_steps` or `step_size`. A loop may report less often than it counts, and once more at its end."""
    return bool(_LENGTH.fullmatch(re.split("[./]", name)[-1])) and value >= trial.iteration - 1
