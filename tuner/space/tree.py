"""The user's config in normal form, and that form as JSON.

A tree is made of plain dicts, lists and tuples. Its leaves are JSON scalars, domains, and `Shared` values.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tuner.common.values import Objects, Placeholder, attribute_of, from_json, is_text, label_of, to_json, unboxed
from tuner.errors import InputError, KeyPath, brief, dotted
from tuner.space.constructors import CONSTRUCTORS, grid_search
from tuner.space.domains import Choice, Computed, Domain, Grid
from tuner.space.forms import MAX_DEPTH, Form

_LARGE = 1_000  # items; a longer constant is stored once, not with every trial
_LONG_TEXT = 10_000
_HUGE = 1_000_000  # items or characters; such a constant is data, and is not stored at all
_SCALARS = (int, float, bool, str, type(None))


@dataclass(frozen=True, eq=False)
class Shared:
    """A constant that is never copied or journaled. If `stored`, experiment.json holds it once."""

    value: Any
    place: str
    stored: bool


def children(node: Any) -> Iterable[tuple[Any, Any]]:
    if type(node) is dict:
        return node.items()
    return enumerate(node) if type(node) in (list, tuple) else ()


def domains_in(node: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Domain]]:
    """Those inside the options of a choice or a grid are included."""
    if isinstance(node, Domain):
        yield path, node
    for option in node.options if isinstance(node, Choice | Grid) else ():
        yield from domains_in(option, path)
    for key, item in children(node):
        yield from domains_in(item, (*path, key))


def is_searched(node: Any) -> bool:
    return any(domains_in(node))


def rebuilt(node: Any, items: Iterable[Any]) -> Any:
    """A container like `node`, with other items."""
    return dict(zip(node, items, strict=True)) if type(node) is dict else type(node)(items)


def with_options(domain: Choice | Grid, options: list[Any]) -> Choice | Grid:
    return Grid(options) if isinstance(domain, Grid) else Choice(domain.kind, options)


def normalise(value: Any, objects: Objects, path: KeyPath) -> Any:
    """The tree of a value. Whatever JSON cannot hold, or should not hold often, joins `objects`."""
    if len(path) > MAX_DEPTH:
        raise InputError(f"is nested more than {MAX_DEPTH} deep, or contains itself. Flatten it.", path[:2])
    value = unboxed(value)
    if type(value) is dict and value.keys() == {"grid_search"}:  # how Ray Tune spells a grid
        try:
            value = grid_search(value["grid_search"])
        except InputError as error:
            raise error.under(*path) from None
    if isinstance(value, Choice | Grid):
        options = [normalise(item, objects, (*path, value.kind, i)) for i, item in enumerate(value.options)]
        return with_options(value, options)
    if isinstance(value, Domain | Shared):
        return value
    if type(value).__module__.startswith("ray.tune.search"):
        raise InputError("is a domain of Ray Tune's. Make it with tuner's function of the same name.", path)
    if type(value) is str and (len(value) > _LONG_TEXT or not is_text(value)):
        return _shared(value, objects, path)
    if type(value) in _SCALARS:
        return value
    if not _is_walked(value, path):
        return _shared(value, objects, path)
    if isinstance(value, Mapping):
        keyed = {_key(key, path): item for key, item in value.items()}
        return {key: normalise(item, objects, (*path, key)) for key, item in keyed.items()}
    items = [normalise(item, objects, (*path, i)) for i, item in enumerate(value)]
    return items if isinstance(value, list) else tuple(items)


def _is_walked(value: Any, path: KeyPath) -> bool:
    if not isinstance(value, dict | list | tuple):
        return False
    is_small = type(value) in (dict, list, tuple) and _count_items(value, _LARGE) <= _LARGE
    return len(path) == 1 or is_small or _holds_domain(value)


def _count_items(value: Any, limit: int) -> int:
    """The number of items in nested containers, counted no further than just past `limit`."""
    total, stack = 0, [value]
    while stack and total <= limit:
        node = stack.pop()
        if type(node) in (dict, list, tuple):
            total += len(node)
            if total <= limit:
                stack.extend(node.values() if type(node) is dict else node)
    return total


def _holds_domain(value: Any) -> bool:
    stack, seen = [value], set[int]()
    while stack:
        node = stack.pop()
        if isinstance(node, Domain | Form) or (type(node) is dict and node.keys() == {"grid_search"}):
            return True
        if isinstance(node, dict | list | tuple) and id(node) not in seen:
            seen.add(id(node))
            items = node.values() if isinstance(node, dict) else node
            stack.extend(item for item in items if type(item) not in _SCALARS)
    return False


def _key(key: Any, path: KeyPath) -> Any:
    key = unboxed(key)
    try:
        to_json(key)
    except InputError:
        raise InputError(f"the key {brief(key)} cannot be stored. Use text or a number.", path) from None
    return key


def _shared(value: Any, objects: Objects, path: KeyPath) -> Shared:
    size = len(value) if type(value) is str else _count_items(value, _HUGE)
    try:
        stored = size <= _HUGE and not isinstance(value, Placeholder) and to_json(value) is not None
    except (InputError, RecursionError):
        stored = False
    return Shared(value, objects.add(dotted(path), value), stored)


def describe(node: Any) -> Any:
    """A tree as JSON."""
    if isinstance(node, Shared):
        if node.stored:
            return {"$constant": to_json(node.value), "place": node.place}
        identity = attribute_of(node.value, "__qualname__")
        kind = identity if isinstance(identity, str) else type(node.value).__name__
        return {"$object": node.place, "label": label_of(node.value), "kind": kind}
    if isinstance(node, Computed):
        return {"$domain": node.kind, "label": label_of(node.function)}
    if isinstance(node, Domain):
        return {"$domain": node.kind, "arguments": [describe(argument) for argument in node.arguments]}
    if type(node) is dict:
        if all(type(key) is str and key[:1] != "$" for key in node):
            return {key: describe(item) for key, item in node.items()}
        return {"$dict": [[to_json(key), describe(item)] for key, item in node.items()]}
    if type(node) in (list, tuple):
        items = [describe(item) for item in node]
        return items if type(node) is list else {"$tuple": items}
    return to_json(node)


def restore(data: Any, missing: list[str]) -> Any:
    """The value that `describe` was given. The labels of the parts that need code join `missing`."""

    def placeholder(place: str, label: str) -> Placeholder:
        missing.append(label)
        return Placeholder(place, label)

    def domain(tag: dict[str, Any]) -> Any:
        if tag["$domain"] == "sample_from":
            return placeholder("sample_from", tag["label"])
        return CONSTRUCTORS[tag["$domain"]](*restore(tag["arguments"], missing))

    return from_json(data, placeholder, domain)


def plain_config(value: Any, objects: Objects) -> Any:
    """With numpy's scalars as Python's, so that the journal gives back just what was applied."""
    if type(value) not in (dict, list, tuple) or objects.tag(value):
        return unboxed(value)
    return rebuilt(value, [plain_config(item, objects) for _, item in children(value)])
