"""Checkpoints on their way to and from the bucket. One has arrived when its inventory has."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tuner.storage import inventory
from tuner.storage.bucket.client import Bucket
from tuner.storage.bucket.threads import in_parallel
from tuner.storage.checkpoints import link_tree
from tuner.storage.disk import writing
from tuner.storage.files import NOT_STORED
from tuner.storage.inventory import BEING_WRITTEN, inventory_path

HEARTBEAT_S = 3.0  # how often a slow upload shows that it goes on
_HEARTBEATS_MISSED = 5


def files_in(folder: str) -> Iterator[str]:
    """Their relative paths. A link to a file counts as that file."""
    for parent, _, names in os.walk(folder):
        paths = (os.path.join(parent, name) for name in names)
        yield from (os.path.relpath(path, folder) for path in paths if os.path.isfile(path))


def heartbeat_key(key: str) -> str:
    """The object that keeps changing while checkpoints of this one's attempt wait to be sent."""
    return f"{os.path.dirname(key)}/.uploading"


def upload(bucket: Bucket, key: str, folder: str) -> None:
    names = list(files_in(folder))
    if len(names) > 1:  # or a part of it would pass for a checkpoint from before there were inventories
        bucket.put_if(inventory_path(key), BEING_WRITTEN, None)
    in_parallel(lambda name: bucket.upload(f"{key}/{name}", os.path.join(folder, name)), names)
    bucket.put(inventory_path(key), Path(inventory_path(folder)).read_bytes())


def wait_for(bucket: Bucket, key: str) -> bytes | None:
    """Its inventory, once that has arrived. None if nobody is sending it."""
    silent_s, pause_s, heartbeat = 0.0, 0.05, None
    while (listed := bucket.read(inventory_path(key))) in (None, BEING_WRITTEN):
        if silent_s > _HEARTBEATS_MISSED * HEARTBEAT_S:
            return None
        time.sleep(pause_s)
        silent_s, pause_s = silent_s + pause_s, min(2 * pause_s, HEARTBEAT_S / 3)  # an outage adds nothing to it
        if silent_s > HEARTBEAT_S and (now := bucket.version_of(heartbeat_key(key))) != heartbeat:
            silent_s, heartbeat = 0.0, now
    return listed


def fetch(bucket: Bucket, key: str, target: str, staged: str | None, waits: bool) -> str | None:
    """Make `target` a copy of the checkpoint, and check it. Gives what is wrong with it, in words."""
    if staged and _try_link(staged, target):
        return None
    listed, keys = bucket.read(inventory_path(key)), bucket.under(key)
    is_from_before_inventories = listed is None and keys
    if listed in (None, BEING_WRITTEN) and not is_from_before_inventories:
        if not waits or (listed := wait_for(bucket, key)) is None:
            return NOT_STORED
        keys = bucket.under(key)
    elif listed is None and (listed := bucket.read(inventory_path(key))) is not None:
        return fetch(bucket, key, target, None, waits)  # its upload began between the two requests
    with writing(target):
        for name in ("", *inventory.empty_folders(listed or b"")):
            os.makedirs(os.path.join(target, name), exist_ok=True)
        Path(inventory_path(target)).write_bytes(listed or b"")
    in_parallel(lambda each: bucket.download(each, target + each[len(key) :]), keys)
    return inventory.find_damage(target)


def _try_link(staged: str, target: str) -> bool:
    """Make `target` from the copy in the spool. That copy goes as soon as it has been sent, its inventory first."""
    with suppress(OSError):
        if (listed := Path(inventory_path(staged)).read_bytes()) != BEING_WRITTEN:
            link_tree(staged, target)
            Path(inventory_path(target)).write_bytes(listed)
            if os.path.exists(inventory_path(staged)) and not inventory.find_damage(target):
                return True
    shutil.rmtree(target, ignore_errors=True)
    return False
