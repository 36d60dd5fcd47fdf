"""Checkpoint files: written whole and synced by the trial, deleted only by the driver."""

from __future__ import annotations

import glob
import os
import shutil
import tempfile
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tuner.errors import InputError
from tuner.model.checkpoint import OBJECT_FILE
from tuner.storage.disk import DISK_TROUBLE, cannot_write, full_disk, sync_tree, writing


def write_checkpoint(root: str, relative: str, fill: Callable[[str], None], sync: bool = True) -> None:
    """Have `fill` write into an empty folder, then sync it. Nothing is left behind on failure."""
    path = os.path.join(root, relative)
    shutil.rmtree(path, ignore_errors=True)  # a power cut can lose the line that began an attempt
    with writing(path):
        os.makedirs(path)
    try:
        fill(path)
        if sync:
            sync_tree(root, relative)
    except BaseException as error:
        is_disks = isinstance(error, OSError) and error.errno in DISK_TROUBLE
        trouble = cannot_write(path, error) if is_disks else full_disk(root)  # type: ignore[arg-type]
        shutil.rmtree(path, ignore_errors=True)
        if trouble and isinstance(error, Exception):
            raise trouble from error
        raise


def put_into(folder: str, checkpoint: Any) -> None:
    """Copy a checkpoint's files into the folder; pickle anything else."""
    if hasattr(checkpoint, "as_directory"):
        with checkpoint.as_directory() as source:
            _copy_tree(source, folder)
        return
    import cloudpickle

    with open(os.path.join(folder, OBJECT_FILE), "wb") as file:
        cloudpickle.dump(checkpoint, file)


@contextmanager
def as_directory(checkpoint: Any, scratch: str | None = None) -> Iterator[str | None]:
    """A directory that holds the checkpoint, for another process on this machine to report."""
    if checkpoint is None:
        yield None
    elif hasattr(checkpoint, "as_directory"):
        with checkpoint.as_directory() as folder:
            yield os.path.abspath(folder)
    else:
        with tempfile.TemporaryDirectory(prefix="tuner-", dir=scratch) as folder:
            put_into(folder, checkpoint)
            yield folder


def _copy_tree(source: str, target: str) -> None:
    """Unlike `shutil.copytree`, this lets the first error through as it is, so a full disk is recognised."""
    if os.path.realpath(target).startswith(os.path.join(os.path.realpath(source), "")):
        raise InputError(
            f"The checkpoint directory {source} holds the trial's stored checkpoints, and would be copied "
            "into itself. Write the files to a subfolder or a temporary directory."
        )
    for folder, _, files in os.walk(source, followlinks=True):
        destination = os.path.join(target, os.path.relpath(folder, source))
        os.makedirs(destination, exist_ok=True)
        for name in files:
            shutil.copy(os.path.join(folder, name), destination)


def delete_checkpoints(root: str, paths: Iterable[str]) -> None:
    for relative in paths:
        shutil.rmtree(os.path.join(root, relative), ignore_errors=True)


def stray_checkpoints(root: str, attempts: str, kept: Container[str]) -> list[str]:
    """The checkpoint folders, under the attempts that match a pattern, that the journal does not keep."""
    return [path for path in glob.glob(f"{attempts}/checkpoint_[0-9]*", root_dir=root) if path not in kept]
