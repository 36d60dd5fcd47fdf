"""The objects under one URI: the only code that makes requests."""

from __future__ import annotations

import copy
import os
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tuner.errors import InputError
from tuner.storage.bucket.providers import BucketError, Connection, explained
from tuner.storage.disk import writing

T = TypeVar("T")
Version = dict[str, str]  # S3 and Azure compare an ETag, and GCS a generation
RetryPolicy = Callable[[BucketError, float], bool]  # whether to try again, after failing for so many seconds

OUTAGE_LIMIT_S = 15 * 60.0
_BRIEF_S = 3.0
_SMALL_BYTES, _CHUNK_BYTES, _MAX_CHUNKS = 2**18, 8 * 2**20, 9000
_large_uploads = threading.BoundedSemaphore(4)  # each holds a few chunks in memory
_requester: int | None = None  # the process in which obstore's threads were started


class Found(NamedTuple):
    data: bytes
    version: Version
    modified: float  # by the server's clock


class Entry(NamedTuple):
    size: int
    tag: str


class _Conflict(Exception):
    pass


def _retry_briefly(error: BucketError, failing_s: float) -> bool:
    return error.is_transient and failing_s < _BRIEF_S


def is_valid_name(name: str) -> bool:
    return not any(ord(each) < 32 or each == "\x7f" or "\ud800" <= each <= "\udfff" for each in name)


