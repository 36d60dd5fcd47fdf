"""`tuner status`."""

from __future__ import annotations

import itertools
from collections import Counter

from tuner.analysis import interventions, summary
from tuner.analysis.analysis import one_or_all
from tuner.analysis.leaders import leaders_of
from tuner.analysis.results import Results
from tuner.analysis.verdict import verdict_of
from tuner.cli.commands.best import leader_lines, winner_fields
from tuner.cli.output import print_json, say
from tuner.diagnostics.commands import Commands
from tuner.model.outcome import Outcome
from tuner.model.trial import Status

_LEADERS = 10
_MAX_LISTED = 5


def show_status(directory: str, as_json: bool) -> None:
    results = Results.load(directory)
    state, objective = results.state, results.state.objective
    leaders = [entry.trial for entry in results.ranking[:_LEADERS]]
    phase = summary.phase(results)
    git = state.fingerprint.get("git")
    git = git if isinstance(git, dict) else None
    if as_json:
        has_best = leaders and len(objective) == 1
        outcomes = summary.outcomes_in(results)
        print_json(
            path=results.location,
            state=phase,
            metric=one_or_all(results.manifest.metric),
            mode=one_or_all(results.manifest.mode),
            elapsed_s=round(state.elapsed_s(), 3),
            max_trials=results.manifest.max_trials,
            num_trials=len(results.state.trials),
            counts={str(status): state.count(status) for status in Status},
            best=winner_fields(results, objective, objective.scope) if has_best else None,
            outcomes={str(outcome): outcomes[outcome] for outcome in Outcome},
            git=git,
            changes=interventions.history_lines(state),
            verdict=(verdict := verdict_of(results)) and verdict.fields(),
            warnings=list(dict.fromkeys(state.notices)),
        )
        return
    total = results.manifest.max_trials
    say(f"Experiment: {results.location}", f"State: {phase}{f' ({results.writer})' if results.writer else ''}")
    if phase == "interrupted":
        say(f"To go on: {Commands(results.manifest, results.location).resume()}")
    if git:
        say(f"Git commit: {str(git.get('commit'))[:12]}{', with uncommitted changes' if git.get('dirty') else ''}")
    say(f"Trials{f' (of {max(total, len(results.state.trials))})' if total else ''}: {summary.tally(results)}")
    say(*interventions.history_lines(state))
    running = itertools.islice(
        (each for each in state.by_status[Status.RUNNING].values() if each not in leaders), _LEADERS
    )
    if results.repeats > 1 and leaders and len(objective) == 1:
        say("", *leader_lines(results, leaders_of(results, _LEADERS, objective), objective.metrics[0]), "")
    elif shown := results.standings.one_for_each_config([*leaders, *running] or state.trials[:_LEADERS]):
        from rich.console import Console

        from tuner.progress.table import trial_table

        console = Console(highlight=False)
        console.width = console.width if console.is_terminal else 200
        console.print("", trial_table(shown, results.standings, console.width), "")
    say(*summary.headline(results))
    errors = Counter(trial.stop_detail for trial in state.by_status[Status.ERROR].values())
    say(*(f"Failed ({count}): {detail}" for detail, count in errors.most_common(_MAX_LISTED)))
    say(*(f"Warning: {notice}" for notice in list(dict.fromkeys(state.notices))[-_MAX_LISTED:]))
