"""Gives each trial in a process the same start, whatever the one before it did."""

from __future__ import annotations

import os
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def clean_slate(directory: str, seed: int) -> Iterator[None]:
    """Run in `directory` with the global generators seeded, and put the process back as it was."""
    import numpy as np

    before = os.getcwd()
    environment, streams = dict(os.environ), (sys.stdout, sys.stderr)
    with suppress(OSError):  # another node may not have it
        os.chdir(directory)
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
    try:
        yield
    finally:
        sys.stdout, sys.stderr = streams
        with suppress(OSError):
            os.chdir(before)
        if dict(os.environ) != environment:
            for name in os.environ.keys() - environment.keys():
                del os.environ[name]
            os.environ.update(environment)
