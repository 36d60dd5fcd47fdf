"""Carries files between the experiment's folder and a node that cannot see it.

Each worker has a connection for that, apart from its control messages, and the driver serves it on a thread.
"""

from __future__ import annotations

import os
import pickle
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tuner.execution.transport.handshake import DriverAddress, Purpose, receive_exactly
from tuner.storage.remote_files import Operation, run_operations

_HEADER = struct.Struct("!8sQ")  # the request's id, and the size of what follows
_CLOSE_LIMIT_S = 5.0


class FileClient:
    """Runs operations on the driver. A request that a broken connection has left unanswered is sent again."""

    def __init__(self, address: DriverAddress) -> None:
        self._address, self._pid = address, os.getpid()
        self._connection: socket.socket | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return FileClient, (self._address,)

    def __call__(self, operations: list[Operation]) -> list[Any]:
        if self._pid != os.getpid():  # a fork must not read its parent's answers
            self._pid, self._connection, self._lock = os.getpid(), None, threading.Lock()
        name, request = os.urandom(8), pickle.dumps(operations, 5)
        with self._lock:
            while (data := self._try(name, request)) is None:
                pass
        if isinstance(answer := pickle.loads(data), Exception):
            raise answer
        return answer

    def _try(self, name: bytes, request: bytes) -> bytes | None:
        connection, self._connection = self._connection or self._address.keep_connecting(Purpose.FILES), None
        try:
            _send(connection, name, request)
            _, answer = _receive(connection)
            self._connection = connection
            return answer
        except OSError:
            return None
        finally:
            if self._connection is None:  # also after an interrupt, which leaves it halfway through a request
                connection.close()


@dataclass
class _Client:
    lock: threading.Lock = field(default_factory=threading.Lock)
    last: tuple[bytes, bytes] = (b"", b"")  # the id of its latest request that changed something, and the answer


class FileServer:
    def __init__(self, root: str, is_admitted: Callable[[int], bool]) -> None:
        self._root, self._is_admitted = root, is_admitted
        self._clients: dict[int, _Client] = {}
        self._threads: dict[socket.socket, threading.Thread] = {}

    def serve(self, worker: int, connection: socket.socket) -> None:
        connection.settimeout(None)
        arguments = (worker, self._clients.setdefault(worker, _Client()), connection)
        self._threads[connection] = threading.Thread(target=self._run, args=arguments, name="tuner-files", daemon=True)
        self._threads[connection].start()

    def forget(self, worker: int) -> None:
        self._clients.pop(worker, None)

    def close(self) -> None:
        """The folder's lock is released next, so nothing may be written afterwards."""
        for connection, thread in self._threads.copy().items():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join(_CLOSE_LIMIT_S)

    def _run(self, worker: int, client: _Client, connection: socket.socket) -> None:
        with suppress(OSError), connection:
            while True:
                name, request = _receive(connection)
                with client.lock:  # the thread of an earlier connection may still be at the same request
                    if not self._is_admitted(worker):
                        break
                    answer = client.last[1] if client.last[0] == name else self._answer(client, name, request)
                _send(connection, name, answer)
        del self._threads[connection]

    def _answer(self, client: _Client, name: bytes, request: bytes) -> bytes:
        try:
            results = run_operations(self._root, pickle.loads(request), within="trials")
        except Exception as error:
            return pickle.dumps(error)
        answer = pickle.dumps(results, 5)
        if not any(results):  # the others only read, and can be run again
            client.last = name, answer
        return answer


def _send(connection: socket.socket, name: bytes, data: bytes) -> None:
    connection.sendall(_HEADER.pack(name, len(data)))
    connection.sendall(data)


def _receive(connection: socket.socket) -> tuple[bytes, bytes]:
    name, size = _HEADER.unpack(receive_exactly(connection, _HEADER.size))
    return name, receive_exactly(connection, size)
