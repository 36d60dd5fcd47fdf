"""The trials' files: checkpoints, logs, and each trial's own folder."""

from __future__ import annotations

import glob
import itertools
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from tuner.errors import warn
from tuner.model.checkpoint import Checkpoint
from tuner.model.events import trial_id_of
from tuner.storage import inventory
from tuner.storage.disk import cannot_write, full_disk, is_trouble_under, read_from, sync_path, sync_tree, writing

OUTPUT_LOG, ERROR_LOG = "output.log", "error.txt"
SET_ASIDE = "set_aside"
NOT_STORED = "it is not in the store"  # as the damage of a checkpoint that never arrived there
# A driver that takes a bucket over may lack the last one's latest lines, and so use their attempts' numbers again.
# Its keys have this much more in that place, so that no worker of the last one can write to them.
ATTEMPTS_PER_TAKEOVER = 1_000_000
CHECKPOINT_KEY = re.compile(r"trials/t(\d+)/attempt_(\d+)/checkpoint_(\d+)")


def trial_key(trial: int) -> str:
    return f"trials/{trial_id_of(trial)}"


def checkpoint_key(trial: int, attempt: int, iteration: int) -> str:
    """Each attempt has keys of its own, so a process left from an earlier one harms nothing."""
    return f"{trial_key(trial)}/attempt_{attempt}/checkpoint_{iteration:06d}"


def origin_of(key: str) -> tuple[int, int]:
    """The trial that wrote a checkpoint, and its iteration."""
    match = CHECKPOINT_KEY.fullmatch(key)
    assert match
    return int(match[1]), int(match[3])


def attempt_of(key: str) -> int:
    match = CHECKPOINT_KEY.fullmatch(key)
    assert match
    return int(match[2]) % ATTEMPTS_PER_TAKEOVER


def trials_in(keys: Iterable[str]) -> list[int]:
    found = (key.removeprefix("trials/t") for key in keys)
    return sorted(int(digits) for digits in found if re.fullmatch("[0-9]{5}|[1-9][0-9]{5,}", digits))


def is_kept_by_tuner(name: str) -> bool:
    """Whether this name in a trial's folder is that of a log, or of an attempt's checkpoints."""
    return name in (OUTPUT_LOG, ERROR_LOG) or bool(re.fullmatch(r"attempt_\d+", name))


def own_names(trial_dir: str) -> list[str]:
    """The names of what a trial's code has put in its folder."""
    names = os.listdir(trial_dir) if os.path.isdir(trial_dir) else []
    return sorted(name for name in names if not is_kept_by_tuner(name))


def rename_own_logs(trial_dir: str) -> None:
    """Call it before a copy of a trial's folder is sent, or a file named like one of the driver's logs replaces that.

    The file's text is added to `own_<name>`, which may hold that of earlier attempts.
    """
    for name in (OUTPUT_LOG, ERROR_LOG):
        if os.path.isfile(path := os.path.join(trial_dir, name)):
            with writing(path), open(path, "rb") as new, open(os.path.join(trial_dir, f"own_{name}"), "ab") as own:
                shutil.copyfileobj(new, own)
            os.unlink(path)


