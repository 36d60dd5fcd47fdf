"""What `experiment.json` holds while a driver writes to a bucket, and after one was killed.

Objects cannot be appended to, so the journal is then in parts. The head lists them, and names the manifest and the
writer. One conditional write replaces it, which commits all three. A folder that was copied from a bucket may have one.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated

import msgspec

from tuner.errors import StorageError

PARTS = "journal"  # the folder of the objects that a head names
_START = b'{"format_version":3,"manifest":'  # a release that knows no head refuses this version
_Name = Annotated[str, msgspec.Meta(pattern=r"^journal(/[\w-]+\.jsonl?|\.jsonl)$")]


class Part(msgspec.Struct, frozen=True, array_like=True):
    name: _Name
    size: int | None  # how many of its bytes count; None for all


class Writer(msgspec.Struct, frozen=True):
    token: Annotated[str, msgspec.Meta(pattern=r"^\w+$")]
    pid: int
    host: str

    def __str__(self) -> str:
        return f"pid {self.pid} on host {self.host}"


class Head(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = 3
    manifest: _Name | None  # None while an experiment that never began is being removed
    parts: list[Part]
    writer: Writer | None
    spool: Annotated[str, msgspec.Meta(pattern=r"^\w+$")]  # names the local folder that may hold later lines
    takeovers: int  # how often a driver has followed one that did not end cleanly
    beat: int = 0  # makes each write differ from the last


class MissingPartError(StorageError):
    def __init__(self, path: str) -> None:
        super().__init__(
            f"{path} is missing or cut short, and the experiment needs it. Nothing was changed. If this is a copy "
            "that was made while the experiment ran, copy it again; otherwise restore the file from a backup."
        )


def head_in(data: bytes, path: str) -> Head | None:
    """None if the data is a plain manifest."""
    if not data.startswith(_START):
        return None
    try:
        head = msgspec.json.decode(data, type=Head)
    except msgspec.DecodeError as error:
        raise StorageError(f"{path}: cannot be read ({error}). Restore the file from a backup.") from None
    if head.manifest is None:
        raise StorageError(f"{path} is left from a run that failed before its first trial. Delete it, and start again.")
    return head


def joined(parts: list[Part], contents: Mapping[str, bytes | None], location: str) -> bytes:
    """The journal, from the contents of its parts."""
    pieces = []
    for part in parts:
        if (data := contents[part.name]) is None or len(data) < (part.size or 0):
            raise MissingPartError(f"{location}/{part.name}")
        pieces.append(data[: part.size])
    return b"".join(pieces)
