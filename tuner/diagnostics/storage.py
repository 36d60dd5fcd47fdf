"""Warnings about a resumed experiment whose folder and journal disagree."""

from __future__ import annotations

from collections.abc import Sequence

from tuner.model.events import trial_id_of


def torn_line(size: int) -> str:
    return f"The journal's last line was cut short, by a crash or a full disk. Its {size} bytes were dropped."


def damaged_tail(line: int, size: int, place: str) -> str:
    return (
        f"The journal was damaged from line {line}, near its end, as a power cut can leave it. Its last {size} bytes "
        f"were set aside in {place}, and the experiment goes on from the lines before them."
    )


def unreported_checkpoints(keys: Sequence[str], place: str) -> str:
    return (
        f"No recorded result names {_counted(keys, 'checkpoint')}, as happens when a trial is killed just after "
        f"saving. That is now set aside in {place}, which you may delete if you do not need it."
    )


def folder_is_ahead(keys: Sequence[str], trials: Sequence[int], place: str) -> str:
    found = [_counted(keys, "checkpoint")] if keys else []
    if trials:
        found.append(f"the files of {_counted([trial_id_of(trial) for trial in trials], 'trial')}")
    return (
        f"The folder holds work that the journal does not know: {' and '.join(found)}. The journal may be an older "
        f"copy, or have lost its end. Nothing was deleted: that work is set aside in {place}, under the same paths. "
        "If you have a newer journal, stop this run, and put that journal and these files back."
    )


def missing_checkpoints(keys: Sequence[str]) -> str:
    return (
        f"The folder lacks {_counted(keys, 'checkpoint')} that the journal names. "
        "If the folder is still being copied, let that finish."
    )


def outage(seconds: float) -> str:
    return f"Trials waited {seconds:.0f} s for the bucket. Nothing was lost, and that time counts against no limit."


def _counted(names: Sequence[str], noun: str) -> str:
    return f"1 {noun} ({names[0]})" if len(names) == 1 else f"{len(names)} {noun}s ({names[0]} to {names[-1]})"
