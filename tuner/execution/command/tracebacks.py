"""Finds the Python exception that ended a command, whatever it printed afterwards."""

from __future__ import annotations

import re

# A launcher or a logger may put a prefix on each line. The second form is the end of a traceback that Rich drew.
_FRAME = re.compile(r'(.{0,80}?)(  File ".*", line \d+|╰─+╯)')
_EXCEPTION = re.compile(r"[^\W\d][\w.<>]*(:( .*)?)?")
_ASIDE = re.compile(r"Exception ignored |Exception in thread |Error in atexit|--- Logging error ---")
# These say only that another process failed, which has printed its own traceback.
_OF_A_LAUNCHER = re.compile(r"[\w.]*(ChildFailedError|CalledProcessError|SignalException|ProcessExitedException)\b")
_RANK = re.compile(r"\[[a-z]*\d+\]")
_MAX_LINES_AFTER = 300  # beyond that, the program has handled the exception and gone on


class ExceptionFinder:
    """Follows one stream, a line at a time with its indentation, in bounded memory."""

    def __init__(self) -> None:
        self.exception: str | None = None
        self._rank: list[str] = []  # of the process that raised it
        self._prefix: str | None = None  # of the lines of the traceback that is being printed
        self._is_aside = False
        self._lines_after = 0
        self._unfinished: str | None = None  # the prefix of an exception whose message is on the next line

    def take(self, line: str) -> None:
        self._lines_after += 1
        if self._lines_after > _MAX_LINES_AFTER:
            self.exception, self._is_aside = None, False
        if self._unfinished is not None and line.strip():
            rest, self._unfinished = _after(self._unfinished, line), None
            if self.exception and rest and rest.strip():
                self.exception += f" {rest.strip()}"
        if frame := _FRAME.match(line):
            self._prefix = frame[1]
        elif _ASIDE.search(line):
            self._is_aside = True
        elif self._prefix is not None and (rest := _after(self._prefix, line)) and not rest[0].isspace():
            self._prefix = None
            if _EXCEPTION.fullmatch(rest):
                self._found(rest, line.removesuffix(rest))
            self._is_aside = False

    def _found(self, exception: str, prefix: str) -> None:
        """The last one counts, as in a chain. But the first rank to fail makes the others fail."""
        rank = _RANK.findall(prefix)
        is_other_rank = bool(rank and self._rank) and rank != self._rank
        if self.exception is None or not (self._is_aside or is_other_rank or _OF_A_LAUNCHER.match(exception)):
            self.exception, self._rank, self._lines_after = exception, rank, 0
            self._unfinished = prefix if exception.endswith(":") else None


def _after(prefix: str, line: str) -> str | None:
    """The rest of a line that has this prefix, whose numbers may be others."""
    match = re.match(re.sub(r"\d+", r"\\d+", re.escape(prefix)), line)
    return line[match.end() :] if match else None
