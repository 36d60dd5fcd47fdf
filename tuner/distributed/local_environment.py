"""Hands a process's environment variables to workers on its node. They hold secrets, so they never go through Ray."""

from __future__ import annotations

import json
import os
import secrets
import tempfile
from contextlib import suppress
from typing import IO, NamedTuple

from tuner.execution.ray.env_vars import inherited_variables


class EnvironmentFile(NamedTuple):
    path: str
    name: str  # tells it from another file at that path, as in a container with process ids of its own

    def read(self) -> dict[str, str]:
        """Empty if this process cannot reach the file."""
        with suppress(OSError):
            if self.name in os.path.realpath(self.path):
                with open(self.path) as file:
                    return json.load(file)
        return {}


def write_environment() -> tuple[EnvironmentFile, IO[str]]:
    """The file lasts while the second value is open. On Linux it is in memory, and cannot outlive this process."""
    name = f"tuner-{secrets.token_hex(8)}"
    file: IO[str]
    if hasattr(os, "memfd_create"):
        file = open(os.memfd_create(name), "w")  # noqa: SIM115
        path = f"/proc/{os.getpid()}/fd/{file.fileno()}"
    else:
        file = tempfile.NamedTemporaryFile("w", prefix=name)  # noqa: SIM115
        path = file.name
    json.dump(inherited_variables(), file)
    file.flush()
    return EnvironmentFile(path, name), file
