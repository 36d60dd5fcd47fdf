"""Finds results in what a command prints."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from tuner.errors import InputError, brief

MAX_LINE = 2**20  # characters; a longer line is not a result
CHECKPOINT_FIELD = "tuner_checkpoint"  # of a result: the name of the folder that holds its checkpoint
_CHECKPOINT_PATTERN = re.compile(rf"\b{CHECKPOINT_FIELD}=([^\s,;]+)")
_COLOUR = re.compile(r"\x1b\[[0-?]{0,40}[ -/]{0,4}[@-~]")
# How printf, awk and bc write numbers that JSON spells otherwise.
_LOOSE_NUMBER = re.compile(r'("\s{0,8}:\s{0,8})([-+]?(?:nan|inf(?:inity)?|\.\d+(?:e[-+]?\d+)?))(?=\s{0,8}[,}])', re.I)


def compiled(patterns: Any) -> dict[str, re.Pattern[str]]:
    if not isinstance(patterns, Mapping):
        raise InputError(f"must be a dict such as {{loss: 'loss=(\\S+)'}}, got {brief(patterns)}.")
    result = {}
    for name, pattern in patterns.items():
        try:
            result[str(name)] = expression = re.compile(pattern)
        except (re.error, TypeError, OverflowError, RecursionError) as error:
            raise InputError(f"{brief(pattern)} is not a regular expression ({error}). Fix it.", (name,)) from None
        if not expression.groups or not isinstance(expression.pattern, str):
            raise InputError("needs brackets around the number, as in 'loss=(\\S+)'.", (name,))
    return result


class Lines:
    """Splits a stream into lines, in bounded memory. Of one that was redrawn, only the last state counts."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self._partial: str | None = ""  # None in a line that is too long

    def decode(self, data: bytes) -> str:
        return self._decoder.decode(data, final=not data)

    def completed_by(self, text: str) -> Iterator[str]:
        for piece in text.splitlines(keepends=True):
            if self._partial is not None:
                is_redrawn = self._partial.endswith("\r") and piece.strip("\r\n")
                line = piece if is_redrawn else self._partial + piece
                self._partial = line if len(line) <= MAX_LINE else None
            if piece.endswith("\n"):
                yield _COLOUR.sub("", self._partial or "").rstrip()
                self._partial = ""


def result_in(line: str, patterns: Mapping[str, re.Pattern[str]]) -> dict[str, Any]:
    """Empty if the line holds none."""
    if line.startswith("{") and line.endswith("}"):
        for text in (line, _LOOSE_NUMBER.sub(lambda match: match[1] + json.dumps(float(match[2])), line)):
            with suppress(ValueError, RecursionError):
                return dict(json.loads(text))
    matches = ((name, each.search(line)) for name, each in {CHECKPOINT_FIELD: _CHECKPOINT_PATTERN, **patterns}.items())
    found = {name: match[1] for name, match in matches if match and match[1] is not None}
    return {name: text if name == CHECKPOINT_FIELD else _number(text) for name, text in found.items()}


def text_before_result(line: str, patterns: Mapping[str, re.Pattern[str]]) -> str:
    starts = [match.start(1) for pattern in patterns.values() if (match := pattern.search(line)) and match[1]]
    return "" if line.startswith("{") else line[: min(starts, default=0)]


def _number(text: str) -> Any:
    """Text that is no number stays text, so that as the target metric it fails the trial by name."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text.rstrip(",;:.)]}"))
    return text
