"""The driver's end of its workers' connections: one wait for messages, background calls and wake-ups.

Nothing here waits for a peer. What one is slow to read is kept until it can be written.
"""

from __future__ import annotations

import errno
import hmac
import os
import secrets
import selectors
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tuner.errors import InputError
from tuner.execution.transport import handshake
from tuner.execution.transport.channel import Channel
from tuner.execution.transport.handshake import ADMITTED, DISMISSED, GREETING, PORT_VARIABLE, PROOF_SIZE, Purpose

_READ, _READ_AND_WRITE = selectors.EVENT_READ, selectors.EVENT_READ | selectors.EVENT_WRITE
_ACCEPT_PAUSE_S = 0.2


def listen_on(host: str) -> socket.socket:
    """A node that is known by an address that is not its own, as behind NAT, listens on all that it has."""
    port, family = os.environ.get(PORT_VARIABLE) or "0", socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        try:
            return socket.create_server((host, int(port)), family=family, backlog=4096)
        except OSError as error:
            if error.errno != errno.EADDRNOTAVAIL:
                raise
            return socket.create_server(("", int(port)), family=family, backlog=4096)
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"The driver cannot listen for its workers on {host}, port {port} ({error}). "
            f"Set {PORT_VARIABLE} to the number of a free port, or unset it."
        ) from None


@dataclass(eq=False, slots=True)
class _Peer:
    """A worker, whether or not it is connected now."""

    number: int
    channel: Channel = field(default_factory=Channel)
    connection: socket.socket | None = None
    unwritten: bytearray = field(default_factory=bytearray)


@dataclass(eq=False, slots=True)
class _Handshake:
    """A connection that has yet to prove that it has the token."""

    connection: socket.socket
    deadline: float
    received: bytes = b""
    proof: bytes = b""  # that it owes, once it has been challenged


