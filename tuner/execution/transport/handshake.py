"""How a connection to the driver begins. Each end proves that it has the run's token, which is never sent.

    worker: what the connection is for, its own number, and a nonce
    driver: a nonce, and an HMAC of all that
    worker: another HMAC of the same
    driver: whether it still knows this worker

Every step has a fixed size, and nothing is unpickled before the last.
"""

from __future__ import annotations

import hmac
import os
import socket
import struct
import time
from enum import IntEnum
from typing import NamedTuple

PORT_VARIABLE = "TUNER_PORT"
GREETING = struct.Struct("!BQ16s")
PROOF_SIZE = 32
ADMITTED, DISMISSED = b"+", b"-"
HANDSHAKE_LIMIT_S = 10.0
_NONCE_SIZE = 16
_REFUSED_LIMIT_S = 60.0  # a firewall or a proxy can refuse for a while, with the driver alive behind it
_MAX_RETRY_WAIT_S = 1.0
# So that a connection that has gone silent is replaced within about ten seconds. Not every system has all of them.
_TCP_OPTIONS = {"TCP_NODELAY": 1, "TCP_KEEPIDLE": 4, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 3, "TCP_USER_TIMEOUT": 10_000}


class Purpose(IntEnum):
    CONTROL = 1
    FILES = 2


class DriverGoneError(ConnectionError):
    """The driver has ended, or has no more use for this worker."""


class DriverAddress(NamedTuple):
    """Where one worker finds the driver."""

    host: str
    port: int
    token: bytes
    worker: int
    is_local: bool = False  # on the driver's node, where a refusal can mean only that the driver has gone

    def connect(self, purpose: Purpose) -> socket.socket:
        connected = socket.create_connection((self.host, self.port), HANDSHAKE_LIMIT_S)
        try:
            configure(connected)
            greeting = GREETING.pack(purpose, self.worker, os.urandom(_NONCE_SIZE))
            connected.sendall(greeting)
            challenge = receive_exactly(connected, _NONCE_SIZE + PROOF_SIZE)
            drivers_proof, own_proof = _proofs(self.token, greeting + challenge[:_NONCE_SIZE])
            if not hmac.compare_digest(challenge[_NONCE_SIZE:], drivers_proof):
                raise ConnectionRefusedError("the process on that port is not this run's driver")
            connected.sendall(own_proof)
            if receive_exactly(connected, 1) != ADMITTED:
                raise DriverGoneError("the driver has dismissed this worker")
            connected.settimeout(None)
        except BaseException:
            connected.close()
            raise
        return connected

    def keep_connecting(self, purpose: Purpose, limit_s: float = float("inf")) -> socket.socket:
        """Silence is waited out: if the driver's machine has gone, Ray ends this process."""
        began = unrefused_at = time.monotonic()
        wait_s = 0.01
        while True:
            try:
                return self.connect(purpose)
            except DriverGoneError:
                raise
            except OSError as error:
                now = time.monotonic()
                if not isinstance(error, ConnectionRefusedError):
                    unrefused_at = now
                elif self.is_local or now - unrefused_at > _REFUSED_LIMIT_S:
                    raise DriverGoneError(error) from None
                if now - began > limit_s:
                    raise
            time.sleep(wait_s)
            wait_s = min(2 * wait_s, _MAX_RETRY_WAIT_S)


def challenge_for(token: bytes, greeting: bytes) -> tuple[bytes, bytes]:
    """The driver's step: what it sends, and the proof that must come back."""
    nonce = os.urandom(_NONCE_SIZE)
    own_proof, workers_proof = _proofs(token, greeting + nonce)
    return nonce + own_proof, workers_proof


def configure(connected: socket.socket) -> None:
    connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _TCP_OPTIONS.items():
        if hasattr(socket, name):
            connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def receive_exactly(connected: socket.socket, size: int) -> bytes:
    parts = []
    while size:
        if not (part := connected.recv(size, socket.MSG_WAITALL)):
            raise ConnectionResetError("the other end closed the connection")
        parts.append(part)
        size -= len(part)
    return b"".join(parts)


def _proofs(token: bytes, exchanged: bytes) -> tuple[bytes, bytes]:
    return hmac.digest(token, b"driver" + exchanged, "sha256"), hmac.digest(token, b"worker" + exchanged, "sha256")
