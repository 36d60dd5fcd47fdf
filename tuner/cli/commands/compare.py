"""`tuner compare`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click

from tuner import text
from tuner.analysis.comparison import COLUMNS, Comparison
from tuner.analysis.tables import columns_of
from tuner.cli.output import aligned, open_output, print_json, say
from tuner.dashboard.comparison import comparison_content
from tuner.dashboard.html import page_html
from tuner.errors import InputError
from tuner.model.objective import show_value


def show_comparison(directories: Sequence[str], as_json: bool, output: str | None) -> None:
    if as_json and output == "-":
        raise InputError("--json and the page would both go to standard output. Give -o the name of a file.")
    comparison = Comparison(directories)
    if output:
        page = page_html(comparison_content(comparison))
        with open_output(output) as file:
            file.write(page)
        if output == "-":
            return
        click.echo(f"Wrote {output}", err=True)
    rows = comparison.rows()
    if as_json:
        print_json(experiments=rows, notes=list(comparison.notes()))
        return
    say(*aligned([("experiment", "state", "goal", "best", "trial", "trials", "failed", "compute"), *map(_cells, rows)]))
    if differing := [name for name in columns_of(rows, ()) if name not in COLUMNS]:
        settings = [[name, *(_setting(row, name) for row in rows)] for name in differing]
        say("", *aligned([["what differs", *comparison.names], *settings]))
    if notes := list(comparison.notes()):
        say("", *notes)


def _cells(row: dict[str, Any]) -> list[str]:
    metrics, modes = ([value] if isinstance(value, str) else value or [] for value in (row["metric"], row["mode"]))
    goal = ", ".join(f"{mode} {metric}" for metric, mode in zip(metrics, modes, strict=True))
    best = ["-", "-"]
    if row["best_trial"]:
        best = [show_value(row["best"]), f"{row['best_trial']} at iter {row['best_iteration']}"]
    counts = [str(row["trials"]), str(row["failed"]), text.duration(row["compute_s"])]
    return [row["experiment"], row["state"], goal or "-", *best, *counts]


def _setting(row: dict[str, Any], name: str) -> str:
    """A long value loses its middle, since paths differ at their ends."""
    shown = str(row.get(name, "-"))
    return shown if len(shown) <= 60 else f"{shown[:28]}…{shown[-31:]}"
