"""Where in the user's code a report comes from. It tells a loop's next step from the code after the loop."""

from __future__ import annotations

import re
import sys
import zlib
from collections.abc import Iterable
from types import FrameType

_TRIAL_RUNNERS = ("tuner.execution.trial.attempt", "tuner.distributed.rank")
_WORD = re.compile(r"\b[A-Za-z]{4,}\b")  # shorter ones may be values, such as nan, a unit or a month


def site_of_call() -> int:
    """A number for the lines that led to this call, from the trainable on. It is the same in every process."""
    lines: list[int] = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        module = frame.f_globals.get("__name__") or ""
        if not module.startswith("tuner."):
            lines.append(frame.f_lineno or 0)
        elif lines and module in _TRIAL_RUNNERS:
            break
        frame = frame.f_back
    return hash(tuple(lines)) & 0xFFFFFFFF


class LineSites:
    """For a printed result, the names of its metrics stand in, and the words before them if those are new.

    So `best val_loss=0.1` after many lines of `epoch 3 val_loss=0.1` is a summary, and not another epoch.
    """

    def __init__(self) -> None:
        self.is_summary = False  # whether the latest line was one
        self._wordings: set[int] = set()
        self._is_regular: dict[int, bool] = {}  # by names: whether the last line was worded like an earlier one

    def site(self, names: Iterable[str], text_before: str) -> int:
        plain = zlib.crc32(" ".join(sorted(names)).encode(errors="replace"))
        wording = zlib.crc32(" ".join(_WORD.findall(text_before)).encode(), plain + 1)
        was_regular, self._is_regular[plain] = self._is_regular.get(plain), wording in self._wordings
        self._wordings.add(wording)
        self.is_summary = bool(was_regular) and not self._is_regular[plain]
        return wording if self.is_summary else plain
