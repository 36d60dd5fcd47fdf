"""What trials printed. It may hold secrets, so it is left out of everything unless it was asked for."""

from __future__ import annotations

import re
from typing import Any

from tuner import text
from tuner.storage.files import OUTPUT_LOG, TrialFiles

_END_BYTES = 20_000
# The two places where an error quotes output. A line that names an exception is kept, as any trial's is.
_QUOTED_END = re.compile(r"Its last output:(?! none$).*", re.DOTALL)
_EXCEPTION = r"([\w.]+Error|[\w.]*Exception|KeyboardInterrupt)(: |$)"
_OWN_WORDS = r", perhaps for lack of memory|\. In case that is an outage|\.( They all have .*)? See \S+ traceback\.$"
_QUOTED_LINE = re.compile(
    rf"(?<=the command exited with code )(\d+): (?!{_EXCEPTION}).*?(?={_OWN_WORDS}|$)", re.MULTILINE
)


def end_of_output(files: TrialFiles, trial: int) -> str:
    data = files.end_of_log(trial, OUTPUT_LOG, _END_BYTES)
    lines = data.decode(errors="replace").split("\n")
    if len(data) == _END_BYTES:
        lines[0] = f"…{lines[0]}"
    # A progress bar writes over its line, and a terminal would show only its last state.
    return text.printable("\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines))


def without_output(value: Any) -> Any:
    """Text, or lists and dicts that hold it."""
    if isinstance(value, str):
        return _QUOTED_LINE.sub(r"\1", _QUOTED_END.sub("Its last output is left out here.", value))
    if isinstance(value, dict):
        return {key: without_output(item) for key, item in value.items()}
    return list(map(without_output, value)) if isinstance(value, list) else value
