"""Finds the globals of the user's modules, and the attributes of their classes, that are not what importing gives.

The script may import a module long before tuner, and importing it again for comparison would be slow and could have
effects. So the source is the evidence: what the module itself says a name is, and what the script's code does to it.
Without evidence a value is left to the worker's own import, which is right for a device, a process id or a data set.
"""

from __future__ import annotations

import ast
import functools
import io
import itertools
import logging
import sys
from collections.abc import Container, Iterator
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from tuner.common.values import same
from tuner.execution.script.effects import (
    FUNCTIONS,
    Effects,
    Evidence,
    as_imported,
    effects_of_script,
    imports_of,
    nodes_run_by,
    parsed,
)
from tuner.execution.script.module_values import ModuleValues, Place, Value
from tuner.execution.script.own_code import innermost, is_class, namespace_of
from tuner.execution.script.pickling import Pickler
from tuner.execution.script.snapshot import Snapshot

MAX_BYTES = 2**30
_MAX_BYTES_IF_UNSURE = 2**20
_MAX_SOURCE_BYTES = 2**19  # to parse: the script's own imports, and then the smallest modules, which hold settings
_GENERATORS = {"Random", "SystemRandom", "RandomState", "Generator", "BitGenerator"}
_ANY_PACKAGE = ".".join("a" * 21)  # deep enough for any relative import, where only the names that it binds matter
_NOT_PATCHED = {"sys", "os", "tuner", "ray", "__main__"}


class _Global(NamedTuple):
    place: Place
    owner: Any
    value: Any
    statements: list[Any] | None  # that bind it as its module is imported; None if that cannot be told

    def evidence_in(self, effects: Effects) -> Evidence:
        if self.is_assigned_in(effects):
            return Evidence.SURE
        if any(isinstance(each, ast.Import | ast.ImportFrom) for each in self.statements or ()):
            return Evidence.NONE  # an edit is carried where the object is defined
        edited = Evidence.NONE if _is_immutable(self.value) else effects.edited.get(id(self.value), Evidence.NONE)
        is_open = id(self.owner) in effects.opened and not callable(self.value)
        return max(edited, Evidence.MAYBE if is_open else Evidence.NONE)

    def is_assigned_in(self, effects: Effects) -> bool:
        return (id(self.owner), self.place.path[-1]) in effects.assigned

    def names_used(self) -> set[str]:
        assignments = (each for each in self.statements or () if isinstance(each, ast.Assign | ast.AnnAssign))
        return {getattr(node, "attr", getattr(node, "id", "")) for each in assignments for node in ast.walk(each)}

    def contradicts_source(self) -> bool:
        match self.statements:
            case []:
                return not callable(self.value) or type(self.value) is FunctionType
            case [ast.FunctionDef(name, decorator_list=[])]:
                return type(self.value) is not FunctionType or self.value.__code__.co_name != name
            case [ast.Assign([ast.Name()], value) | ast.AnnAssign(value=value)] if value:
                with suppress(ValueError, TypeError, RecursionError):
                    return not same(ast.literal_eval(value), self.value)
        return False


def changed_values(trainable: Any, snapshot: Snapshot, inherited: ModuleValues | None) -> ModuleValues:
    earlier = inherited.by_place if inherited else {}
    script = effects_of_script(snapshot.contents)
    if script is None and not earlier:
        return ModuleValues({}, {})  # as under the `tuner` command
    search = _Search(script or Effects({}), snapshot)
    search.add_changed(innermost(trainable), earlier)
    search.add_derived()
    for each in _library_constants(search.script, snapshot):
        search.add(each, Evidence.SURE, set())
    unseen = {place: value for place, value in earlier.items() if place not in search.added}
    return ModuleValues({**unseen, **search.values.by_place}, search.values.left_out)


