"""The configs of a rerun: made whole from the journal, edited, and turned into a space that holds just them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tuner.analysis.results import Results
from tuner.common.values import Objects, Placeholder, same, unboxed
from tuner.errors import InputError, KeyPath, brief, did_you_mean, dotted
from tuner.settings.fields import Settings
from tuner.settings.places import objects_by_name
from tuner.space.domains import Choice
from tuner.space.forms import Form
from tuner.space.opening import as_recorded
from tuner.space.reachable import domains_within
from tuner.space.tree import Shared, children, is_searched, normalise, rebuilt, restore

Config = dict[Any, Any]
# Not `data_seed` or `split_seed`, which say what the task is.
_SEED = re.compile(r"((random|rng|manual|global|torch|numpy|np|train|training|init|model)_?)?seed|random_state", re.I)


class Configs:
    """Knows the objects that the journal only names, and the values that the user gave for every config."""

    def __init__(self, old: Results, given: Any) -> None:
        self._space, self._stored = restore(old.manifest.space, []), old.state.info.objects
        self._objects = Objects()
        opened = as_recorded(Settings(config=given).config, given, self._space) if given else {}
        tree = normalise(opened, self._objects, ("config",))
        self.by_name = objects_by_name(old.manifest, self._objects)
        # The search's own config may be given again for its objects. What it had all along is no change.
        searched = [path for path, value in self.leaves(tree) if is_searched(value)]
        is_whole = bool(searched)
        was_searched = (is_searched(value_at(self._space, path)) for path in searched)
        self.has_new_domain = not old.manifest.rerun and not all(was_searched)
        self.given = {
            path: _plain(value)
            for path, value in self.leaves(tree)
            if path and not is_searched(value) and not isinstance(_plain(value), Form)
            if not (is_whole and _is_recorded(value, value_at(self._space, path)))
        }

    def leaves(self, node: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
        if self._is_section(node):
            for key, item in node.items():
                yield from self.leaves(item, (*path, key))
        else:
            yield path, node

    def with_objects(self, node: Any) -> Any:
        if isinstance(node, Placeholder):
            return self.by_name.get(node.place, node)
        if type(node) not in (dict, list, tuple) or self._stored.tag(node):
            return node
        return rebuilt(node, [self.with_objects(item) for _, item in children(node)])

    def require_objects(self, node: Any) -> None:
        if isinstance(node, Placeholder):
            raise InputError(
                f"holds an object that the folder cannot name: {node.place} ({node.label}). "
                "Give the search's config again, with that among its options, as in tuner.rerun(path, config=...).",
                ("config",),
            )
        for _, item in () if self._stored.tag(node) or self._objects.tag(node) else children(node):
            self.require_objects(item)

    def seeds_in(self, config: Config) -> list[KeyPath]:
        """Where it holds a seed for training, unless the user has fixed that."""
        found = (path for path, value in self.leaves(config) if type(value) is int and _SEED.fullmatch(str(path[-1])))
        return [path for path in found if path not in self.given]

    def baseline_values(self, baseline: Any, winner: Config) -> dict[KeyPath, Any]:
        if not isinstance(baseline, Mapping) or not baseline or domains_within(dict(baseline)):
            raise InputError(f'must be plain values, as in {{"lr": 0.001}}, got {brief(baseline)}.', ("baseline",))
        return dict(self._located(baseline, winner, ()))

    def space_of(self, configs: Sequence[Any]) -> tuple[Any, list[list[int]]]:
        """A choice wherever they differ, and for each config the options that it takes."""
        first = configs[0]
        if all(same(first, each) for each in configs):
            return first, [[] for _ in configs]
        if all(self._is_section(each) and each.keys() == first.keys() for each in configs):
            parts = {key: self.space_of([each[key] for each in configs]) for key in first}
            rows = [[option for _, own in parts.values() for option in own[index]] for index in range(len(configs))]
            return {key: node for key, (node, _) in parts.items()}, rows
        firsts = [next(index for index, other in enumerate(configs) if same(other, each)) for each in configs]
        distinct = sorted(set(firsts))
        return Choice("choice", [configs[index] for index in distinct]), [[distinct.index(each)] for each in firsts]

    def _is_section(self, node: Any) -> bool:
        return type(node) is dict and bool(node) and not self._stored.tag(node) and not self._objects.tag(node)

    def _located(self, values: Mapping[Any, Any], node: Any, path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
        for key, value in values.items():
            inner = _path_to(key, node) or (None if path else _path_to(re.sub(r"^config[./]", "", str(key)), node))
            if inner is None:
                known = did_you_mean(str(key), [dotted(each) for each, _ in self.leaves(node) if each])
                raise InputError(f"is not in the winner's config. {known}", ("baseline", *path, key))
            place, old = (*path, *inner), value_at(node, inner)
            if isinstance(value, Mapping) and value and self._is_section(old):
                options = getattr(value_at(self._space, place), "options", ())
                if not any(type(each) is dict and each.keys() == value.keys() for each in options):
                    yield from self._located(value, old, place)
                    continue
            yield place, unboxed(value)


ABSENT = object()


def value_at(node: Any, path: KeyPath) -> Any:
    for key in path:
        node = dict(children(node)).get(key, ABSENT)
    return node


def with_values(config: Config, values: Mapping[KeyPath, Any]) -> Config:
    for path, value in values.items():
        config = _with_value(config, path, value)
    return config


def _with_value(node: Any, path: KeyPath, value: Any) -> Any:
    if not path:
        return value
    key, items = path[0], dict(children(node))
    if type(node) in (list, tuple):
        if str(key) not in map(str, items):
            raise InputError(f"{brief(node)} is a list, and has no item {key!r}. Give it as a whole.", ("config",))
        return rebuilt(node, {**items, int(key): _with_value(items[int(key)], path[1:], value)}.values())
    return {**items, key: _with_value(items.get(key), path[1:], value)}


def _path_to(name: Any, node: Any) -> KeyPath | None:
    """By its own key, or by a name such as `optimizer.lr` or `optimizer/lr`."""
    items = dict(children(node))
    for key in items:
        if str(key) == str(name):
            return (key,)
    for key, item in items.items():
        if str(name).startswith((f"{key}.", f"{key}/")) and (rest := _path_to(name[len(str(key)) + 1 :], item)):
            return (key, *rest)
    return None


def _is_recorded(node: Any, recorded: Any) -> bool:
    return isinstance(recorded, Placeholder) or same(_plain(node), recorded)


def _plain(node: Any) -> Any:
    if type(node) in (dict, list, tuple):
        return rebuilt(node, [_plain(item) for _, item in children(node)])
    return node.value if isinstance(node, Shared) else node
