"""What the page shows of several experiments."""

from __future__ import annotations

from typing import Any

from tuner.analysis import summary
from tuner.analysis.comparison import COLUMNS, Comparison
from tuner.analysis.results import Results
from tuner.analysis.tables import columns_of
from tuner.dashboard.cells import metric_cell


def comparison_content(comparison: Comparison) -> dict[str, Any]:
    rows, indices = comparison.rows(), range(len(comparison.names))
    return {
        "kind": "comparison",
        "notes": list(comparison.notes()),
        "columns": [*(name for name in columns_of(rows, COLUMNS) if name != "path"), "path"],
        "rows": [_cells(row) for row in rows],
        "goals": [
            {"metric": goal.metrics[0], "mode": goal.modes[0], "records": records}
            for goal in comparison.goals()
            if any(records := [comparison.records(index, goal) for index in indices])
        ],
    }


def listing_row(results: Results) -> dict[str, Any]:
    """Less than a comparison has, since this takes only one reading of the journal."""
    objective, ranking = results.state.objective, results.ranking
    return _cells(
        {
            "state": summary.phase(results),
            "goal": ", ".join(f"{mode} {name}" for name, mode in zip(objective.metrics, objective.modes, strict=True)),
            "best": objective.value(ranking[0].scores[0]) if ranking and len(objective) == 1 else None,
            "trials": len(results.state.trials),
            "elapsed_s": round(results.state.elapsed_s(), 1),
        }
    )


def _cells(row: dict[str, Any]) -> dict[str, Any]:
    return {name: value if type(value) is str else metric_cell(value) for name, value in row.items() if value is not None}
