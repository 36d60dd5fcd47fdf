"""Threads for requests. `concurrent.futures` will not do: it stops before a `Study` is closed at exit."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Tasks:
    """Runs tasks in their order, on at most `limit` threads. It keeps the first error."""

    def __init__(self, limit: int) -> None:
        self.error: Exception | None = None
        self._limit, self._threads = limit, 0
        self._waiting = deque[Callable[[], object]]()
        self._changed = threading.Condition()

    def add(self, task: Callable[[], object]) -> None:
        with self._changed:
            self._waiting.append(task)
            if self._threads == self._limit:
                return
            self._threads += 1
        try:
            threading.Thread(target=self._work, name="tuner-bucket", daemon=True).start()
        except RuntimeError:  # from Python 3.12, none starts at exit
            self._work()

    def wait(self, timeout_s: float | None = None) -> bool:
        """Whether all are done."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._threads, timeout_s)

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._waiting:
                    self._threads -= 1
                    self._changed.notify_all()
                    return
                task = self._waiting.popleft()
            try:
                task()
            except Exception as error:
                self.error = self.error or error


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> dict[T, R]:
    results: dict[T, R] = {}
    items, tasks = list(items), Tasks(8)
    if len(items) == 1:
        return {items[0]: function(items[0])}

    def call(item: T) -> Callable[[], None]:
        return lambda: None if tasks.error else results.update({item: function(item)})

    for item in items:
        tasks.add(call(item))
    tasks.wait()
    if tasks.error:
        raise tasks.error
    return results
