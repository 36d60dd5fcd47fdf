"""Asks the scheduler, and checks its answers."""

from __future__ import annotations

from typing import Any

from tuner.common.seeds import keyed_rng
from tuner.common.values import unboxed
from tuner.errors import BadResultError, TunerError, brief
from tuner.model.decision import CONTINUE, Action, Decision
from tuner.model.events import TrialEvent, TrialReported, TrialRewound
from tuner.model.state import ExperimentState
from tuner.model.trial import Status, Trial, TrialState
from tuner.schedulers import PausedTrials, TrialScheduler
from tuner.settings.experiment import Experiment
from tuner.space.tree import plain_config

IGNORED_CHECKPOINT = "it did not load its checkpoint"


class Scheduling:
    """Owns the scheduler. It changes no state: the study records what it answers."""

    def __init__(self, experiment: Experiment, state: ExperimentState) -> None:
        self._experiment, self._state, self._scheduler = experiment, state, experiment.scheduler
        self._decides = type(self._scheduler).decide is not TrialScheduler.decide
        # Making a generator for each result is slow, so a scheduler that draws nothing always gets the same one.
        self._unused_rng = keyed_rng(0, 0, 0, "") if vars(type(self._scheduler)).get("_ignores_rng") else None
        # With repeats, a pause would hold up the searcher, which hears of a config only when they have all ended.
        self._pausing_helps = experiment.settings.repeats == 1

    def observe(self, event: TrialEvent) -> None:
        if type(event) is TrialRewound and event.why == IGNORED_CHECKPOINT:
            self._pausing_helps = False
        try:  # noqa: SIM105
            self._scheduler.observe(event)
        except BadResultError:  # a stop rule ended the trial on this result, so `decide` could not refuse it
            pass

    def decide(self, trial: TrialState, result: TrialReported, can_checkpoint: bool) -> Decision:
        if not self._decides or trial.extension:
            return CONTINUE
        rng = self._unused_rng or keyed_rng(self._experiment.seed, trial.number, result.iteration, "decide")
        can_pause = can_checkpoint and self._pausing_helps
        decide = self._scheduler.decide if can_pause else self._scheduler._decide_without_pausing
        decision = self._decision_from(decide(trial.view, result, rng), "decide", result.iteration)
        return (trial.wanted_pause or decision) if decision.action is Action.CONTINUE else decision

    def next_paused(self, can_create: bool) -> tuple[TrialState, Decision] | None:
        """One of the paused trials, and what to do with it."""
        paused = self._state.paused_views
        view = PausedTrials(paused, can_create, self._state.count(Status.RUNNING, Status.PENDING))
        first = next(iter(view))
        rng = keyed_rng(self._experiment.seed, first.number, first.iteration, "next_trial")
        choice = self._scheduler.next_trial(view, rng)
        if choice is None:
            return None
        chosen, answer = choice if isinstance(choice, tuple) else (choice, CONTINUE)
        if not isinstance(chosen, Trial) or chosen.number not in paused:
            raise self._bad_answer("next_trial", choice, "one of the paused trials")
        trial = self._state.trials[chosen.number]
        return trial, self._decision_from(answer, "next_trial", trial.iteration)

    def _decision_from(self, answer: Any, method: str, iteration: int) -> Decision:
        """A scheduler's answer in plain types, so that the journal gives back just what was applied."""
        if answer is CONTINUE:
            return CONTINUE
        decision = answer if isinstance(answer, Decision) else Decision(answer)
        if not isinstance(decision.action, str) or decision.action not in Action.__members__:
            raise self._bad_answer(method, answer, "a Decision, or one of CONTINUE, STOP and PAUSE")
        action = Action(decision.action)
        if action is Action.CONTINUE:
            return Decision(action, save=decision.save)
        reason = str(decision.reason or f"{type(self._scheduler).__name__} said {action} at iteration {iteration}")
        if action is not Action.EXPLOIT:
            return Decision(action, reason)
        donor = unboxed(decision.donor)
        if type(donor) is not int or not isinstance(decision.config, dict | None):
            raise self._bad_answer("EXPLOIT", answer, "the number of a donor, and a config that is a dict")
        return Decision(action, reason, donor, plain_config(decision.config, self._experiment.objects))

    def donated_checkpoint(self, decision: Decision) -> str:
        trials = self._state.trials
        point = trials[decision.donor].restart if decision.donor in range(len(trials)) else None  # type: ignore[index]
        if point is None:
            raise self._bad_answer("EXPLOIT", decision, "the number of a donor that has a checkpoint")
        return point.key

    def _bad_answer(self, method: str, answer: Any, expected: str) -> TunerError:
        return TunerError(f"{type(self._scheduler).__name__}'s {method} gave {brief(answer)}; it must give {expected}.")
