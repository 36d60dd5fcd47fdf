"""Writing that survives a power cut, and what to say when writing fails."""

from __future__ import annotations

import errno
import gc
import io
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tuner.errors import StorageError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
DISK_TROUBLE = (*NO_ROOM, errno.EROFS, errno.EIO)
_NEARLY_FULL = 2**18


class CannotWriteError(StorageError):
    """The disk is to blame, and no trial."""


def cannot_write(path: str, error: OSError) -> CannotWriteError:
    if error.errno in NO_ROOM:
        fix = "Everything recorded so far is safe. Free some space, then resume."
    elif error.errno in (errno.EROFS, errno.EACCES, errno.EPERM):
        fix = "The folder is read-only. Make it writable, or use a copy or another storage_path."
    else:
        fix = "Check the path and its disk, then try again."
    return CannotWriteError(f"Cannot write {path}: {error.strerror or error}. {fix}")


def is_trouble_under(folder: str, error: OSError) -> bool:
    """Whether that folder's disk may have caused the error. One that names only other paths is not its doing."""
    paths = [
        os.fsdecode(each) for each in (error.filename, error.filename2) if isinstance(each, str | bytes | os.PathLike)
    ]
    is_inside = (os.path.abspath(path).startswith(os.path.join(folder, "")) for path in paths)
    return error.errno in DISK_TROUBLE and (not paths or any(is_inside))


def full_disk(folder: str) -> CannotWriteError | None:
    """Libraries wrap a failed write in errors of their own, so the state of the disk is the evidence."""
    with suppress(OSError):
        usage, nodes = shutil.disk_usage(folder), os.statvfs(folder)
        # Some mounts give 0 for every size.
        if (usage.free < _NEARLY_FULL and usage.total) or (nodes.f_files and not nodes.f_favail):
            return cannot_write(folder, OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
    return None


@contextmanager
def writing(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise cannot_write(path, error) from error


def read_from(path: str, start: int) -> bytes | None:
    """A negative start counts from the end. None if the file cannot be read."""
    with suppress(OSError), open(path, "rb") as file:
        file.seek(start if start >= 0 else max(os.fstat(file.fileno()).st_size + start, 0))
        return file.read()
    return None


def sync_path(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some filesystems cannot sync a directory
            raise
    finally:
        os.close(descriptor)


def sync_tree(root: str, relative: str) -> None:
    """Sync a folder's contents, and each folder on the way to it from `root`."""
    for folder, _, files in os.walk(os.path.join(root, relative)):
        for name in files:
            if os.path.isfile(path := os.path.join(folder, name)):
                sync_path(path)
        sync_path(folder)
    while relative:
        relative = os.path.dirname(relative)
        sync_path(os.path.join(root, relative))


def replace_atomically(path: str, data: bytes) -> None:
    draft = f"{path}.new"
    with writing(path):
        try:
            with open(draft, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, path)
        finally:
            with suppress(OSError):
                os.unlink(draft)
        sync_path(os.path.dirname(path))


def flush_open_files() -> None:
    """Scripts leave files open, and count on the exit to write them out. A pipe or a socket might block."""
    for each in gc.get_objects():
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(OSError, ValueError):
                if stat.S_ISREG(os.fstat(each.fileno()).st_mode):
                    each.flush()