class Bucket:
    """Keys are relative to `location`. Nothing is imported or started before the first request."""

    def __init__(self, location: str) -> None:
        scheme, _, bucket, *names = location.split("/")
        self.location, self._prefix = location, "".join(f"{name}/" for name in names)
        self._connection = Connection(scheme[:-1], bucket)
        self._should_retry: RetryPolicy = _retry_briefly
        self.check: Callable[[], object] = lambda: None

    def with_retries(self, should_retry: RetryPolicy, check: Callable[[], object] = lambda: None) -> Bucket:
        """`check` is called before each request, and may wait or raise."""
        other = copy.copy(self)
        other._should_retry, other.check = should_retry, check
        return other

    def get(self, key: str, is_bulk: bool = False) -> Found | None:
        def get(client: Any) -> Found:
            result = client.get(self._prefix + key)
            meta = result.meta
            return Found(bytes(result.bytes()), _version_in(meta), meta["last_modified"].timestamp())

        return self._request("read", get, is_bulk)

    def read(self, key: str) -> bytes | None:
        found = self.get(key, is_bulk=True)
        return found.data if found else None

    def read_from(self, key: str, start: int) -> bytes | None:
        """A negative start counts from the end. The size is asked first, since Azure takes no such range."""

        def read(client: Any) -> bytes:
            size = client.head(self._prefix + key)["size"]
            first = start if start >= 0 else max(size + start, 0)
            return bytes(client.get_range(self._prefix + key, start=first, end=size)) if first < size else b""

        return self._request("read", read, is_bulk=True)

    def version_of(self, key: str) -> Version | None:
        return self._request("read", lambda client: _version_in(client.head(self._prefix + key)))

    def put(self, key: str, data: bytes) -> Version:
        return self._put(key, data, "overwrite")

    def put_if(self, key: str, data: bytes, version: Version | None) -> Version | None:
        """Write only if the object has that version, or with None if there is none. Gives None if it is refused."""
        try:
            return self._put(key, data, version or "create")
        except _Conflict:  # perhaps with this very write, whose first answer was lost
            found = self.get(key, is_bulk=len(data) > _SMALL_BYTES)
            return found.version if found and found.data == data else None

    def upload(self, key: str, path: str) -> str:
        """Gives the object's tag."""
        if (size := os.path.getsize(path)) <= _SMALL_BYTES:
            return self.put(key, Path(path).read_bytes()).get("e_tag", "")
        options = {"chunk_size": max(_CHUNK_BYTES, size // _MAX_CHUNKS), "max_concurrency": 4}
        with _large_uploads:
            result = self._write(lambda client: client.put(self._prefix + key, Path(path), **options), is_bulk=True)
        return result["e_tag"] or ""

    def download(self, key: str, path: str) -> None:
        """If the object is not there, no file is made."""

        def download(client: Any) -> None:
            chunks = client.get(self._prefix + key).stream(min_chunk_size=2**20)
            with writing(path):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                file = open(path, "wb")  # noqa: SIM115
            with file:
                for chunk in chunks:
                    with writing(path):
                        file.write(chunk)
                        file.flush()

        self._request("read", download, is_bulk=True)

    def copy(self, key: str, target: str) -> None:
        self._request("write to", lambda client: client.copy(self._prefix + key, self._prefix + target), is_bulk=True)

    def delete(self, keys: Iterable[str]) -> None:
        paths = [self._prefix + key for key in keys]
        if len(paths) > 1 and self.location.startswith("s3:"):  # it takes many at once, and ignores missing ones
            self._request("write to", lambda client: client.delete(paths), is_bulk=len(paths) > 100)
            return
        for path in paths:
            self._request("write to", lambda client, path=path: client.delete(path))  # type: ignore[misc]

    def under(self, folder: str) -> dict[str, Entry]:
        """Every object in a folder, at any depth."""
        return self._entries(self._request("read", lambda client: client.list(self._prefix + folder).collect()) or [])

    def children(self, folder: str = "") -> tuple[dict[str, Entry], list[str]]:
        """The objects directly in a folder, and its folders."""
        found = self._request("read", lambda client: client.list_with_delimiter(self._prefix + folder or None))
        if found is None:
            return {}, []
        return self._entries(found["objects"]), [name[len(self._prefix) :] for name in found["common_prefixes"]]

    def _entries(self, objects: Iterable[Any]) -> dict[str, Entry]:
        entries = {each["path"][len(self._prefix) :]: Entry(each["size"], each["e_tag"] or "") for each in objects}
        folders = {os.path.dirname(key) for key in entries}  # some tools store an empty object for each
        return {key: entry for key, entry in entries.items() if entry.size or key not in folders}

    def _put(self, key: str, data: bytes, mode: str | Version) -> Version:
        def put(client: Any) -> Any:
            return client.put(self._prefix + key, data, mode=mode, use_multipart=False)

        return _version_in(self._write(put, len(data) > _SMALL_BYTES, is_conditional=mode != "overwrite"))

    def _write(self, call: Callable[[Any], Any], is_bulk: bool, is_conditional: bool = False) -> Any:
        if (result := self._request("write to", call, is_bulk)) is None:
            raise _Conflict if is_conditional else BucketError(f"Cannot write to {self.location}: it is not there.")
        return result

    def _request(self, verb: str, call: Callable[[Any], T], is_bulk: bool = False) -> T | None:
        """None if the object is not there."""
        _refuse_fork(self.location)
        failing_s, pause_s = 0.0, 0.01
        while True:
            self.check()
            began, problem = time.monotonic(), None
            try:
                return call(self._connection.client(is_bulk))
            except BucketError as error:
                problem = error
            except Exception as error:
                if type(error).__name__ in ("AlreadyExistsError", "PreconditionError"):
                    raise _Conflict from None
                if not isinstance(error, OSError) and "obstore" not in type(error).__module__:
                    raise
                problem = explained(error, self.location, verb)
            if problem is None:
                return None
            # Counted by the tries, since the machine may have slept during one.
            failing_s += min(time.monotonic() - began, 120)
            if not self._should_retry(problem, failing_s):
                raise problem
            time.sleep(pause_s)
            failing_s, pause_s = failing_s + pause_s, min(pause_s * 3, 1.0)


def _version_in(meta: Any) -> Version:
    return {name: meta[name] for name in ("e_tag", "version") if meta[name]}


def _refuse_fork(location: str) -> None:
    """A request from a fork would hang, and can hang its parent too."""
    global _requester
    _requester = _requester or os.getpid()
    if _requester != os.getpid():
        raise InputError(
            f"{location} cannot be reached from a fork of a process that has used a bucket. Read it before the fork, "
            'or start the process with multiprocessing.get_context("spawn").'
        )
