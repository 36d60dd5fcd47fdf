"""Keeps two attempts at one trial from running at once."""

from __future__ import annotations

from tuner.model.executor import Job


class AttemptOrder:
    """A trial's next job waits for the exit of its last, which may still be changing or sending the trial's files."""

    def __init__(self) -> None:
        self._running: set[int] = set()  # the trials that have a job on a worker
        self._held: dict[int, Job] = {}  # by trial

    def must_wait(self, job: Job) -> bool:
        return job.trial in self._running

    def hold(self, job: Job) -> None:
        self._held[job.trial] = job

    def withdraw(self, job: Job) -> bool:
        """False if the job was not being held."""
        if self._held.get(job.trial) is not job:
            return False
        del self._held[job.trial]
        return True

    def on_begin(self, job: Job) -> None:
        self._running.add(job.trial)

    def on_exit(self, job: Job) -> Job | None:
        """Gives the job that was waiting for this one, if there is one."""
        self._running.discard(job.trial)
        return self._held.pop(job.trial, None)