class _Search:
    def __init__(self, script: Effects, snapshot: Snapshot) -> None:
        self.script, self.values = script, ModuleValues({}, {})
        self.added: dict[Place, Any] = {}
        self._room = MAX_BYTES
        self._imports: dict[str, Effects] = {}  # what importing each module does
        self._globals: dict[str, list[_Global]] = {}
        for name, tree in _trees(snapshot, script.imported):
            self._imports[name] = Effects(snapshot.contents)
            with suppress(RecursionError):
                self._imports[name].read(tree, namespace_of(sys.modules[name]), {})
            self._globals[name] = list(_globals_of(name, (), sys.modules[name], tree))

    def add_changed(self, trainable: Any, earlier: Container[Place]) -> None:
        repeated = _imported_with(trainable, self._imports)
        suspects: dict[Any, set[str]] = {}
        for name, effects in self._imports.items():
            for key in (*effects.assigned, *effects.edited, *effects.opened):
                suspects.setdefault(key, set()).add(name)
        for each in itertools.chain(*self._globals.values()):
            keys = ((id(each.owner), each.place.path[-1]), id(each.value), id(each.owner))
            by_import = {name: each.evidence_in(self._imports[name]) for key in keys for name in suspects.get(key, ())}
            writers = {name for name, evidence in by_import.items() if evidence}
            others = (by_import[name] for name in writers - repeated - {each.place.module})
            is_set_by_others = Evidence.SURE in others
            is_changed = is_set_by_others or each.place in earlier or (not writers and each.contradicts_source())
            if evidence := Evidence.SURE if is_changed else each.evidence_in(self.script):
                self.add(each, evidence, writers)

    def add_derived(self) -> None:
        """What a module took from a changed value depends on whether it was imported before the change or after."""
        added = dict(self.added)
        for module, effects in self._imports.items():
            upstream = effects.imported - {module}
            sources = {place.path[-1]: value for place, value in added.items() if place.module in upstream}
            for each in self._globals[module] if sources else ():
                if _is_derived(each, sources):
                    self.add(each, Evidence.MAYBE, set())

    def add(self, each: _Global, evidence: Evidence, writers: set[str]) -> None:
        if each.place in self.added or issubclass(type(each.value), logging.Logger):
            return
        is_edited = not any(map(each.is_assigned_in, (self.script, *(self._imports[name] for name in writers))))
        try:
            limit = self._room if evidence is Evidence.SURE else min(self._room, _MAX_BYTES_IF_UNSURE)
            data, parts = _pickled([each.value], limit)
            if holders := list(self._holders(each, parts, 3 * len(data))) if is_edited else []:
                data, _ = _pickled([other.value for other in (each, *holders)], self._room)
        except Exception as error:
            if each.is_assigned_in(self.script):
                self.values.left_out[str(each.place)] = str(error)
            return
        self._room -= len(data)
        set_after = frozenset({each.place.module, *writers})
        self.values.by_place[each.place] = Value(data, is_edited, set_after, [other.place for other in holders])
        self.added |= {other.place: other.value for other in (each, *holders)}

    def _holders(self, each: _Global, parts: dict[int, Any], size: int) -> Iterator[_Global]:
        """The globals that hold parts of this one, as an optimizer holds a model's weights. They travel together."""
        for other in self._globals.get(each.place.module, ()):
            if other is not each and not _is_immutable(other.value) and each.place.path[-1] in other.names_used():
                with suppress(Exception):
                    shared = _pickled(other.value, size + _MAX_BYTES_IF_UNSURE)[1].keys() & parts.keys()
                    if any(not _is_immutable(parts[key]) for key in shared):
                        yield other


def _trees(snapshot: Snapshot, first: set[str]) -> Iterator[tuple[str, ast.Module]]:
    sources = {name: snapshot.contents.get(path) for name, path in snapshot.modules.items() if name in sys.modules}
    room = _MAX_SOURCE_BYTES
    for name, source in sorted(sources.items(), key=lambda item: (item[0] not in first, len(item[1] or b""))):
        if source is not None and (room := room - len(source)) >= 0:
            yield name, as_imported(parsed(source))


def _imported_with(trainable: Any, imports: dict[str, Effects]) -> set[str]:
    """The modules that a worker is sure to run for itself."""
    found = [getattr(trainable, "__module__", "")]
    if type(trainable) is FunctionType and found == ["__main__"]:
        used = map(trainable.__globals__.get, trainable.__code__.co_names)
        found += (each.__name__ for each in used if type(each) is ModuleType)
    for name in found:
        wanted = {name.rpartition(".")[0], *(imports[name].imported if name in imports else ())}
        found += (wanted & imports.keys()).difference(found)
    return set(found)