class TransportServer:
    """`on_message` and `on_file_connection` are given the worker's number first."""

    def __init__(
        self,
        listening: socket.socket,
        on_message: Callable[[int, Any], None],
        on_file_connection: Callable[[int, socket.socket], None],
    ) -> None:
        self._listening, self._on_message, self._on_file_connection = listening, on_message, on_file_connection
        self.token, self.port = secrets.token_bytes(32), listening.getsockname()[1]
        self._peers: dict[int, _Peer] = {}
        self._handshakes: dict[_Handshake, None] = {}  # oldest first
        self._accepts_again_at: float | None = None
        self._thread = threading.get_ident()
        self._calls: deque[Callable[[], None]] = deque()
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._selector = selectors.DefaultSelector()
        for each in (listening, self._wake_reader, self._wake_writer):
            each.setblocking(False)
        self._selector.register(listening, _READ)
        self._selector.register(self._wake_reader, _READ)

    def admit(self, worker: int) -> None:
        self._peers[worker] = _Peer(worker)

    def dismiss(self, worker: int) -> None:
        """Handle what it has already sent, and refuse it from now on."""
        if peer := self._peers.get(worker):
            while self._read(peer):
                pass
            self._disconnect(peer)
            self._peers.pop(worker, None)

    def is_admitted(self, worker: int) -> bool:
        return worker in self._peers

    def is_connected(self, worker: int) -> bool:
        return worker in self._peers and self._peers[worker].connection is not None

    def send(self, worker: int, message: Any) -> None:
        if peer := self._peers.get(worker):
            self._write(peer, peer.channel.frame(message))

    def wait(self, timeout_s: float) -> None:
        for key, events in self._selector.select(0 if self._calls else timeout_s):
            if type(peer := key.data) is _Peer:
                if events & selectors.EVENT_WRITE and key.fileobj is peer.connection:
                    self._flush(peer)
                self._read(peer)
            elif key.data:
                self._continue_handshake(key.data)
            elif key.fileobj is self._listening:
                self._accept()
            else:
                self._wake_reader.recv(4096)
        for _ in range(len(self._calls)):
            self._calls.popleft()()
        if self._handshakes or self._accepts_again_at:
            self._handle_timeouts(time.monotonic())

    def call_soon(self, call: Callable[[], None]) -> None:
        """From any thread: have `wait` make this call."""
        self._calls.append(call)
        if threading.get_ident() != self._thread:  # `wait` does not block while a call is due
            self.wake()

    def wake(self) -> None:
        with suppress(OSError):
            self._wake_writer.send(b"!")

    def close(self) -> None:
        self._listening.close()  # first, so that a worker that reconnects is refused
        for key in list((self._selector.get_map() or {}).values()):
            key.fileobj.close()  # type: ignore[union-attr]
        self._selector.close()
        self._wake_writer.close()
        self._peers.clear()

    def _accept(self) -> None:
        while True:
            try:
                connection, _ = self._listening.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError:  # no descriptors are left, and the connection stays in the queue until there are
                self._selector.unregister(self._listening)
                self._accepts_again_at = time.monotonic() + _ACCEPT_PAUSE_S
                return
            connection.setblocking(False)
            with suppress(OSError):
                handshake.configure(connection)
            pending = _Handshake(connection, time.monotonic() + handshake.HANDSHAKE_LIMIT_S)
            self._handshakes[pending] = None
            self._selector.register(connection, _READ, pending)

    def _handle_timeouts(self, now: float) -> None:
        while self._handshakes and (oldest := next(iter(self._handshakes))).deadline < now:
            self._end_handshake(oldest).close()
        if self._accepts_again_at and self._accepts_again_at < now:
            self._accepts_again_at = None
            self._selector.register(self._listening, _READ)

    def _continue_handshake(self, pending: _Handshake) -> None:
        size = GREETING.size + (PROOF_SIZE if pending.proof else 0)
        try:
            data = pending.connection.recv(size - len(pending.received))
            pending.received += data
            if not data:
                raise ConnectionResetError
            if len(pending.received) < size:
                return
            if not pending.proof:
                challenge, pending.proof = handshake.challenge_for(self.token, pending.received)
                pending.connection.sendall(challenge)
                return
            if not hmac.compare_digest(pending.received[GREETING.size :], pending.proof):
                raise PermissionError
            purpose, worker, _ = GREETING.unpack_from(pending.received)
            pending.connection.sendall(ADMITTED if worker in self._peers else DISMISSED)
        except BlockingIOError:
            return
        except OSError:
            self._end_handshake(pending).close()
            return
        connection = self._end_handshake(pending)
        if worker not in self._peers:
            connection.close()
        elif purpose == Purpose.FILES:
            self._on_file_connection(worker, connection)
        else:
            self._connect(self._peers[worker], connection)

    def _end_handshake(self, pending: _Handshake) -> socket.socket:
        del self._handshakes[pending]
        self._selector.unregister(pending.connection)
        return pending.connection

    def _connect(self, peer: _Peer, connection: socket.socket) -> None:
        self._disconnect(peer)
        peer.connection = connection
        self._selector.register(connection, _READ, peer)
        self._write(peer, peer.channel.reconnect())

    def _disconnect(self, peer: _Peer) -> None:
        """That says nothing of the worker: Ray reports its death, with the cause."""
        if peer.connection:
            self._selector.unregister(peer.connection)
            peer.connection.close()
            peer.connection = None
            peer.unwritten.clear()

    def _read(self, peer: _Peer) -> bool:
        try:
            data = peer.connection.recv(65536) if peer.connection else b""
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._disconnect(peer)
            return False
        for message in peer.channel.feed(data):
            self._on_message(peer.number, message)
        self._write(peer, peer.channel.acknowledgement())
        return True

    def _write(self, peer: _Peer, data: bytes) -> None:
        if not data or peer.connection is None:
            return
        if peer.unwritten:
            peer.unwritten += data
        elif (written := _write_some(peer.connection, data)) < len(data):
            peer.unwritten += data[written:]
            self._selector.modify(peer.connection, _READ_AND_WRITE, peer)

    def _flush(self, peer: _Peer) -> None:
        assert peer.connection
        del peer.unwritten[: _write_some(peer.connection, peer.unwritten)]
        if not peer.unwritten:
            self._selector.modify(peer.connection, _READ, peer)


def _write_some(connection: socket.socket, data: bytes | bytearray) -> int:
    try:
        return connection.send(data)
    except OSError:  # it is full, or else broken, which the next read finds
        return 0
