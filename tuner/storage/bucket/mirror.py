"""A local folder that stands for one in the bucket: a trial's own files, or a logger's."""

from __future__ import annotations

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

from tuner.errors import warn
from tuner.storage.bucket.client import Bucket, Entry, is_valid_name
from tuner.storage.bucket.threads import in_parallel
from tuner.storage.bucket.transfers import files_in
from tuner.storage.disk import writing
from tuner.storage.files import is_kept_by_tuner, rename_own_logs

_MIRRORS = "files"


def mirrors_in(spool: str) -> list[str]:
    """The keys of those that are there."""
    root = Path(spool, _MIRRORS)
    found = (str(path.relative_to(root)) for path in (*root.glob("*"), *root.glob("trials/*")) if path.is_dir())
    return [key for key in found if key != "trials" and "." not in key]


class Mirror:
    """A note beside the folder has each file's tag, size and time from when the two last agreed."""

    def __init__(self, bucket: Bucket, spool: str, key: str) -> None:
        self._bucket, self._key, self.path = bucket, key, os.path.join(spool, _MIRRORS, key)
        self._note = Path(f"{self.path}.json")

    @property
    def has_files(self) -> bool:
        return any(files_in(self.path)) or self._note.exists()

    def fetch(self) -> None:
        """What a killed process has left here is sent first."""
        self.send_leftovers()
        if not (entries := self._entries()):
            return
        draft = f"{self.path}.new"
        shutil.rmtree(draft, ignore_errors=True)
        in_parallel(lambda name: self._bucket.download(f"{self._key}/{name}", os.path.join(draft, name)), entries)
        with writing(self.path):
            os.makedirs(draft, exist_ok=True)
            self._write_note({name: [entries[name].tag, *_stamp(draft, name)] for name in files_in(draft)})
            os.rename(draft, self.path)

    def send(self, present: dict[str, Entry] | None = None) -> None:
        """Send what has changed here. Given what is `present` in the bucket, leave what has changed there too."""
        rename_own_logs(self.path)
        agreed = self._read_note()
        stamps = {name: stamp for name in self._names() if (stamp := _stamp(self.path, name))}
        changed = [name for name in {*stamps, *agreed} if stamps.get(name) != agreed.get(name, [None])[1:]]
        if present is not None:
            changed = [name for name in changed if name not in present or present[name].tag in agreed.get(name, ())]

        def upload(name: str) -> None:
            with writing(path := os.path.join(self.path, name)), suppress(FileNotFoundError):
                agreed[name] = [self._bucket.upload(f"{self._key}/{name}", path), *stamps[name]]

        in_parallel(upload, [name for name in changed if name in stamps])
        self._bucket.delete(f"{self._key}/{name}" for name in changed if name not in stamps)
        if changed:
            self._write_note({name: facts for name, facts in agreed.items() if name in stamps})

    def send_leftovers(self) -> None:
        """A later attempt may have run on another machine since."""
        if os.path.isdir(self.path) and self.has_files:
            self.send(self._entries())
        self.remove()

    def remove(self) -> None:
        """The note goes first, or the missing files would look deleted on purpose."""
        self._note.unlink(missing_ok=True)
        shutil.rmtree(self.path, ignore_errors=True)

    def _names(self) -> list[str]:
        names = list(files_in(self.path))
        for name in [name for name in names if not is_valid_name(name)]:
            warn(f"A bucket cannot hold a file named {name!r}, so that file of {self._key} is not kept.")
            names.remove(name)
        return names

    def _entries(self) -> dict[str, Entry]:
        if not self._key.startswith("trials/"):
            entries = self._bucket.under(self._key)
        else:  # its checkpoints may be thousands
            entries, folders = self._bucket.children(self._key)
            for folder in folders:
                entries.update({} if is_kept_by_tuner(os.path.basename(folder)) else self._bucket.under(folder))
        named = {key[len(self._key) + 1 :]: entry for key, entry in entries.items()}
        return {name: entry for name, entry in named.items() if name and not is_kept_by_tuner(name)}

    def _read_note(self) -> dict[str, list[object]]:
        try:
            return json.loads(self._note.read_bytes())
        except (OSError, ValueError):
            return {}

    def _write_note(self, agreed: dict[str, list[object]]) -> None:
        with writing(str(self._note)):
            self._note.write_text(json.dumps(agreed))


def _stamp(folder: str, name: str) -> list[object]:
    with suppress(OSError):
        status = os.stat(os.path.join(folder, name))
        return [status.st_size, status.st_mtime_ns]
    return []