@functools.lru_cache(maxsize=4096)
def _bindings(block: Any) -> tuple[dict[str, list[Any]], bool]:
    """The statements that bind each name in a module or class, and whether there can be no other names."""
    found: dict[str, list[Any]] = {}
    waiting: list[tuple[Any, Any]] = [(node, node) for node in block.body]
    for node, statement in waiting:
        names = [name.partition(".")[0] for name, _, _ in imports_of(node, _ANY_PACKAGE)]
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            names.append(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.append(node.id)
        elif not isinstance(node, ast.AnnAssign) or node.value:
            waiting += (
                (each, each if isinstance(each, ast.stmt) else statement) for each in ast.iter_child_nodes(node)
            )
        for name in names:
            found.setdefault(name, []).append(statement)
    used = {node.id for node in nodes_run_by(block) if isinstance(node, ast.Name)}
    may_bind_others = "*" in found or not used.isdisjoint(("exec", "globals", "locals", "vars"))
    return found, isinstance(block, ast.Module) and not may_bind_others


def _globals_of(module: str, path: tuple[str, ...], owner: Any, block: Any) -> Iterator[_Global]:
    bindings, is_complete = _bindings(block)
    has_plain_attributes = not path or (type(owner) is type and not block.decorator_list and not block.bases)
    for name, value in list(namespace_of(owner).items()):
        statements = bindings.get(name, [] if is_complete else bindings.get("*"))
        is_special = name.startswith("__") and name.endswith("__") and not (path and type(value) is FunctionType)
        if is_special or not name.isidentifier() or issubclass(type(value), ModuleType) or _is_generator(value):
            continue
        yield _Global(Place(module, (*path, name)), owner, value, statements if has_plain_attributes else None)
        if is_class(value) and statements and isinstance(statements[-1], ast.ClassDef):
            yield from _globals_of(module, (*path, name), value, statements[-1])


def _is_derived(each: _Global, changed: dict[str, Any]) -> bool:
    name = each.place.path[-1]
    for statement in each.statements or ():
        if isinstance(statement, ast.ImportFrom):
            originals = [a.name.replace("*", name) for a in statement.names if (a.asname or a.name) in (name, "*")]
            return any(changed.get(original, each.value) is not each.value for original in originals)
    return any(changed[source] is not each.value for source in each.names_used() & changed.keys())


def _library_constants(script: Effects, snapshot: Snapshot) -> Iterator[_Global]:
    """As in `PIL.Image.MAX_IMAGE_PIXELS = None`."""
    for (_, name), owner in script.assigned.items():
        module, value = namespace_of(owner).get("__name__", ""), namespace_of(owner).get(name, ...)
        is_library = module not in snapshot.modules and module.partition(".")[0] not in _NOT_PATCHED
        is_plain = type(value) in (bool, int, float, str, type(None), type) and "thread" not in name.lower()
        if is_library and is_plain and sys.modules.get(module) is owner:
            yield _Global(Place(module, (name,)), owner, value, None)


def _is_immutable(value: Any) -> bool:
    """Judged by whether it is hashed by its content."""
    kind: Any = type(value)
    if kind in (FunctionType, type(None)) or is_class(value):
        return True
    return kind.__hash__ is not None and kind.__eq__ is not object.__eq__ and not hasattr(kind, "__setitem__")


def _is_generator(value: Any) -> bool:
    kinds = (kind for kind in type(value).__mro__ if kind.__name__ in _GENERATORS)
    return any(kind.__module__.partition(".")[0] in ("random", "numpy", "torch") for kind in kinds)


class _LimitedBuffer(io.BytesIO):
    limit = 0

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self.limit:
            raise ValueError(f"such values are limited to {MAX_BYTES // 2**30} GiB in all")
        return super().write(data.raw() if hasattr(data, "raw") else data)


class _Pickler(Pickler):
    def reducer_override(self, value: Any) -> Any:
        package, torch = str(type(value).__module__).partition(".")[0], sys.modules.get("torch")
        if package == "ray" or (torch and isinstance(value, torch.Tensor) and value.is_cuda):
            raise ValueError("it is bound to the script's own GPU or Ray session")
        return super().reducer_override(value)


def _pickled(value: Any, limit: int) -> tuple[bytes, dict[int, Any]]:
    """With the objects that it is made of, by their `id`."""
    buffer = _LimitedBuffer()
    buffer.limit = limit
    pickler = _Pickler(buffer, protocol=5)
    pickler.dump(value)
    return buffer.getvalue(), {key: part for key, (_, part) in pickler.memo.copy().items()}
