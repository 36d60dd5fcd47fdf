"""Numbers and acknowledges messages, so that each arrives once and in order however often the connection breaks.

A frame is a MessagePack array: its number, the last number that its sender has received, and the message.
A frame numbered 0 only acknowledges. This file does no I/O.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgpack

from tuner.execution.transport.messages import decode, encode

_ACKNOWLEDGE_EVERY = 2**16  # bytes; most are acknowledged sooner, by the next message the other way


class ChannelState(NamedTuple):
    """What another process needs to go on with a channel."""

    sent: int
    received: int
    unacknowledged: list[bytes]


class Channel:
    """One end. It keeps each frame until the other end has acknowledged it."""

    def __init__(self) -> None:
        self._sent = self._received = 0
        self._unacknowledged: deque[bytes] = deque()
        self.unacknowledged_bytes = 0
        self._owed_bytes = 0  # received, and not yet acknowledged
        self._fed_bytes = self._whole_bytes = 0  # on this connection
        self._pack = msgpack.Packer(buf_size=4096).pack
        self._forget_partial_frame()

    @property
    def has_partial_frame(self) -> bool:
        return self._fed_bytes != self._whole_bytes

    def frame(self, message: Any) -> bytes:
        data = self._pack((self._sent + 1, self._received, encode(message)))
        self._sent, self._owed_bytes = self._sent + 1, 0
        self._unacknowledged.append(data)
        self.unacknowledged_bytes += len(data)
        return data

    def feed(self, data: bytes) -> Iterator[Any]:
        """The messages that these bytes complete, without those that have come before."""
        self._frames.feed(data)
        self._fed_bytes += len(data)
        self._owed_bytes += len(data)
        for number, acknowledged, message in self._frames:
            self._whole_bytes = self._frames.tell()
            while len(self._unacknowledged) > self._sent - acknowledged:
                self.unacknowledged_bytes -= len(self._unacknowledged.popleft())
            if number > self._received:
                self._received = number
                yield decode(message)

    def acknowledgement(self) -> bytes:
        """A frame to send if much has come with no message going back, as a trial's output does."""
        if self._owed_bytes < _ACKNOWLEDGE_EVERY:
            return b""
        self._owed_bytes = 0
        return self._pack((0, self._received, b""))

    def reconnect(self) -> bytes:
        """What to send first on a new connection."""
        self._forget_partial_frame()
        return b"".join(self._unacknowledged)

    def state(self) -> ChannelState:
        return ChannelState(self._sent, self._received, list(self._unacknowledged))

    def restore(self, state: ChannelState) -> None:
        self._sent, self._received, self._unacknowledged = state.sent, state.received, deque(state.unacknowledged)
        self.unacknowledged_bytes = sum(map(len, state.unacknowledged))
        if self.has_partial_frame:
            self._forget_partial_frame()

    def _forget_partial_frame(self) -> None:
        self._frames = msgpack.Unpacker(read_size=65536, max_buffer_size=0)  # 0 is no limit
        self._fed_bytes = self._whole_bytes = 0
