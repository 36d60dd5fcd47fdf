"""What a rerun shows: whether the winner beats the others, and whether an old value came back."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator
from typing import Any, NamedTuple

from tuner import text
from tuner.analysis.noise import CONFIDENCE, Gap, paired_gap, standard_error
from tuner.analysis.ranking import scores_of
from tuner.analysis.rerun_design import BASELINE, Design
from tuner.analysis.results import Results
from tuner.model.events import StopReason
from tuner.model.objective import WORST
from tuner.model.trial import UNFINISHED, Status, TrialState

_SAME_VALUE = 1e-6  # relative; about what float32 can tell


class PairedTest(NamedTuple):
    """One config against another in one metric, under the seeds for which both have a value."""

    against: int  # a candidate
    metric: int
    pairs: int
    gap: Gap | None  # None without a seed under which both have a value

    @property
    def outcome(self) -> str:
        if self.gap is None or self.pairs < 2:
            return "unknown"
        return "tied" if self.gap.is_tied else "better" if self.gap.size > 0 else "worse"


class Verdict:
    """The winner was chosen before these trials ran, so its luck in the search does not bias these results."""

    def __init__(self, results: Results, design: Design) -> None:
        self._results, self._design, self._objective = results, design, results.state.objective
        self._names = [each.name for each in design.candidates]
        count = design.seeds or 1
        self._trials = [results.state.trials[i * count : (i + 1) * count] for i in range(len(self._names))]

    def compare(self, first: int, other: int, metric: int = 0) -> PairedTest:
        pairs = [
            (a.scores[metric], b.scores[metric])
            for a, b in zip(self._trials[first], self._trials[other], strict=False)
            if a.scores and b.scores and not _why_left_out(a) and not _why_left_out(b)
        ]
        rivals = len(self._names) - 1
        # A pair without the winner was picked after the results were seen, so it is one of all possible pairs.
        family = len(self._objective) * (rivals if 0 in (first, other) else rivals * (rivals + 1) // 2)
        gap = paired_gap([a for a, _ in pairs], [b for _, b in pairs], max(family, 1)) if pairs else None
        return PairedTest(other, metric, len(pairs), gap)

    def compare_trials(self, first: TrialState, other: TrialState) -> PairedTest | None:
        """Their configs' comparison. None for a trial that was added later, and so is of no candidate."""
        candidates = [trial.number // (self._design.seeds or 1) for trial in (first, other)]
        return self.compare(*candidates) if max(candidates) < len(self._names) else None

    def comparisons(self) -> list[PairedTest]:
        others, metrics = range(1, len(self._names)), range(len(self._objective))
        return [self.compare(0, other, metric) for other in others for metric in metrics]

    def lines(self) -> list[str]:
        design = self._design
        how = text.counted(design.seeds, "fresh seed") if design.seeds else "the seeds that the trials had"
        lines = [f"Rerun of {design.source}, under {how}:"]
        lines += [f"  {name}: {self._standing(index)}" for index, name in enumerate(self._names)]
        lines += [f"Note: {note}" for note in (*design.notes, *self._caveats())]
        return [*lines, *(f"Verdict: {sentence}" for sentence in self.sentences())]

    def sentences(self) -> list[str]:
        if not self._objective:
            return ["The experiment has no metric, so there is nothing to judge."]
        if waiting := self._waiting():
            return [f"None yet, with {text.counted(waiting, 'trial')} still to finish."]
        if not self._design.seeds:
            own = [self._reproduction(i) for i, name in enumerate(self._names) if name != BASELINE]
        else:
            own = [] if len(self._names) > 1 else [self._alone()]
        return [*own, *map(self._sentence, self.comparisons())]

    def fields(self) -> dict[str, Any]:
        design, is_done = self._design, not self._waiting()
        return {
            "source": design.source,
            "winner": self._names[0],
            "seeds": list(dict.fromkeys(self._results.manifest.trial_seeds)),
            "confidence": CONFIDENCE,
            "configs": [self._config_fields(index) for index in range(len(self._names))],
            "comparisons": [self._comparison_fields(each) for each in self.comparisons() if is_done],
            "notes": [*design.notes, *self._caveats()],
            "text": " ".join(self.sentences()),
        }

    def _waiting(self) -> int:
        state = self._results.state
        not_created = 0 if state.is_complete else max(len(self._results.manifest.trial_seeds) - len(state.trials), 0)
        return not_created + state.count(*UNFINISHED)

    def _values(self, candidate: int, metric: int = 0) -> list[float]:
        counted = (each.scores for each in self._trials[candidate] if each.scores and not _why_left_out(each))
        return [self._objective.value(scores[metric], metric) for scores in counted]

    def _mean(self, candidate: int, metric: int) -> str:
        values = self._values(candidate, metric)
        error = f" ± {standard_error(values):.2g} over {len(values)} seeds" if len(values) > 1 else ""
        return f"{self._objective.metrics[metric]} {statistics.mean(values):.6g}{error}"

    def _standing(self, candidate: int) -> str:
        trials = self._trials[candidate]
        parts = [self._mean(candidate, i) for i in range(len(self._objective)) if self._values(candidate)]
        reasons = [reason for trial in trials if self._objective and (reason := _why_left_out(trial))]
        parts += [f"{reasons.count(reason)} {reason}" for reason in dict.fromkeys(reasons)]
        span = f"{trials[0]} to {trials[-1]}" if len(trials) > 1 else trials and str(trials[0])
        return ", ".join(parts or ["no value"]) + (f" (here {span})" if span else "")

    def _caveats(self) -> Iterator[str]:
        everyone = range(len(self._names))
        if not self._objective or self._waiting():
            return
        samples = [values for index in everyone if len(values := self._values(index)) > 1]
        if samples and all(len(set(values)) == 1 for values in samples):
            yield (
                "Every seed gave the same value. Either training has no randomness, or your code fixes its own seed, "
                "and then this says nothing about noise. Seed a function with tuner.get_context().get_seed(), and give "
                "a command {trial_seed}, as in: tuner rerun DIR --set 'command=... --seed {trial_seed}'."
            )
        lengths = [max((t.iteration for t in trials if not _why_left_out(t)), default=0) for trials in self._trials]
        if len(set(lengths) - {0}) > 1:
            listed = ", ".join(f"{name} {length}" for name, length in zip(self._names, lengths, strict=True) if length)
            yield f"They trained for different numbers of iterations: {listed}."

    def _alone(self) -> str:
        winner = self._design.candidates[0]
        if not self._values(0):
            return f"{winner.name} gave no value: {self._standing(0)}."
        means = ", ".join(self._mean(0, index) for index in range(len(self._objective)))
        was = f", against {_listed(winner.values)} in the search" if winner.values else ""
        return f"{winner.name} has {means}{was}. To compare it with something, give a baseline or top."

    def _sentence(self, comparison: PairedTest) -> str:
        winner, other, gap = self._names[0], self._names[comparison.against], comparison.gap
        metric, planned = self._objective.metrics[comparison.metric], self._design.seeds or 1
        if gap is None:
            return f"{winner} cannot be compared with {other}: under no seed did both finish with a finite {metric}."
        lost = f" It leaves out {planned - comparison.pairs} of {planned} seeds, under which one of them has no value."
        lost = lost if comparison.pairs < planned else ""
        lead = f"is {'ahead' if gap.size > 0 else 'behind'} by {abs(gap.size):.3g}" if gap.size else "is level"
        if comparison.outcome == "unknown":
            return (
                f"One seed cannot tell {winner} from {other}. It {lead} in {metric}, which may be noise: "
                f"rerun with seeds, such as 5.{lost}"
            )
        low, high = (gap.low, gap.high) if gap.size >= 0 else (-gap.high, -gap.low)
        family = len(self._objective) * (len(self._names) - 1)
        corrected = f", allowing for {family} comparisons" if family > 1 else ""
        interval = f"({CONFIDENCE:.0%} interval {low:.3g} to {high:.3g}{corrected})"
        if all(len(set(self._values(each, comparison.metric))) == 1 for each in (0, comparison.against)):
            interval = "(only if training has no randomness, since the seeds changed nothing)"
        if gap.is_tied:
            return f"{winner} and {other} are tied. {winner} {lead} in {metric} {interval}.{lost}"
        verb = "beats" if gap.size > 0 else "loses to"
        return f"{winner} {verb} {other} by {abs(gap.size):.3g} in {metric} {interval}.{lost}"

    def _new_values(self, candidate: int) -> list[float] | None:
        """Its values at the iteration of the old ones."""
        wanted = candidate, self._design.candidates[candidate].iteration
        result = next((r for r, _ in self._results.rows if (r.trial, r.iteration) == wanted), None)
        scores = result and scores_of(result, self._objective)
        return self._objective.values(scores) if scores else None

    def _is_reproduced(self, candidate: int) -> bool | None:
        old = self._design.candidates[candidate].values
        if self._design.seeds or not old or self._waiting():
            return None
        new = self._new_values(candidate)
        return bool(new and all(math.isclose(a, b, rel_tol=_SAME_VALUE) for a, b in zip(old, new, strict=False)))

    def _reproduction(self, candidate: int) -> str:
        old, new, trials = self._design.candidates[candidate], self._new_values(candidate), self._trials[candidate]
        failure = f" The rerun failed: {trials[0].stop_detail}" if trials and trials[0].error else ""
        if not old.values:
            return f"{old.name} has no earlier value with this config to reproduce.{failure}"
        was = f"{', '.join(self._objective.metrics)} was {_listed(old.values)} at iteration {old.iteration}"
        if self._is_reproduced(candidate):
            later = f" It then trained on to iteration {trials[0].iteration}."
            later = later if trials[0].last_scored_at > old.iteration and self._objective.scope == "last" else ""
            return f"{old.name} was reproduced: {was}, and is so again.{failure or later}"
        if new is None:
            return f"{old.name} was not reproduced: {was}, and the rerun has no value there.{failure}"
        why = old.caveat or "Either the code or data has changed, or some randomness does not follow the trial's seed."
        return f"{old.name} was not reproduced: {was}, and is now {_listed(new)}.{failure or ' ' + why}"

    def _config_fields(self, candidate: int) -> dict[str, Any]:
        values = self._values(candidate)
        return {
            "name": self._names[candidate].removeprefix("the "),
            "trial_ids": [trial.trial_id for trial in self._trials[candidate]],
            "mean": statistics.mean(values) if values else None,
            "sem": standard_error(values) if len(values) > 1 else None,
            "n": len(values),
            "reproduced": self._is_reproduced(candidate),
        }

    def _comparison_fields(self, comparison: PairedTest) -> dict[str, Any]:
        gap = comparison.gap
        return {
            "against": self._names[comparison.against].removeprefix("the "),
            "metric": self._objective.metrics[comparison.metric],
            "outcome": comparison.outcome,
            "gain": gap.size if gap else None,
            "interval": [gap.low, gap.high] if gap and math.isfinite(gap.high) else None,
            "n": comparison.pairs,
        }


def verdict_of(results: Results) -> Verdict | None:
    return Verdict(results, results.design) if results.design else None


def _why_left_out(trial: TrialState) -> str | None:
    if trial.status is not Status.TERMINATED:
        return "failed" if trial.status is Status.ERROR else "unfinished"
    if trial.stop_reason in (StopReason.TIME_BUDGET, StopReason.USER):
        return "cut short"
    return "without the metric" if not trial.scores else "diverged" if WORST in trial.scores else None


def _listed(values: list[float]) -> str:
    return ", ".join(f"{value:.7g}" for value in values)
