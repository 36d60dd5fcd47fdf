"""What the loggers share: keeping a copy of the results elsewhere, exact through retries and resumes."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from tuner.analysis.results import Results
from tuner.common.keys import flatten
from tuner.common.values import same
from tuner.errors import TunerError
from tuner.model.events import TrialEnded, TrialReported, TrialStarted
from tuner.model.history import History
from tuner.model.hooks import Callback
from tuner.model.objective import WORST, Objective
from tuner.model.trial import FINISHED, Trial, TrialState, state_of

_PATIENCE_S = 30.0  # at the end, for a logger that makes no progress, or in all after a signal


class Entry(NamedTuple):
    """One result."""

    iteration: int
    time: float
    values: dict[str, float]


class TrialSnapshot(NamedTuple):
    """A trial as it stood. The trial itself changes while the logger's thread is at work."""

    trial_id: str
    name: str
    config: dict[str, Any]  # flat; as it was at the start, or in the end the one that produced the value it counts by
    has_failed: bool
    detail: str
    best: Entry | None  # under scope="all": its best value and iteration, since trackers list only last values
    started: float  # its first start
    ended: float  # or its latest sign of life


class _GivenUp(Exception):
    """Ends the thread of a logger that the driver no longer waits for."""


class AsyncLogger(Callback):
    """Subclasses write on a thread of their own, so a slow server holds up no trial.

    After a failure it stops, and the next run of the experiment fills in what is missing.
    """

    _is_interrupted: Callable[[], bool] = staticmethod(lambda: False)

    def _connect(self, results: Results) -> set[str]:
        """Gives the ids of the trials whose copy is complete."""
        raise NotImplementedError

    def _begin(self, trial: TrialSnapshot, entries: list[Entry]) -> None:
        """Make the copy hold just these entries."""
        raise NotImplementedError

    def _append(self, trial_id: str, entry: Entry) -> None:
        raise NotImplementedError

    def _finish(self, trial: TrialSnapshot) -> None:
        raise NotImplementedError

    def _disconnect(self, results: Results) -> None:
        pass

    def _release(self) -> None:
        """The last call on the thread, also after a failure."""

    def _note_progress(self) -> None:
        """For each round of a loop that may be long."""
        self._progress += 1
        if self._has_stopped:
            raise _GivenUp

    def _watch_interrupts(self, is_interrupted: Callable[[], bool]) -> None:
        self._is_interrupted = is_interrupted

    def setup(self, **info: Any) -> None:
        self._path: str = info["experiment_path"]
        self._entries = History[Entry]()  # of trials that may yet be rewound
        self._configs: dict[str, dict[str, Any]] = {}
        self._begun: dict[str, int] = {}  # by trial, how many keys its config had
        self._tasks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._problem: Exception | None = None
        self._has_stopped = False
        self._progress = 0
        self._started: dict[str, float] = {}
        self._ended: dict[str, float] = {}
        results = Results.load(self._path)
        for event in results.events():
            if isinstance(event, TrialStarted | TrialReported | TrialEnded):
                self._note_time(event.trial_id, event.time)
        self._objective = results.state.objective
        for result, config in results.rows:
            entry = _entry(results.state.trials[result.trial], result.result, config, result.time)
            self._entries[result.trial_id].append(entry)
        finished = [(self._snapshot(t), self._entries_of(t)) for t in results.state.trials if t.status in FINISHED]
        self._tasks.put(partial(self._catch_up, results, finished))
        self._thread = threading.Thread(target=self._work, args=[self._tasks], name="tuner-logger", daemon=True)
        self._thread.start()

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        # An exploit changes the config before the result is passed on.
        self._configs[trial.trial_id] = state_of(trial).current_config
        self._note_time(trial.trial_id, time.time())
        if self._configs[trial.trial_id] or trial.iteration or trial.trial_id in self._begun:
            self._align(trial)  # else it waits for a result, by when an Optuna objective has asked for its values

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        entry = _entry(state_of(trial), result, self._configs[trial.trial_id], time.time())
        self._note_time(trial.trial_id, entry.time)
        self._align(trial)
        self._entries[trial.trial_id].append(entry)
        self._submit(partial(self._append, trial.trial_id, entry))

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._note_time(trial.trial_id, time.time())
        self._align(trial)
        del self._entries[trial.trial_id]
        self._configs.pop(trial.trial_id, None)
        self._submit(partial(self._finish, self._snapshot(state_of(trial))))

    on_trial_error = on_trial_complete

    def on_experiment_end(self, trials: list[Trial], **info: Any) -> None:
        for trial in trials:  # one that this run never came to may have results from an earlier run
            if trial.iteration and not trial.is_finished():
                self._align(trial)
        self._tasks.put(lambda: self._disconnect(Results.load(self._path)))
        self._tasks.put(None)
        try:
            self._wait()
        finally:
            self._has_stopped = True  # or it might write beside the logger of the next run
        self._raise_problem()

    def _wait(self) -> None:
        while True:
            before = self._progress
            self._thread.join(_PATIENCE_S)
            if not self._thread.is_alive():
                return
            if self._is_interrupted() or self._progress == before:
                why = "was not done after" if self._progress > before else "made no progress for"
                self._problem = TimeoutError(f"it {why} {_PATIENCE_S:g} s")
                return

    def _note_time(self, trial_id: str, at: float) -> None:
        self._started.setdefault(trial_id, at)
        self._ended[trial_id] = at

    def _snapshot(self, trial: TrialState) -> TrialSnapshot:
        key, created = trial.trial_id, trial.created.time
        return TrialSnapshot(
            key,
            str(trial),
            flatten(
                trial.counted_config if trial.status in FINISHED else trial.created.config, objects=trial.info.objects
            ),
            trial.error is not None,
            trial.stop_detail or "",
            _best_of(trial, self._objective),
            self._started.get(key, created),
            self._ended.get(key, created),
        )

    def _align(self, trial: Trial) -> None:
        """Callbacks are not told of rewinds, so the trial's iteration shows them."""
        state = state_of(trial)
        keys = len(state.created.config)
        was_rewound = self._entries.rewind(trial.trial_id, trial.iteration)
        if was_rewound or self._begun.get(trial.trial_id) != keys or _ends_with_another_config(state):
            self._begun[trial.trial_id] = keys
            self._submit(partial(self._begin, self._snapshot(state), self._entries_of(state)))

    def _entries_of(self, trial: TrialState) -> list[Entry]:
        """Where the parameters are no longer those of the start, the first steps say what they trained with."""
        entries = list(self._entries[trial.trial_id])
        if not _ends_with_another_config(trial):
            return entries
        first = _numbers(flatten(trial.created.config, "config/", trial.info.objects))
        return [
            each if first.keys() & each.values.keys() else each._replace(values={**first, **each.values})
            for each in entries
        ]

    def _catch_up(self, results: Results, finished: list[tuple[TrialSnapshot, list[Entry]]]) -> None:
        complete = self._connect(results)
        for trial, entries in finished:
            if trial.trial_id not in complete:
                self._begin(trial, entries)
                self._finish(trial)
                self._note_progress()

    def _submit(self, task: Callable[[], None]) -> None:
        if not self._has_stopped:
            self._tasks.put(task)
        self._raise_problem()

    def _raise_problem(self) -> None:
        """On the driver's thread, which turns it into a warning."""
        problem, self._problem = self._problem, None
        if problem:
            raise TunerError(
                f"{type(problem).__name__}: {problem}\nNothing more is logged there in this run, and nothing is lost: "
                "a resume of the experiment fills it in, also after the experiment has finished."
            )

    def _work(self, tasks: queue.SimpleQueue[Callable[[], None] | None]) -> None:
        try:
            while task := tasks.get():
                task()
                self._note_progress()
        except _GivenUp:
            pass
        except Exception as error:
            self._problem, self._has_stopped = error, True
        finally:
            self._release()


def _best_of(trial: TrialState, objective: Objective) -> Entry | None:
    if objective.scope == "all" and (result := trial.scored) and result.scores and WORST not in result.scores:
        values = {f"best_{objective.metrics[0]}": objective.value(result.scores[0]), "best_iteration": result.iteration}
        # At its last step, so that it replaces the best of an attempt that failed.
        return Entry(trial.iteration, trial.last.time if trial.last else result.time, values)
    return None


def _entry(trial: TrialState, result: dict[str, Any], config: dict[str, Any], at: float) -> Entry:
    changed = {} if same(config, trial.created.config) else flatten(config, "config/", trial.info.objects)
    return Entry(result["training_iteration"], at, _numbers({**flatten(result), **changed}))


def _numbers(values: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in values.items() if type(value) in (int, float) and name != "timestamp"}


def _ends_with_another_config(trial: TrialState) -> bool:
    return trial.status in FINISHED and not same(trial.counted_config, trial.created.config)
