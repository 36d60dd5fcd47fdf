"""What the page says of an experiment as a whole."""

from __future__ import annotations

import math
import os
from typing import Any

from tuner.analysis import interventions, summary
from tuner.analysis.importance import importance_of
from tuner.analysis.leaders import leaders_in
from tuner.analysis.live import LiveResults
from tuner.analysis.parameters import Parameters
from tuner.analysis.plots.training import copies_in
from tuner.analysis.results import Results
from tuner.analysis.verdict import verdict_of
from tuner.dashboard.cells import config_cell
from tuner.dashboard.output import without_output
from tuner.dashboard.trials import details_of
from tuner.diagnostics.next_steps import next_steps
from tuner.diagnostics.results import findings_of
from tuner.storage.manifest import Manifest

_LEADERS = 20
_MAX_WARNINGS = 10
_MAX_COPIES = 2_000


def overview_of(live: LiveResults) -> dict[str, Any]:
    """The part of the page that is cheap to compute, however large the experiment is."""
    results, state = live.results, live.state
    manifest, objective = results.manifest, state.objective
    leaders = leaders_in(live.ranking, _LEADERS, objective, verdict_of(results)) if len(objective) == 1 else []
    return {
        "name": os.path.basename(results.location),
        "location": results.location,
        "phase": summary.phase(results),
        "goals": list(zip(manifest.metric, manifest.mode, strict=True)),
        "scope": objective.scope,
        "repeats": results.repeats,
        "settings": settings_in_brief(manifest),
        "max_trials": manifest.max_trials,
        "elapsed_s": state.elapsed_s(),
        "compute_s": live.compute.total_s,
        "changes": [count for count, _ in interventions.changes_in(state)],
        "warnings": without_output(list(dict.fromkeys(state.notices[-10 * _MAX_WARNINGS :]))[-_MAX_WARNINGS:]),
        "best": details_of(live, leaders[0].entry.trial, shows_output=False) if leaders else None,
        "leaders": [
            {
                "number": each.entry.trial.number,
                "mean": each.mean,
                "n": each.n,
                "tied": each.tied,
                "is_judged": each.is_judged,
                "sem": each.sem if math.isfinite(each.sem) else None,
            }
            for each in leaders
        ],
    }


def settings_in_brief(manifest: Manifest) -> list[str]:
    """As in ["searcher auto", "scheduler asha", "seed 0"]."""
    specs = {"searcher": manifest.settings.get("search_alg"), "scheduler": manifest.settings.get("scheduler")}
    plugins = [f"{name} {str(spec.get('type')).rpartition(':')[2]}" for name, spec in specs.items() if spec]
    return [*plugins, f"seed {manifest.seed}"]


def scales_of(parameters: Parameters, names: list[str]) -> dict[str, bool]:
    """Whether each is drawn on a log scale, for those whose domains say."""
    scales = {name: [each.log for each in parameters.domains_of(name) if hasattr(each, "log")] for name in names}
    return {name: any(logs) for name, logs in scales.items() if logs}


def insights_of(results: Results) -> dict[str, Any]:
    """The part of the page that needs every result: findings, next steps, importance and lineage."""
    state, verdict = results.state, verdict_of(results)
    findings = findings_of(results)
    if state.objective and not results.ranking and (why := results.why_no_best(state.objective)) not in findings:
        findings.append(why)
    return {
        "phase": summary.phase(results),
        "trials": len(state.trials),
        "findings": without_output(findings),
        "steps": without_output([step._asdict() for step in next_steps(results)]),
        "history": interventions.history_lines(state),
        "verdict": without_output(verdict.lines()) if verdict else [],
        "importance": [(name, importance_of(results, name)._asdict()) for name in state.objective.metrics],
        "lineage": _lineage(results),
    }


def _lineage(results: Results) -> dict[str, Any] | None:
    has_restarts = any(trial.attempts > 1 for trial in results.state.trials)  # without one, no copy has trained
    if not (results.ranking and has_restarts and (copies := copies_in(results))):
        return None
    winner = results.ranking[0].trial
    parameters = Parameters(results.manifest, results.state.info.objects)
    stints = [
        {"number": int(stint.trial_id[1:]), "start": stint.start, "end": stint.end}
        | {"config": {name: config_cell(value) for name, value in parameters.values_of(winner, stint.config).items()}}
        for stint in results.ancestry(winner.view)
    ]
    return {"copies": copies[-_MAX_COPIES:], "stints": stints}
