"""`tuner explain`."""

from __future__ import annotations

from collections.abc import Iterator

from tuner import text
from tuner.analysis import interventions, summary
from tuner.analysis.results import Results
from tuner.analysis.stories import Stories
from tuner.analysis.verdict import verdict_of
from tuner.cli.output import say
from tuner.common.values import same
from tuner.diagnostics.early_results import what_was_learned
from tuner.diagnostics.next_steps import next_steps
from tuner.diagnostics.results import findings_of
from tuner.model.objective import number_in
from tuner.model.outcome import outcome_of
from tuner.model.trial import TrialState


def explain(directory: str, wanted: str | None) -> None:
    results = Results.load(directory)
    if wanted is not None:
        say(*_trial_story(results, results.trial_named(wanted)))
        return
    metrics = results.state.objective.metrics
    values = [number_in(each.scored, name) for each in results.state.trials if each.scored for name in metrics]
    texts = dict(zip(map(repr, values), text.told_apart(values, 6), strict=True))
    changed_before = {count for count, _ in interventions.changes_in(results.state)}
    for trial in results.state.trials:
        if trial.number in changed_before:
            say("--- the search changed here ---")
        say(
            f"{trial} {text.latest_values(trial, metrics, lambda value: texts[repr(value)])}: {_ending(results, trial)}"
        )
    say("", summary.tally(results), *interventions.history_lines(results.state), *summary.headline(results), "")
    if results.scheduler.get("type") == "auto":
        say(*what_was_learned(results), "")
    findings = findings_of(results)
    verdict = verdict_of(results)
    nothing = "nothing beyond the notes above." if verdict and verdict.fields()["notes"] else "nothing looks wrong."
    say("Findings:" if findings else f"Findings: {nothing}", *(f"- {finding}" for finding in findings))
    if steps := next_steps(results):
        say("", "Next steps:")
        for step in steps:
            say(f"- {step.why}", *([f"    {step.command}"] if step.command else []))


def _ending(results: Results, trial: TrialState) -> str:
    """With the word that the tables have for it."""
    ending, outcome = text.ending_of(trial), outcome_of(trial, results.standings.longest)
    return ending if ending.startswith(outcome) else f"{ending} [{outcome}]"


def _trial_story(results: Results, trial: TrialState) -> Iterator[str]:
    objective = results.state.objective
    yield f"{trial} {text.latest_values(trial, objective.metrics)}: {_ending(results, trial)}"
    repeats = results.standings.repeats_of(trial)
    for rank, entry in enumerate(results.ranking if len(objective) == 1 else (), 1):
        if entry.trial in repeats:
            mean = f", for its config's {results.standings.values(entry, objective)}" if results.repeats > 1 else ""
            yield f"Rank: {rank} of {len(results.ranking)}{mean}"
    if trial.extension:
        yield from interventions.unequal_lengths(results.state)
    if trial.number < interventions.first_since_change(results.state):
        yield "It was drawn before the search last changed."
    config = results.configs[trial.number]
    yield f"Config: {text.pairs(config, 10_000)}"
    if not same(config, trial.current_config):
        yield f"Config since then: {text.pairs(trial.current_config, 10_000)}"
    if trial.scored and objective.scope == "all":
        yield f"Best result, at iteration {trial.scored.iteration}: {text.pairs(trial.scored.metrics, 10_000)}"
        if point := trial.point_for(trial.scored):
            yield f"Best checkpoint, of iteration {point.iteration}: {results.files.get(point.key).path}"
    if trial.last:
        yield f"Last result: {text.pairs(trial.last.metrics, 10_000)}"
        yield f"Trained for {text.counted(trial.iteration, 'iteration')}, in {text.duration(trial.last.total_s)}"
    if trial.view.checkpoint:
        yield f"Checkpoint: {trial.view.checkpoint.path}"
    yield from (f"  {line}" for line in results.replay(Stories()).lines[trial.number])
    if trial.error:
        yield f"\n{trial.error.rstrip()}"
