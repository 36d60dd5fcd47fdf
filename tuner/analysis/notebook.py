"""Small pieces of HTML for notebooks. They hold no script, so they show wherever a notebook is rendered."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from tuner import text
from tuner.analysis import summary
from tuner.analysis.results import Results
from tuner.analysis.standings import Standings
from tuner.model.trial import TrialState

_LEADERS = 10


def summary_html(results: Results) -> str:
    leaders = [entry.trial for entry in results.ranking]
    lines = [f"<code>{escape(results.location)}</code>", escape(summary.tally(results))]
    lines += [f"<b>{escape(line)}</b>" for line in summary.headline(results)]
    shown = leaders or results.standings.one_for_each_config(results.state.trials)
    table = table_html(shown[:_LEADERS], results.standings)
    return text.printable(f"<div><p>{'<br>'.join(lines)}</p>{table}</div>")


def table_html(trials: Sequence[TrialState], standings: Standings) -> str:
    if not trials:
        return ""
    own, parameters = standings.columns(trials)
    names, columns = zip(*own, *parameters, strict=True)
    head = "".join(f"<th>{escape(name)}</th>" for name in names)
    rows = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in zip(*columns, strict=True))
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    # These classes keep MathJax from reading a user's dollar signs as mathematics.
    return f'<table class="tex2jax_ignore mathjax_ignore"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
