"""A worker's end of its control connection. A thread listens on it, because user code holds the main thread."""

from __future__ import annotations

import _thread
import os
import queue
import select
import socket
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from tuner.execution.transport.channel import Channel, ChannelState
from tuner.execution.transport.handshake import DriverAddress, DriverGoneError, Purpose
from tuner.execution.transport.messages import Abort
from tuner.execution.transport.output_capture import OutputCapture
from tuner.model.executor import Message, Reply

_OUTPUT_INTERVAL_MS = 200
_MAX_UNACKNOWLEDGED = 2**20  # bytes; beyond this a sender reads the acknowledgements itself


class Handover(NamedTuple):
    """Given by a process that has used the connection to the one that uses it next."""

    channel: ChannelState
    needs_reconnect: bool  # the socket that they share is no longer the one in use, or is halfway through a frame


class DriverClient:
    """Whoever reads makes a new connection when this one breaks. Senders never notice."""

    def __init__(self, address: DriverAddress, connected: socket.socket, capture: OutputCapture) -> None:
        self._address, self.capture = address, capture
        self._channel = Channel()
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._lock = threading.Lock()  # of the channel, the socket and the capture
        self._is_listening = self._is_aborted = self._has_reconnected = False
        self._socket, self._is_broken = connected, False
        self._poll = select.poll()
        self._poll.register(connected, select.POLLIN)

    @property
    def descriptor(self) -> int:
        return self._socket.fileno()

    def listen(self, on_abort: Callable[[], None], on_hang_up: Callable[[], None]) -> None:
        """From now on the connection is this process's alone: a fork that the trial makes closes it."""

        def run() -> None:
            while True:
                if self._is_aborted:
                    self._is_aborted = False
                    on_abort()
                if not self._read():
                    on_hang_up()

        self._is_listening, self._has_reconnected = True, False
        os.register_at_fork(after_in_child=self.close)
        _thread.start_new_thread(run, ())  # not a `Thread`, whose start would wait for it

    def receive(self) -> Any:
        """The next message, or None if the driver has gone."""
        while not self._is_listening and self._inbox.empty():
            if not self._read():
                return None
        return self._inbox.get()

    def send(self, *messages: Any, ends_trial: bool = False) -> None:
        """Whatever has been printed goes first, so that it is filed under the right trial."""
        with self._lock:
            self._send(self.capture.empty() if ends_trial else self.capture.take())
            self._send(messages)

    def exchange(self, message: Message) -> Reply:
        self.send(message)
        return self._inbox.get()

    def hand_over(self) -> Handover:
        """This process sends and reads nothing afterwards."""
        self._lock.acquire()
        self._send(self.capture.empty())
        needs_reconnect = self._is_broken or self._has_reconnected or self._channel.has_partial_frame
        return Handover(self._channel.state(), needs_reconnect)

    def take_over(self, handover: Handover) -> None:
        self._channel.restore(handover.channel)
        self._is_broken |= handover.needs_reconnect

    def close(self) -> None:
        self._socket.close()

    def _read(self) -> bool:
        if self._is_broken:
            return self._reconnect()
        if self._poll.poll(_OUTPUT_INTERVAL_MS):
            with self._lock:
                self._take_incoming()
        else:
            self.send()
        return True

    def _take_incoming(self) -> None:
        try:
            data = self._socket.recv(65536, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._is_broken |= not data
        for message in self._channel.feed(data):
            if type(message) is Abort:
                self._is_aborted = True
            else:
                self._inbox.put(message)

    def _reconnect(self) -> bool:
        try:
            connected = self._address.keep_connecting(Purpose.CONTROL)
        except DriverGoneError:
            return False
        with self._lock, connected:
            # Under the old number: a fork server would take a new descriptor for one that the user's imports opened.
            os.dup2(connected.fileno(), self.descriptor, inheritable=False)
            self._is_broken, self._has_reconnected = False, True
            self._write(self._channel.reconnect())
        return True

    def _send(self, messages: Iterable[Any]) -> None:
        for message in messages:
            self._write(self._channel.frame(message))
            if self._channel.unacknowledged_bytes > _MAX_UNACKNOWLEDGED and not self._is_broken:
                self._take_incoming()

    def _write(self, data: bytes) -> None:
        if self._is_broken:
            return
        try:
            self._socket.sendall(data)
        except OSError:
            self._is_broken = True
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # which wakes the reader
