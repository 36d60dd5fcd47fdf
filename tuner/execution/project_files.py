"""Chooses which files of the user's project go to a node that lacks it."""

from __future__ import annotations

import itertools
import os
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from tuner.storage.journal import JOURNAL_FILE

MAX_ENTRIES = 20_000
MAX_ENTRIES_OF_FOLDER = 2_000
_SECRETS = GitIgnoreSpec.from_lines((
    ".env", ".env.*", "*.env", ".envrc", ".Renviron", ".netrc", ".pgpass", ".pypirc", ".npmrc", ".git-credentials",
    ".s3cfg", ".boto", ".*history", "*.pem", "*.key", "*.p12", "id_rsa*", "id_ecdsa*", "id_ed25519*", "credentials",
    "*credentials*.json", "*service?account*.json", "kaggle.json", "secrets", "*secrets.json", "*secrets.toml",
    "*secrets.yaml", "*secrets.yml",
))  # fmt: skip
_GENERATED = GitIgnoreSpec.from_lines((
    ".*/", "__pycache__/", "node_modules/", "tuner_results/", "ray_results/", "lightning_logs/", "mlruns/", "wandb/",
    "nohup.out", "slurm-*.out",
))  # fmt: skip
# A folder that holds one of these is a virtual environment, an experiment, or the output of a Hydra run.
_MARKS_OF_GENERATED = {"pyvenv.cfg", "conda-meta", JOURNAL_FILE, ".hydra"}
_CODE_SUFFIXES = (
    ".py", ".sh", ".bash", ".r", ".jl", ".js", ".ts", ".rb", ".pl", ".lua", ".m",
    ".yaml", ".yml", ".toml", ".cfg", ".conf", ".ini", ".gin", ".lock",
)  # fmt: skip

IgnoreFiles = tuple[tuple[str, GitIgnoreSpec], ...]  # each with its folder, the outermost first


@dataclass
class Selection:
    """All paths are absolute."""

    files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # by rule
    over_limit: list[str] = field(default_factory=list)


def select(roots: Iterable[str], max_bytes: int, named: Sequence[str] = ()) -> Selection:
    """Files that are `named` go first, even if git ignores them; then code and configuration; the smallest first."""
    selection, sizes = Selection(), {}
    found = _walk(roots, selection)
    wanted = [path for path in named if not _SECRETS.match_file(os.path.basename(path))]
    for path in (*wanted, *found):
        with suppress(OSError):
            sizes[path] = os.path.getsize(path)
    for path in sorted(sizes, key=lambda path: (path not in wanted, not is_code(path), sizes[path])):
        if sizes[path] <= max_bytes:
            selection.files.append(path)
            max_bytes -= sizes[path]
        else:
            selection.over_limit.append(path)
    selection.skipped = [path for path in selection.skipped if path not in sizes]
    return selection


def is_code(path: str) -> bool:
    return path.lower().endswith(_CODE_SUFFIXES)


def project_root(folder: str, marks: Sequence[str] = (".git", "pyproject.toml")) -> str:
    """The nearest folder that holds one of `marks`, short of the home folder; otherwise `folder` itself."""
    above = itertools.takewhile(lambda each: each != Path.home(), (Path(folder), *Path(folder).parents))
    return str(next((each for each in above if any(os.path.exists(each / mark) for mark in marks)), folder))


def is_inside(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(os.path.join(folder, ""))


def _walk(roots: Iterable[str], selection: Selection) -> list[str]:
    """The files that no rule leaves out, nearest first. It notes the folders, and what it does leave out."""
    roots = list(dict.fromkeys(roots))
    waiting = deque((root, _ignore_files_above(root)) for root in roots)
    files, room = [], MAX_ENTRIES
    while waiting:
        folder, ignore_files = waiting.popleft()
        try:
            with os.scandir(folder) as listing:
                entries = list(itertools.islice(listing, MAX_ENTRIES if folder in roots else MAX_ENTRIES_OF_FOLDER + 1))
        except OSError:
            continue
        if folder not in roots and any(entry.name in _MARKS_OF_GENERATED for entry in entries):
            selection.skipped.append(folder)
            continue
        if folder not in roots and len(entries) > min(room, MAX_ENTRIES_OF_FOLDER):
            selection.over_limit.append(folder)
            continue
        room -= len(entries)
        selection.folders.append(folder)
        ignore_files += _ignore_file_in(folder)
        for entry in (entry for entry in entries if entry.path not in roots):
            if _is_skipped(entry.path, ignore_files, roots):
                selection.skipped.append(entry.path)
            elif os.path.isdir(entry.path):
                waiting.append((entry.path, ignore_files))
            elif os.path.isfile(entry.path):
                files.append(entry.path)
    return files


def _is_skipped(path: str, ignore_files: IgnoreFiles, roots: list[str]) -> bool:
    folder, name = os.path.split(path)
    ending = "/" if os.path.isdir(path) else ""
    if ending and os.path.islink(path):
        target = os.path.realpath(path)
        # An absolute link to somewhere else is for a data set or a scratch disk, which each node has to have itself.
        is_mount = os.path.isabs(os.readlink(path)) and not any(is_inside(target, root) for root in roots)
        if is_mount or is_inside(os.path.realpath(folder), target):
            return True
    is_personal = name.startswith(".") and folder == os.path.expanduser("~")
    is_listed = _SECRETS.match_file(name + ending) or _GENERATED.match_file(name + ending)
    is_package = bool(ending) and os.path.exists(os.path.join(path, "__init__.py"))
    return is_personal or (is_listed and not is_package) or _is_ignored(path + ending, ignore_files)


def _is_ignored(path: str, ignore_files: IgnoreFiles) -> bool:
    """As in git, the nearest file with a pattern that matches decides."""
    verdicts = (spec.check_file(path[len(folder) :].lstrip("/")).include for folder, spec in reversed(ignore_files))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _ignore_files_above(root: str) -> IgnoreFiles:
    """Those of its repository. If they ignore the root itself, they say nothing about what it needs."""
    top = project_root(root, [".git"])
    above = [str(each) for each in reversed(Path(root).parents) if is_inside(str(each), top)]
    ignore_files = tuple(each for folder in above for each in _ignore_file_in(folder))
    return () if _is_ignored(root + "/", ignore_files) else ignore_files


def _ignore_file_in(folder: str) -> IgnoreFiles:
    patterns: list[Any] = []
    with suppress(OSError):
        for line in Path(folder, ".gitignore").read_text(errors="replace").splitlines():
            with suppress(ValueError):  # git too passes over a pattern that is malformed
                patterns += GitIgnoreSpec.from_lines([line]).patterns
    return ((folder, GitIgnoreSpec(patterns)),) if patterns else ()


def too_large(paths: Sequence[str], max_bytes: int) -> str:
    """Names what is over the limits, for a warning."""
    more = f" and {len(paths) - 5} more" if paths[5:] else ""
    names = ", ".join(os.path.relpath(path) + ("/" if os.path.isdir(path) else "") for path in paths[::-1][:5])
    return (
        f"{names}{more}, to stay within {max_bytes // 2**20} MiB, {MAX_ENTRIES:,} files, and {MAX_ENTRIES_OF_FOLDER:,} "
        "in one folder. If trials need that, put it on a shared filesystem or on every node, and give its absolute "
        "path. If not, list it in .gitignore."
    )
