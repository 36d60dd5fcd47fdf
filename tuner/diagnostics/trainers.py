"""Warnings from the training libraries' callbacks, inside a trial."""

from __future__ import annotations

from collections.abc import Iterable


def not_logged(missing: Iterable[str], logged: Iterable[str]) -> str:
    return (
        f"TuneReportCheckpointCallback is to report {', '.join(missing)}, which the trainer has not logged. "
        f"Name in metrics= what it has logged: {', '.join(logged) or 'nothing so far'}."
    )


def foreign_checkpoint(path: str) -> str:
    return (
        f"TuneReportCheckpointCallback did not save {path}, so it cannot go on from there. Load it yourself, "
        "or leave the checkpoints to the callback."
    )


def trained_again(rounds: int, why: str) -> str:
    return (
        f"This trial cannot load its checkpoint, since {why}. So it trains its first {rounds} rounds again, "
        "with its present config, and reports only the later ones."
    )