class TrialFiles:
    """Checkpoints are written once, by the trial, and deleted only by the driver. Each worker has a copy of this."""

    is_a_folder = True  # so a node that cannot see it has to reach it through the driver

    def __init__(self, root: str, is_durable: bool = True) -> None:
        self.root, self._is_durable = root, is_durable
        self._synced_attempt = ""  # the folders on the way to this one are on the disk

    def new_key(self, trial: int, attempt: int, iteration: int) -> str:
        return checkpoint_key(trial, attempt, iteration)

    def put(self, key: str, fill: Callable[[str], None]) -> None:
        """Have `fill` write a checkpoint into an empty folder, then sync it. Nothing is left behind on failure."""
        path = self.path_of(key)
        self.begin_put(key)
        try:
            fill(path)
            self.finish_put(key)
        except BaseException as error:
            is_disk_fault = isinstance(error, OSError) and is_trouble_under(self.root, error)
            trouble = cannot_write(path, error) if is_disk_fault else full_disk(self.root)  # type: ignore[arg-type]
            self.delete([key])
            if trouble and isinstance(error, Exception):
                raise trouble from error
            raise

    def begin_put(self, key: str) -> None:
        """Make the empty folder, and mark it as unfinished."""
        path = self.path_of(key)
        if os.path.lexists(path):  # from lines that the journal has lost, and copied here after the resume
            warn(f"{key} was there already, unknown to the journal. It is set aside in {self.set_aside([key])}.")
        with writing(path):
            os.makedirs(path)
            try:
                Path(inventory.inventory_path(path)).write_bytes(inventory.BEING_WRITTEN)
            except OSError:
                self.delete([key])
                raise

    def finish_put(self, key: str, listed: bytes | None = None) -> None:
        """Store the checkpoint's inventory, which is taken now unless it is `listed` already, and sync both."""
        path, (attempt, name) = self.path_of(key), os.path.split(key)
        listed = listed or inventory.take_inventory(path)
        if self._is_durable:
            sync_tree(*((self.path_of(attempt), name) if attempt == self._synced_attempt else (self.root, key)))
            self._synced_attempt = attempt
        with open(inventory.inventory_path(path), "r+b") as file:  # it is longer than the mark that it replaces
            file.write(listed)
        if self._is_durable:
            sync_path(file.name)

    def get(self, key: str) -> Checkpoint:
        return Checkpoint(self.path_of(key))

    def exists(self, key: str) -> bool:
        return os.path.isdir(self.path_of(key))

    def expect(self, key: str) -> None:
        """A trial has reported this checkpoint. In a bucket it arrives later, or may be lost on the way."""

    def mark(self) -> int:
        """A number that stands for the checkpoints that have been expected so far."""
        return 0

    def has_settled(self, mark: int) -> bool:
        """Whether each checkpoint up to that `mark` has arrived or is lost."""
        return True

    def settle(self) -> None:
        """Wait until every expected checkpoint has arrived or is lost."""

    def has_arrived(self, key: str) -> bool:
        return True

    def forget(self, key: str) -> None:
        """Stop counting on a checkpoint that a worker has found `NOT_STORED`."""

    def damage(self, key: str) -> str | None:
        """How a checkpoint differs from what was stored, in words."""
        return inventory.find_damage(self.path_of(key))

    def is_unfinished(self, key: str) -> bool:
        """Whether `put` is known not to have returned, so that no `report()` can have."""
        return inventory.is_unfinished(self.path_of(key))

    def delete(self, keys: Iterable[str]) -> None:
        for path in map(self.path_of, keys):
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                os.unlink(inventory.inventory_path(path))

    def move(self, key: str, target: str) -> None:
        """Move a checkpoint to `target`, where it is an ordinary folder."""
        with writing(self.path_of(target)):
            shutil.move(self.path_of(key), self.path_of(target))
        self.delete([key])

    def set_aside(self, keys: Sequence[str], copies: Sequence[str] = ()) -> str:
        """Move checkpoints or trials' folders out of the way, and copy `copies`. Gives the key that they are under."""
        moves = [name for key in keys for name in (key, inventory.inventory_path(key))]
        place = self._place_aside([*moves, *copies])
        for transfer, names in ((_copy, copies), (shutil.move, moves)):
            for name in names:
                source, target = self.path_of(name), self.path_of(f"{place}/{name}")
                if os.path.lexists(source):
                    with writing(target):
                        os.makedirs(os.path.dirname(target), exist_ok=True)
                        transfer(source, target)
        return place

    def write_aside(self, name: str, data: bytes) -> str:
        """Keep data among what is set aside, synced. Gives its key."""
        key = f"{self._place_aside([name])}/{name}"
        path = Path(self.path_of(key))
        with writing(str(path)):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            sync_path(str(path))
            sync_tree(self.root, key)
        return key

    def keys(self, trial: int | None = None, attempt: int | None = None) -> list[str]:
        """The keys of the stored checkpoints: all, or those of one trial or attempt."""
        owner = "trials/t*" if trial is None else trial_key(trial)
        found = glob.glob(f"{owner}/attempt_{attempt or '*'}/checkpoint_[0-9]*", root_dir=self.root)
        return sorted(filter(CHECKPOINT_KEY.fullmatch, found))

    def trials(self) -> list[int]:
        """The numbers of the trials that have a folder."""
        return trials_in(glob.glob("trials/t*", root_dir=self.root))

    def own_files(self, trial: int) -> list[str]:
        """The keys of what the trial's code has put in its folder."""
        return [f"{trial_key(trial)}/{name}" for name in own_names(self.trial_dir(trial))]

    def trial_dir(self, trial: int) -> str:
        return self.path_of(trial_key(trial))

    def log_path(self, trial: int, name: str) -> str:
        return self.path_of(f"{trial_key(trial)}/{name}")

    def append_log(self, trial: int, name: str, text: str) -> None:
        with suppress(OSError):  # if the disk is full, the journal will say so
            os.makedirs(self.trial_dir(trial), exist_ok=True)
            with open(self.log_path(trial, name), "a", encoding="utf-8", errors="replace") as file:
                file.write(text)

    def end_of_log(self, trial: int, name: str, size: int) -> bytes:
        return read_from(self.log_path(trial, name), -size) or b""

    def on_worker(self, scratch: str) -> TrialFiles:
        """The files as a worker's process uses them. `scratch` is a folder of its own, which goes when it does."""
        return self

    def begin_attempt(self, trial: int, attempt: int) -> None:
        """Called by a worker. What earlier attempts left in the trial's folder is there afterwards."""

    def has_unstored(self, trial: int) -> bool:
        """Whether `end_attempt` has files to send, which may take any time."""
        return False

    def end_attempt(self, trial: int) -> None:
        """Called by a worker. Files that are not in the store yet go there now."""

    def path_of(self, key: str) -> str:
        return os.path.join(self.root, key)

    def _place_aside(self, names: Sequence[str]) -> str:
        """A folder named for the present time, in which none of the names is taken."""
        stamp = f"{SET_ASIDE}/{time.strftime('%Y-%m-%d_%H-%M-%S')}"
        places = itertools.chain([stamp], (f"{stamp}_{number}" for number in itertools.count(2)))
        return next(p for p in places if not any(os.path.lexists(self.path_of(f"{p}/{name}")) for name in names))


def _copy(source: str, target: str) -> None:
    """Links stay links. Pipes and sockets hold nothing, and are left out."""
    if os.path.islink(source) or os.path.isfile(source):
        shutil.copy2(source, target, follow_symlinks=False)
    elif os.path.isdir(source):
        os.mkdir(target)
        for name in os.listdir(source):
            _copy(os.path.join(source, name), os.path.join(target, name))
