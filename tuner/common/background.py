"""Slow calls, off the calling thread."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")
CallSoon = Callable[[Callable[[], None]], None]  # from any thread, has an event loop make a call
_CLOSE_LIMIT_S = 5.0


def call_in_background(function: Callable[[], T], thread_name: str) -> Future[T]:
    """On a daemon thread, unlike a thread pool's, so that Ctrl-C does not wait for the call to end."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name=thread_name, daemon=True).start()
    return future


class BackgroundQueue:
    """Makes calls in order on a daemon thread. Their results are handled, and their errors raised, on the loop."""

    def __init__(self, thread_name: str, call_soon: CallSoon) -> None:
        self._call_soon, self._is_closed = call_soon, False
        self._calls = queue.SimpleQueue[tuple[Callable[[], Any], Callable[[Any], None] | None]]()
        self._thread = threading.Thread(target=self._run, name=thread_name, daemon=True)
        self._thread.start()

    def submit(self, function: Callable[[], T], then: Callable[[T], None] | None = None) -> None:
        self._calls.put((function, then))

    def close(self) -> None:
        """Calls that have not begun are dropped."""
        self._is_closed = True
        self.submit(lambda: None)
        self._thread.join(_CLOSE_LIMIT_S)

    def _run(self) -> None:
        while (call := self._calls.get()) and not self._is_closed:
            self._make(*call)

    def _make(self, function: Callable[[], T], then: Callable[[T], None] | None) -> None:
        try:
            result = function()
        except Exception as error:
            self._call_soon(partial(_raise, error))
        else:
            if then:
                self._call_soon(partial(then, result))


def _raise(error: Exception) -> None:
    raise error
