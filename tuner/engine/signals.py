"""Ctrl-C and SIGTERM ask for a clean stop. A second Ctrl-C leaves at once."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable
from typing import Any


class Interrupts:
    def __init__(self) -> None:
        self.signal: int | None = None
        self.on_first: Callable[[], None] = lambda: None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Interrupts:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, frame: Any) -> None:
        if self.signal is None:
            self.signal = number
            self.on_first()
        elif number == signal.SIGINT:
            raise KeyboardInterrupt
