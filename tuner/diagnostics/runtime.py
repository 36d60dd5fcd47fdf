"""Warnings about an experiment that runs, but probably not as its user meant."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from typing import NamedTuple

from tuner.analysis.ranking import own_entry, ranked
from tuner.common.keys import flatten
from tuner.diagnostics import sweeps
from tuner.errors import closest
from tuner.execution.command.command import Command, logs_to_wandb
from tuner.model.events import StopReason, TrialReported
from tuner.model.executor import Failure
from tuner.model.length import REACHED_MAX_T
from tuner.model.objective import cost_in
from tuner.model.state import ExperimentState
from tuner.model.trial import RestartPoint, Status, TrialState
from tuner.settings.experiment import Experiment
from tuner.text import counted

_CHECK_INTERVAL = 10  # results of one trial


class Advice(NamedTuple):
    """A warning whose words vary. It is given once a run for each topic."""

    topic: str
    text: str


class RunWarnings:
    """Owns what it takes to notice, as results come in, that a run is not going as meant."""

    def __init__(self, experiment: Experiment, state: ExperimentState, unseen_stop_keys: set[str]) -> None:
        self._experiment, self._state, self._unseen_stop_keys = experiment, state, unseen_stop_keys
        self._is_command = bool(experiment.trainable and isinstance(experiment.trainable.target, Command))
        self._is_sweep = bool(experiment.trainable and logs_to_wandb(experiment.trainable.target))
        self._recent_names: dict[int, list[set[str]]] = {}  # of a command's trial's last two kinds of result
        self._cut: set[int] = set()  # trials that were stopped with steps left
        self._has_cut_at_default = False
        self._costs: dict[int, tuple[int, float]] = {}  # each trial's latest, with its iteration
        self._lacks_cost = False  # whether some result did

    def note_cut(self, trial: TrialState) -> None:
        self._cut.add(trial.number)

    def after_result(self, result: TrialReported) -> list[Advice]:
        advice = [*self._about_split_lines(result)] if self._is_command and not self._is_sweep else []
        if name := self._experiment.settings.cost:
            advice += self._about_cost(result, name)
        if result.iteration % _CHECK_INTERVAL == 0:
            advice += self._about_progress(self._state.trials[result.trial], result)
        return advice

    def after_ending(self, trial: TrialState, is_last: bool) -> Iterator[Advice | str]:
        self._recent_names.pop(trial.number, None)
        if trial.status is Status.ERROR:
            return
        if (
            trial.extension
            and trial.stop_reason is StopReason.COMPLETED
            and trial.iteration <= trial.extension.iteration
        ):
            yield f"Trial {trial} returned without a further step. Extend it with the config value that ends its loop."
        yield from self._about_max_t(trial)
        yield from self._never_asked(trial)
        if self._state.objective and not self._state.has_scores and trial.stop_reason is not StopReason.PRUNED:
            yield self._missing_metric(trial)
        if self._lacks_cost and not self._costs and trial.last:
            yield Advice(
                "missing cost",
                f"Trial {trial} ended without a number of 0 or more for the cost, {self._experiment.cost!r}. "
                "So far no other has one, so the search cannot learn it. "
                f"It reported: {', '.join(flatten(trial.last.metrics))}.",
            )
        yield from self._cannot_pause(trial)
        if is_last:
            if why := self._experiment.scheduler.why_idle():
                yield f"{type(self._experiment.scheduler).__name__} never acted: {why}."
            yield from self._about_winner()

    def _about_progress(self, trial: TrialState, result: TrialReported) -> Iterator[Advice]:
        if self._unseen_stop_keys and not trial.extension:
            yield Advice(
                "stop keys",
                f"stop waits for {', '.join(map(repr, sorted(self._unseen_stop_keys)))}, which no trial has reported "
                f"so far. Trial {result.trial_id} reports: {', '.join(flatten(result.metrics))}.",
            )
        if result.iteration > _CHECK_INTERVAL:
            yield from self._cannot_pause(trial)

    def _about_cost(self, result: TrialReported, name: str) -> Iterator[Advice]:
        if (cost := cost_in(result, name)) is None:
            self._lacks_cost = True
            return
        iteration, before = self._costs.get(result.trial, (0, 0))
        self._costs[result.trial] = result.iteration, cost
        if cost < before and iteration < result.iteration:
            yield Advice(
                "falling cost",
                f"Trial {result.trial_id}'s cost, {name}, fell from {before:g} to {cost:g}, and its latest value "
                "counts as that of the whole trial. Report the total so far, and keep it in the checkpoint.",
            )

    def _about_split_lines(self, result: TrialReported) -> Iterator[Advice]:
        names, recent = set(result.metrics), self._recent_names.setdefault(result.trial, [])
        if recent and (names <= recent[-1] or names >= recent[-1]):
            return
        if names in recent:
            first, second = (", ".join(sorted(a - b)) for a, b in ((names, recent[-1]), (recent[-1], names)))
            yield Advice(
                "split lines",
                f"The command gives {first} and {second} on separate lines, and each line counts as an iteration. So "
                "max_t, grace_period and a stop on training_iteration come after fewer epochs than their number. "
                "Print one line for each epoch, or match only one in metric_patterns, or set the scheduler's "
                "time_attr to a count that the program prints.",
            )
        recent[:] = [*recent[-1:], names]

    def _about_max_t(self, trial: TrialState) -> Iterator[Advice]:
        if trial.number not in self._cut or not (trial.stop_detail or "").startswith(REACHED_MAX_T):
            return
        scheduler = self._experiment.scheduler
        default = inspect.signature(type(scheduler).__init__).parameters.get("max_t")
        is_default = default is not None and default.default == getattr(scheduler, "max_t", None)
        if is_default or not trial.scored:
            self._has_cut_at_default = True
            yield Advice(
                "max_t",
                f"Trial {trial} {trial.stop_detail}{' (the default)' if is_default else ''}, and was stopped "
                f"{'with steps left' if trial.scored else 'before it reported the metric'}. Every report() counts as "
                f"an iteration. Set {type(scheduler).__name__}'s max_t to the number of reports in a full training, "
                "or its time_attr to a count that you report, such as the epoch.",
            )

    def _about_winner(self) -> Iterator[str]:
        trials = self._state.trials
        if len(self._state.objective) != 1:
            return
        is_class = bool(self._experiment.trainable and self._experiment.trainable.is_class)
        for _, winner, row, _ in ranked(map(own_entry, trials), self._experiment.settings.repeats)[:1]:
            if winner.point_for(row.result):
                return
            if winner.number in self._cut and self._experiment.trainable and not is_class:
                yield (
                    f"The best trial, {winner}, has no checkpoint, and was stopped with steps left "
                    f"({winner.stop_detail}), so any code after its loop did not run. To keep its model, raise that "
                    "limit, or pass checkpoint= with each report."
                )
            elif self._has_cut_at_default or any(trial.checkpoints for trial in trials):
                yield (
                    f"The best trial, {winner}, has no checkpoint of its result at iteration {row.iteration}. "
                    + (
                        "Set checkpoint_at_end or checkpoint_freq."
                        if is_class
                        else "Pass checkpoint= with each report."
                    )
                )

    def _never_asked(self, trial: TrialState) -> Iterator[Advice]:
        """Only if it is like a name that was asked for. Otherwise it may belong to another branch."""
        if not self._experiment.is_define_by_run or trial.stop_reason is not StopReason.COMPLETED:
            return
        for name in trial.current_config.keys() - trial.asked.keys():
            guess = closest(name, trial.asked)
            if guess and re.sub(r"\d", "", guess) != re.sub(r"\d", "", name):  # units_2 is no typo of units_1
                yield Advice(
                    f"never asked for {name}",
                    f"Trial {trial} never asked for {name}, so the value in its config had no effect. "
                    f"Did you mean {guess!r}?",
                )

    def _missing_metric(self, trial: TrialState) -> Advice:
        reported = ", ".join(flatten(trial.last.metrics)) if trial.last else "nothing"
        hint = " A result is a printed line that is a JSON object, or matches metric_patterns."
        hint = sweeps.NOT_LOGGED if self._is_sweep else hint
        return Advice(
            "missing metric",
            f"Trial {trial} ended without a number for {' and '.join(map(repr, self._state.objective.metrics))}, and "
            f"so far no other has one. It reported: {reported}.{hint if self._is_command else ''}",
        )

    def _cannot_pause(self, trial: TrialState) -> Iterator[Advice]:
        if trial.wanted_pause and not trial.checkpoints:
            how = (
                "Write one under TUNER_SAVE_DIR, name it as tuner_checkpoint beside a result, and load it from "
                "TUNER_CHECKPOINT at the start. A Python program may use report(metrics, checkpoint=...) instead."
                if self._is_command
                else "Pass one with report(metrics, checkpoint=...), and start from tuner.get_checkpoint()."
            )
            yield Advice(
                "cannot pause",
                f"{type(self._experiment.scheduler).__name__} could not pause trial {trial}, which has given no "
                f"checkpoint, so it ran on. {how}",
            )


def missing_checkpoint(key: str, trial: TrialState, before: RestartPoint | None) -> str:
    return (
        f"The checkpoint {key} is missing from the experiment's folder, "
        f"so trial {trial} goes back to iteration {before.iteration if before else 0}."
    )


def damaged_checkpoint(key: str, damage: str, place: str, trial: TrialState, before: RestartPoint | None) -> str:
    return (
        f"The checkpoint {key} is damaged: {damage}. It is now in {place}, "
        f"and trial {trial} goes back to iteration {before.iteration if before else 0}."
    )


def ignored_checkpoint(trial: TrialState) -> Advice:
    return Advice(
        "ignored checkpoint",
        f"Trial {trial} had a checkpoint to go on from, but reported without calling "
        "tuner.get_checkpoint() or reading TUNER_CHECKPOINT, so it is counted from iteration 1 again. "
        "Its earlier checkpoints stay in its folder. Load the checkpoint to keep its work.",
    )


def shared_directory(source: str) -> Advice:
    return Advice(
        "shared checkpoint directory",
        f"Trials that run at the same time take their checkpoints from one directory, {source}, so one may "
        "store another's files. Write them to a tempfile.TemporaryDirectory(), or under get_trial_dir().",
    )


def failed_while_stopping(trial: TrialState, failure: Failure) -> Advice:
    return Advice(
        failure.summary, f"Trial {trial} keeps its results, but failed while it was being stopped: {failure.summary}"
    )


def failed_at_full_length(trial: TrialState, summary: str) -> Advice:
    return Advice(
        summary,
        f"Trial {trial} keeps its results, but the code after its last step did not finish, so it may not have "
        f"saved its model: {summary}",
    )


def suspended(seconds: float) -> str:
    return f"The run was suspended for {seconds:.0f} s. That does not count against its time limits."


def backing_off(failures: int, summary: str) -> Advice:
    return Advice(
        "backing off",
        f"There were {failures} failures in a row, the last with {summary}. In case that is an outage, trials now "
        "start after a wait, for up to 50 s in all. To stop at such a streak, set max_consecutive_failures.",
    )


def hung_hook(name: str, seconds: float) -> str:
    return f"{name} has not returned for {seconds:.0f} s, and the experiment waits for it."


def search_changed(changes: list[str], total: int, held: int, related: int) -> str:
    others = f" Of the others, {related} can still guide the searcher, as far as results agree." if related else ""
    return (
        "The search has changed:\n  " + "\n  ".join(changes) + "\n"
        f"{held} of {counted(total, 'earlier config')} lie in the new space, and count in full.{others}"
    )


def extension_failed(trial: TrialState, summary: str) -> str:
    return (
        f"Trial {trial} failed as it was extended, and keeps its results up to iteration {trial.iteration}: {summary}"
    )
