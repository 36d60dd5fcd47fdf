"""Decides which checkpoints are beyond the limits, and holds back the ones that are still needed."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator

from tuner.errors import BadResultError
from tuner.model.events import (
    CheckpointsDropped,
    Event,
    Scores,
    TrialEnded,
    TrialExploited,
    TrialReopened,
    TrialReported,
    TrialRewound,
    TrialsExtended,
)
from tuner.model.objective import WORST, Objective, dominates
from tuner.model.repeats import config_scores, repeats_of
from tuner.model.state import ExperimentState
from tuner.model.trial import RestartPoint, Status, TrialState
from tuner.storage.files import origin_of

Entry = tuple[float, int, int, str]  # score, minus its place in time (so the newer wins a tie), trial, key
Step = tuple[float, int, int, str]  # score, trial, iteration, key
_NO_STEP: Step = (WORST, -1, 0, "")


class _Ranking:
    """The best checkpoints of each trial, and the best of those."""

    def __init__(self, per_trial: int | None, overall: int | None) -> None:
        self._per_trial, self._overall = per_trial, overall
        self._of_trial: dict[int, list[Entry]] = defaultdict(list)
        self._of_all: list[Entry] = []
        self._by_key: dict[str, Entry] = {}

    def add(self, entry: Entry) -> Entry | None:
        """Gives the entry that no longer fits, which may be this one."""
        own = self._of_trial[entry[2]]
        self._by_key[entry[3]] = entry
        bisect.insort(own, entry)
        if self._overall:
            bisect.insort(self._of_all, entry)
        if self._per_trial and len(own) > self._per_trial:
            return self.remove(own[-1][3])
        if self._overall and len(self._of_all) > self._overall:
            return self.remove(self._of_all[-1][3])
        return None

    def remove(self, key: str) -> Entry | None:
        if entry := self._by_key.pop(key, None):
            for entries in (self._of_trial[entry[2]], self._of_all):
                if entries:
                    del entries[bisect.bisect_left(entries, entry)]
        return entry

    def keys_of(self, trial: int) -> list[str]:
        return [entry[3] for entry in self._of_trial.get(trial, ())]


class Retention:
    """A checkpoint that falls out of its ranking is surplus, and goes as soon as nothing needs it.

    Only a trial that has ended for good can show that another's checkpoint will never be the best. One that has
    failed, or that the time budget has cut, may go on after a resume and end with any score.
    """

    def __init__(
        self,
        state: ExperimentState,
        per_trial: int | None,
        overall: int | None,
        ranked_by: Objective,
        repeats: int,
    ) -> None:
        self._state, self._ranked_by, self._repeats = state, ranked_by, repeats
        self._is_limited = bool(per_trial or overall)
        self._ranking = _Ranking(per_trial, overall)
        # What rewinds have left behind is ranked apart, so that it never displaces a checkpoint that counts.
        self._left_behind = _Ranking(per_trial, overall)
        self._newest: dict[int, str] = {}  # by trial
        self._left_at: dict[int, tuple[str, str]] = {}  # by trial: the latest and the furthest that it was rewound from
        self._extended_from: set[str] = set()  # longer training may make a model worse
        self._count = 0
        self._temporary: dict[int, TrialReported] = {}  # by trial, until superseded
        self._surplus: dict[int, set[str]] = defaultdict(set)
        self._to_review: set[int] = set()
        self._recipients: dict[str, set[int]] = defaultdict(set)
        self._donor_of: dict[int, int] = {}
        self._leaders: dict[int, Scores] = {}  # the best final config, or the Pareto front, by first trial
        self._best_step = _NO_STEP  # among final trials

    def observe(self, event: Event) -> None:
        if type(event) is TrialReported:
            if event.checkpoint:
                self._on_checkpoint(event, event.checkpoint)
        elif type(event) is TrialExploited:
            self._review(event.trial)
            self._recipients[event.donated].add(event.trial)
            # Not always the decision's donor, which may pass on a checkpoint that it was given.
            self._donor_of[event.trial] = origin_of(event.donated)[0]
        elif type(event) is TrialEnded:
            self._on_ended(self._state.trials[event.trial])
        elif type(event) is TrialReopened:
            self._review(event.trial)
        elif type(event) is TrialsExtended:
            self._extended_from.update(extension.checkpoint for extension in event.extensions)
        elif type(event) is TrialRewound:
            self._on_rewound(self._state.trials[event.trial])
        elif type(event) is CheckpointsDropped:
            for number, key in event.checkpoints:
                self._forget(number, key)

    def due(self) -> list[tuple[int, str]]:
        """The surplus checkpoints that nothing needs any more."""
        if not self._to_review:
            return []
        due = [
            (number, key)
            for number in sorted(self._to_review)
            if (surplus := self._surplus.get(number))
            for key in sorted(surplus.difference(self._needed(self._state.trials[number])))
            if not self._is_restart_point(key) and key not in self._extended_from
        ]
        self._to_review.clear()
        return due

    def review(self, numbers: Iterable[int]) -> None:
        """Have `due` look at these trials again."""
        self._to_review.update(numbers)

    def _is_restart_point(self, key: str) -> bool:
        """Whether its owner, or a trial that it was donated to, may yet go on from this checkpoint."""
        users = (self._state.trials[number] for number in (origin_of(key)[0], *self._recipients.get(key, ())))
        return any(user.resume_point and user.resume_point.key == key for user in users)

    def _on_checkpoint(self, result: TrialReported, key: str) -> None:
        self._review(result.trial)
        self._newest[result.trial] = key
        if superseded := self._temporary.pop(result.trial, None):
            self._surplus[result.trial].add(superseded.checkpoint or "")
        if result.temporary:
            self._temporary[result.trial] = result
        else:
            self._rank(result, self._ranking)

    def _on_ended(self, trial: TrialState) -> None:
        self._review(trial.number)
        if not _is_final(trial):
            return
        if last := self._temporary.pop(trial.number, None):
            self._rank(last, self._ranking)
        if self._is_limited and (step := _best_step_of(trial)) < self._best_step:
            self._to_review.add(self._best_step[1])
            self._best_step = step
        repeats = repeats_of(trial, self._state.trials, self._repeats)
        if not self._is_limited and not any(self._surplus.get(each.number) for each in repeats):
            return  # with no limit, only temporary checkpoints go
        self._to_review.update(each.number for each in repeats)
        scores = config_scores(each.scores for each in repeats)
        if self._config_is_final(trial) and scores and WORST not in scores:
            self._update_leaders(repeats[0].number, scores)

    def _on_rewound(self, trial: TrialState) -> None:
        number = trial.number
        self._review(number)
        for key in self._ranking.keys_of(number):
            if key not in trial.checkpoints and (entry := self._ranking.remove(key)):
                self._demote(self._left_behind.add(entry))
        if (last := self._temporary.get(number)) and last.checkpoint not in trial.checkpoints:
            self._rank(self._temporary.pop(number), self._left_behind)
        if (newest := self._newest.pop(number, None)) and newest not in trial.checkpoints:
            self._left_at[number] = newest, max(newest, *self._left_at.get(number, (newest,)), key=origin_of)
        if trial.checkpoints:
            self._newest[number] = next(reversed(trial.checkpoints))

    def _update_leaders(self, first: int, scores: Scores) -> None:
        def beats(left: tuple[int, Scores], right: tuple[int, Scores]) -> bool:
            return dominates(left[1], right[1]) or (left[1] == right[1] and left[0] < right[0])

        self._leaders.pop(first, None)
        if any(beats(leader, (first, scores)) for leader in self._leaders.items()):
            return
        for beaten in [leader[0] for leader in self._leaders.items() if beats((first, scores), leader)]:
            del self._leaders[beaten]
            self._to_review.update(range(beaten, beaten + self._repeats))
        self._leaders[first] = scores

    def _rank(self, result: TrialReported, ranking: _Ranking) -> None:
        if not self._is_limited:
            return
        self._count += 1
        try:
            scores = self._ranked_by.scores(result)
        except BadResultError:  # only the experiment's own metric was checked before the line was written
            scores = None
        self._demote(ranking.add((scores[0] if scores else WORST, -self._count, result.trial, result.checkpoint or "")))

    def _demote(self, entry: Entry | None) -> None:
        if entry:
            self._surplus[entry[2]].add(entry[3])
            self._to_review.add(entry[2])

    def _forget(self, number: int, key: str) -> None:
        self._ranking.remove(key)
        self._left_behind.remove(key)
        self._surplus[number].discard(key)
        self._recipients.pop(key, None)
        if (last := self._temporary.get(number)) and last.checkpoint == key:
            del self._temporary[number]

    def _review(self, number: int) -> None:
        """The trial has moved on, which may free a checkpoint of its own or of its donor."""
        self._to_review.update((number, self._donor_of.get(number, number)))

    def _config_is_final(self, trial: TrialState) -> bool:
        repeats = repeats_of(trial, self._state.trials, self._repeats)
        return len(repeats) == self._repeats and all(map(_is_final, repeats))

    def _needed(self, trial: TrialState) -> Iterator[str]:
        """The trial's checkpoints that are the best or may become so, and those that hold work it has yet to redo."""
        yield self._best_step[3]
        if self._is_limited and not _is_final(trial) and trial.status is not Status.ERROR:
            yield min(_best_step_of(trial), self._best_step)[3]
        if not self._config_is_final(trial) or trial.number - trial.created.repeat in self._leaders:
            yield from (point.key for point in self._points_if_it_wins(trial) if point)
        for key in self._left_at.get(trial.number, ()):
            if not _is_final(trial) or trial.iteration < origin_of(key)[1]:
                yield key

    def _points_if_it_wins(self, trial: TrialState) -> Iterator[RestartPoint | None]:
        if trial.scored and trial.status is not Status.ERROR:
            yield trial.point_for(trial.scored)
        if self._state.objective.scope == "all" and not _is_final(trial):
            # Its best result may be the present one, the one that a rewind returns to, or one that is yet to come.
            for result in (trial.scored, trial.resume_point and trial.resume_point.scored, trial.last):
                yield trial.point_before(result.iteration) if result else None


def _is_final(trial: TrialState) -> bool:
    return trial.status is Status.TERMINATED and not trial.before_cut


def _best_step_of(trial: TrialState) -> Step:
    steps = (
        (last.score, trial.number, last.iteration, key)
        for key, point in trial.checkpoints.items()
        if (last := point.last) and last.score is not None and last.score != WORST and not last.temporary
    )
    return min(steps, default=_NO_STEP)
