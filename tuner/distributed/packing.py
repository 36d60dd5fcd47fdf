"""Compression for batches that travel or are stored."""

from __future__ import annotations

import pickle
import struct
from typing import Any

import cloudpickle
import lz4.frame

from tuner.errors import InputError

_SIZE = struct.Struct("<Q")


def pack(value: Any) -> bytes:
    """Pickle a value and compress it with LZ4. Arrays are compressed without being copied first."""
    buffers: list[pickle.PickleBuffer] = []
    parts = [cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append), *(each.raw() for each in buffers)]
    frames = (lz4.frame.compress(part, block_size=lz4.frame.BLOCKSIZE_MAX1MB) for part in parts)
    return b"".join(piece for frame in frames for piece in (_SIZE.pack(len(frame)), frame))


def unpack(data: bytes) -> Any:
    """Restore a value from what `pack` returned. Its arrays are writable.

    This unpickles the data, so unpack only what you trust.
    """
    parts: list[bytearray] = []
    try:
        rest = memoryview(data)
        while rest or not parts:
            end = _SIZE.size + _SIZE.unpack_from(rest)[0]
            parts.append(lz4.frame.decompress(rest[_SIZE.size : end], return_bytearray=True))
            rest = rest[end:]
    except (struct.error, RuntimeError, TypeError) as error:
        raise InputError(f"This is not what pack() gave, or it was cut short ({error}).") from None
    return pickle.loads(parts[0], buffers=parts[1:])
