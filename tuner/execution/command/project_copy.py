"""A command's files as they were when the run began, for nodes that do not see them."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tuner.execution.import_by_name import is_users_file

MAX_BYTES = 50 * 2**20

latest: dict[str, bytes] = {}  # the code and configuration in the copy that this process took last
installed: InstalledCopy | None = None  # in a worker that runs its commands in a copy


class CopiedFile(NamedTuple):
    data: bytes
    is_executable: bool


class ProjectCopy(NamedTuple):
    """All paths are absolute, and the driver's."""

    launch_dir: str
    launch_dir_inode: int
    taken_at: float
    python: str
    files: dict[str, CopiedFile]
    named: list[str]  # by the command
    folders: list[str]
    left_out: dict[str, str]  # each with where it leads, if it is a link
    over_limit: list[str]

    @classmethod
    def take(cls, words: Sequence[str], launch_dir: str) -> ProjectCopy:
        from tuner.execution.project_files import is_code, is_inside, project_root, select

        taken_at, named, near = time.time(), [], [launch_dir]
        for index, word in enumerate(words):
            given = word.rpartition("=")[2]
            path = os.path.normpath(os.path.join(launch_dir, given))
            if not os.path.isfile(path) or not is_users_file(path) or _is_installed_program(path):
                continue
            if is_code(path) or (index == 0 and os.access(path, os.X_OK)):
                near.append(os.path.dirname(path))
            if not os.path.isabs(given) or any(is_inside(path, folder) for folder in near):
                named.append(path)
        selection, files = select([*near, *map(project_root, near)], MAX_BYTES, named), {}
        for path in selection.files:
            with suppress(OSError):
                files[path] = CopiedFile(Path(path).read_bytes(), os.access(path, os.X_OK))
        latest.clear()
        latest.update({path: file.data for path, file in files.items() if is_code(path) or path in named[:1]})
        return cls(
            launch_dir=launch_dir,
            launch_dir_inode=os.stat(launch_dir).st_ino,
            taken_at=taken_at,
            python=sys.executable,
            files=files,
            named=named,
            folders=selection.folders,
            left_out={path: os.path.realpath(path) for path in (*selection.skipped, *selection.over_limit)},
            over_limit=selection.over_limit,
        )

    def install(self, scratch: str) -> None:
        """Unless this node has the files itself, write them under `scratch`, and have commands run there."""
        global installed
        if self._is_on_disk():
            return
        for folder in (*self.folders, *map(os.path.dirname, self.files)):
            os.makedirs(scratch + folder, exist_ok=True)
        for path, file in self.files.items():
            Path(scratch + path).write_bytes(file.data)
            os.chmod(scratch + path, 0o755 if file.is_executable else 0o644)
        for path, target in self.left_out.items():  # the node may have its own, such as a data set
            if found := next(filter(os.path.exists, (path, target)), None):
                with suppress(FileExistsError):
                    os.symlink(found, scratch + path)
        installed = InstalledCopy(self, scratch)

    def _is_on_disk(self) -> bool:
        """An older checkout at the same path does not count. The driver's own folder does, even if edited since."""
        try:
            is_same_folder = os.stat(self.launch_dir).st_ino == self.launch_dir_inode
        except OSError:
            return False
        for path, file in self.files.items():
            # A deletion changes the folder that held the file.
            nearest = next(filter(os.path.exists, [path, *map(str, Path(path).parents)]))
            may_differ = is_same_folder and (nearest == path or path not in self.named)
            if not (may_differ and os.stat(nearest).st_ctime >= self.taken_at - 1) and not file_holds(path, file.data):
                return False
        return True


class InstalledCopy(NamedTuple):
    project: ProjectCopy
    scratch: str

    @property
    def launch_dir(self) -> str:
        return self.scratch + self.project.launch_dir

    def redirected(self, word: str) -> str:
        """An argument that is, or after `=` has, the absolute path of something that was copied."""
        if word == self.project.python and not os.path.exists(word):
            return sys.executable
        match = re.fullmatch(r"([^/]*=)?(/.*)", word)
        path = os.path.normpath(match[2]) if match else None
        if match and (path in self.project.files or path in self.project.folders):
            return f"{match[1] or ''}{self.scratch}{match[2]}"
        return word

    def note_for_error(self) -> str:
        absent = [path for path in self.project.left_out if not os.path.exists(self.scratch + path)]
        names = sorted((os.path.relpath(path, self.project.launch_dir) for path in absent), key=_hidden_last)
        lacks = f" That lacks {', '.join(names[:20])}{' and more' if names[20:] else ''}." if names else ""
        return f"This node does not have the files of {self.project.launch_dir}, so it ran in a copy.{lacks}"


def _hidden_last(name: str) -> tuple[bool, str]:
    return os.path.basename(name).startswith((".", "__")), name


def _is_installed_program(path: str) -> bool:
    """Such as an interpreter, which each node has to have itself."""
    folder = Path(path).parent
    is_in_environment = any((folder.parent / mark).exists() for mark in ("pyvenv.cfg", "conda-meta"))
    return is_in_environment or str(folder) in os.get_exec_path()


def file_holds(path: str, data: bytes) -> bool:
    try:
        return os.path.getsize(path) == len(data) and Path(path).read_bytes() == data
    except OSError:
        return False
