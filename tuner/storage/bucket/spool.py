"""The folder on a machine's own disk where writes wait for the bucket."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tuner.storage.files import ATTEMPTS_PER_TAKEOVER
from tuner.storage.journal import JOURNAL_FILE

STOPPING_FILE = "stopping"  # tells this machine's workers not to wait for an outage's end


class Run(NamedTuple):
    """What a worker is told of its driver. None of it is secret."""

    spool: str  # on the driver's machine
    lock_text: str
    token: str
    takeovers: int

    def stored_attempt(self, attempt: int) -> int:
        """The number that an attempt has in its checkpoints' keys."""
        return attempt + self.takeovers * ATTEMPTS_PER_TAKEOVER


def spool_root() -> str:
    """Not under /tmp, which a reboot may empty."""
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return os.path.abspath(os.path.expanduser(os.environ.get("TUNER_SPOOL_DIR") or f"{cache}/tuner/spool"))


def spool_of(location: str, name: str) -> str:
    """A copy of the experiment under another URI has the same head, and must not share its spool."""
    digest = hashlib.sha256(location.encode()).hexdigest()[:8]
    return os.path.join(spool_root(), f"{os.path.basename(location)[:40]}-{digest}-{name}")


def with_unsent_lines(journal: bytes, spool: str) -> bytes:
    """The spool's journal, if that goes on from the bucket's."""
    with suppress(OSError):
        if (local := Path(spool, JOURNAL_FILE).read_bytes()).startswith(journal):
            return local
    return journal
