"""Gives a worker the user's code as it was when the run began, and what the script had set up by then."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NamedTuple

from tuner.execution.command.project_copy import ProjectCopy
from tuner.execution.import_by_name import is_users_file
from tuner.execution.script import process_settings
from tuner.execution.script.module_values import ModuleValues, ValueSetter
from tuner.execution.script.snapshot import Snapshot


class Sources(NamedTuple):
    search_path: list[str]
    snapshot: Snapshot
    imported: frozenset[str]  # the modules whose import has had its effects in the driver already
    settings: dict[process_settings.Key, bytes]
    values: ModuleValues
    project: ProjectCopy | None = None  # a command's files, if there may be other nodes

    @classmethod
    def of(cls, trainable: Any) -> Sources:
        """In a worker, it passes on what that worker was given, with what the trial has changed since."""
        from tuner.execution.script.script_changes import changed_values

        given = next((hook.sources for hook in sys.meta_path if isinstance(hook, _ImportHook)), None)
        snapshot = Snapshot.take(trainable, given.snapshot if given else None)
        imported = {name for name in list(sys.modules) if name.partition(".")[0] not in _NEVER_WATCHED}
        return cls(
            search_path=[os.path.abspath(entry) for entry in sys.path],
            snapshot=snapshot,
            imported=frozenset(imported.union(given.imported if given else ())),
            settings={**(given.settings if given else {}), **process_settings.read_all()},
            values=changed_values(trainable, snapshot, given.values if given else None),
        )

    def install(self, scratch: str | None = None) -> None:
        """Set this process up. On another node, copies of the user's files may go into `scratch`."""
        search_path, snapshot = self.search_path, self.snapshot
        snapshot.show_script_in_tracebacks()
        if scratch and self.project:
            self.project.install(scratch + "-project")
        if scratch:
            search_path = [entry for entry in search_path if is_users_file(entry + os.sep)]
            if not snapshot.is_on_disk():
                search_path = [*(scratch + entry for entry in search_path), *search_path]
                snapshot = snapshot.copied_to(scratch)
        sys.path[:] = dict.fromkeys([*search_path, *sys.path])
        hook = _ImportHook(self._replace(snapshot=snapshot))
        sys.meta_path.insert(sys.meta_path.index(PathFinder) if PathFinder in sys.meta_path else 0, hook)
        hook.catch_up()


_NEVER_WATCHED = {"tuner", "ray", *sys.stdlib_module_names}


class _ImportHook:
    """Imports the user's modules from the snapshot, and applies the script's changes to each module as it arrives.

    Inline, a trial's import of a module that the script has imported does nothing. Here it runs the module, so what
    that does to the process's settings is taken back.
    """

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self._settings = process_settings.Applier(sources.settings)
        self._values = ValueSetter(sources.values)
        self._changed = self._settings.modules | self._values.modules
        self._thread = threading.local()

    @property
    def _importing(self) -> list[str]:
        return vars(self._thread).setdefault("importing", [])

    def catch_up(self) -> None:
        """For the modules that this process has imported already."""
        for name in sorted(self._changed & sys.modules.keys()):
            self._settings.apply(name)
            self._values.after_import(name)
        self._values.finish()

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        snapshot = self.sources.snapshot
        if name in (finding := vars(self._thread).setdefault("finding", set())):  # another hook is asking in turn
            return None
        finding.add(name)
        try:
            later = (
                finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec")
            )
            spec = (
                snapshot.find(name, path, name in self._importing)
                or next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
                or snapshot.find_namespace(name, path)
            )
        finally:
            finding.remove(name)
        is_outermost = name in self.sources.imported and not self._importing
        if (
            spec
            and hasattr(spec.loader, "exec_module")
            and (is_outermost or name in self._changed or name in snapshot.modules)
        ):
            spec.loader = _WatchedLoader(spec.loader, self)  # type: ignore[assignment]
        return spec

    def run(self, loader: Any, module: ModuleType) -> None:
        name, importing = module.__name__, self._importing
        is_outermost = not importing
        holds = is_outermost and threading.current_thread() is threading.main_thread()
        if holds:
            self._settings.hold()
        importing.append(name)
        try:
            self._values.before_import(name)
            loader.exec_module(module)
            if importing.count(name) == 1:
                self._settings.apply(name)
                self._values.after_import(name, importing[:-1])
            if is_outermost:
                self._values.finish()
        finally:
            importing.pop()
            if holds:
                self._settings.release()


class _WatchedLoader:
    """Stands in for a loader until the module runs, which then sees only the real one."""

    def __init__(self, loader: Any, hook: _ImportHook) -> None:
        self._loader, self._hook = loader, hook

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__:
            module.__spec__.loader = self._loader
        try:
            self._hook.run(self._loader, module)
        except BaseException as error:  # without these frames, Python leaves its own import machinery out too
            while error.__traceback__ and error.__traceback__.tb_frame.f_globals is globals():
                error.__traceback__ = error.__traceback__.tb_next
            raise
