"""Who is to blame when a worker's process ends in the middle of a job."""

from __future__ import annotations

import re
import signal

import ray

from tuner.execution.ray.worker import Worker
from tuner.model.executor import Failure, FailureSource

_SHOWN_CHARACTERS = 4_000
_FROM_OUTSIDE = (-signal.SIGKILL, -signal.SIGTERM)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether Ray's memory monitor has killed the actor. Only the call that it was running gets Ray's own type."""
    return isinstance(error, ray.exceptions.OutOfMemoryError) or "running low on memory" in str(error)


def cause_of_death(worker: Worker, error: BaseException | None, code: int | None) -> Failure:
    """`error` is Ray's, if the actor died. `code` is the fork server's: 128 and a signal if that ended the trial."""
    output = re.sub(r"\nExtension modules: .*", "", worker.output.recent.decode(errors="replace")).rstrip()
    if is_out_of_memory(error):
        summary = "out of memory: Ray killed the trial's process. Run fewer at once, or reserve `memory`"
        source = FailureSource.MEMORY
    elif "Fatal Python error: " in output:
        crash = output.rpartition("Fatal Python error: ")[2].partition("\n")[0]
        summary, source = f"the trial's process crashed: {crash}", FailureSource.TRIAL
    elif code in _FROM_OUTSIDE or (error and not worker.runs_user_code):
        summary, source = "a process of tuner's that served it was killed", FailureSource.WORKER
    elif code == 128 + signal.SIGKILL:
        summary, source = "the trial's process was killed, perhaps for lack of memory", FailureSource.MEMORY
    elif code and code - 128 in signal.valid_signals():
        summary, source = f"the trial's process was killed: {signal.strsignal(code - 128)}", FailureSource.TRIAL
    elif code:
        summary, source = "the trial's process exited: it called os._exit, or C's exit", FailureSource.TRIAL
    else:  # Ray does not say how an actor's process ended
        summary = "the trial's process died: it called os._exit, or was killed, perhaps for lack of memory"
        source = FailureSource.MEMORY
    parts = (summary, output and f"Its last output:\n{output[-_SHOWN_CHARACTERS:]}", error and f"Ray said: {error}")
    return Failure(summary, "\n\n".join(str(part) for part in parts if part) + "\n", source)
