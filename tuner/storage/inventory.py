"""The size and checksum of each file of a checkpoint, kept in a hidden file beside its directory."""

from __future__ import annotations

import errno
import json
import os
from zlib import crc32

from tuner.storage.line_checksum import verify_checksum, with_checksum

BEING_WRITTEN = b"being written\n"  # stands in for the inventory until the checkpoint is complete
_CHUNK_BYTES = 2**20


def inventory_path(checkpoint: str) -> str:
    folder, name = os.path.split(checkpoint)
    return os.path.join(folder, f".{name}.json")


def take_inventory(checkpoint: str) -> bytes:
    """Links are left out: what they lead to may change without harm."""
    paths = (os.path.join(folder, name) for folder, _, names in os.walk(checkpoint) for name in names)
    files = {
        path[len(checkpoint) + 1 :]: (os.path.getsize(path), _checksum_of(path))
        for path in paths
        if os.path.isfile(path) and not os.path.islink(path)
    }
    empty = [os.path.relpath(folder, checkpoint) for folder, *inside in os.walk(checkpoint) if not any(inside)]
    folders = {"folders": empty} if empty and empty != ["."] else {}  # a bucket has no empty folders of its own
    return with_checksum(json.dumps({"files": files, **folders}).encode())


def empty_folders(listed: bytes) -> list[str]:
    try:
        return [name for name in json.loads(listed)["folders"] if not {"", ".."} & set(name.split("/"))]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return []


def is_unfinished(checkpoint: str) -> bool:
    return _read(checkpoint) == BEING_WRITTEN


def find_damage(checkpoint: str) -> str | None:
    """The first file that differs from the inventory, in words. With no readable inventory, nothing is known."""
    if (line := _read(checkpoint)) == BEING_WRITTEN:  # copied from a bucket that it had not wholly reached
        return "it was never completely written"
    try:
        verify_checksum(line)
        files = [(name, int(size), int(checksum)) for name, (size, checksum) in json.loads(line)["files"].items()]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError):
        return None
    for name, size, checksum in files:
        if difference := _difference(os.path.join(checkpoint, name), size, checksum):
            return f"{name} {difference}"
    return None


def _difference(path: str, size: int, checksum: int) -> str | None:
    try:
        found = os.path.getsize(path)
        if found < size:
            return f"is truncated to {found:,} of its {size:,} bytes"
        if found > size or checksum != _checksum_of(path):
            return "has changed since it was saved"
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return "is missing"
    except OSError as error:
        if error.errno == errno.EIO:  # any other, such as a lack of permission, says nothing of the file
            return f"cannot be read ({error.strerror})"
    return None


def _read(checkpoint: str) -> bytes:
    try:
        with open(inventory_path(checkpoint), "rb") as file:
            return file.read()
    except OSError:
        return b""


def _checksum_of(path: str) -> int:
    checksum = 0
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(_CHUNK_BYTES):
            checksum = crc32(chunk, checksum)
    return checksum
