"""Opens the objects in a config that hold domains, so that every domain is sampled.

To open an object is to replace it with a dict of its fields and a `Form`, which makes the object again.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tuner.common.keys import FORM_KEY
from tuner.common.values import Placeholder, label_of
from tuner.errors import InputError, KeyPath, brief
from tuner.space.domains import Choice, Domain, Grid
from tuner.space.forms import MAX_DEPTH, OPTION_FORM_KEY, Form, fields_in, form_in
from tuner.space.parts import is_dict_like, name_of, parts_of
from tuner.space.reachable import domains_within, is_constant, is_grid_dict, is_omegaconf
from tuner.space.tree import children, rebuilt, with_options


def opened_config(config: Any) -> dict[Any, Any] | None:
    """The config with its objects opened; None if it is not some kind of dict."""
    if is_omegaconf(config):
        tree = _opened(_omegaconf_tree(config, (), ()), (), ())
        return fields_in(tree) if type(tree) is dict else None
    if isinstance(config, Mapping) and (not isinstance(config, dict) or not domains_within(config)):
        config = dict(config)
    if type(config) is dict:
        return {key: _opened(item, (key,), (key,)) for key, item in config.items()}
    return _fields_of(config, (), ()) if is_dict_like(config) and domains_within(config) else None


def _opened(value: Any, path: KeyPath, place: KeyPath) -> Any:
    """`path` leads to it in the space, and `place` in a trial's config, which has no steps for options."""
    if isinstance(value, Form) or is_constant(value) or type(value).__module__.startswith("ray.tune.search"):
        return value
    if len(path) > MAX_DEPTH:
        raise InputError(f"is nested more than {MAX_DEPTH} deep, or contains itself. Flatten it.", path[:1])
    if isinstance(value, Choice | Grid):
        return with_options(value, _options(value.options, (*path, value.kind), place))
    if isinstance(value, Domain):
        return value
    if is_grid_dict(value):
        options = value["grid_search"]
        is_listed = isinstance(options, list | tuple) or (is_omegaconf(options) and not is_dict_like(options))
        return {"grid_search": _options(list(options), (*path, "grid_search"), place) if is_listed else options}
    if type(value) in (dict, list, tuple):
        return rebuilt(value, [_opened(item, (*path, key), (*place, key)) for key, item in children(value)])
    if not is_omegaconf(value):
        return _fields_of(value, path, place) if domains_within(value) else value
    if domains_within(value):
        return _opened(_omegaconf_tree(value, path, place), path, place)
    from tuner.space.omegaconf import portable

    return portable(value)


def _options(options: list[Any], path: KeyPath, place: KeyPath) -> list[Any]:
    opened = [_opened(option, (*path, index), place) for index, option in enumerate(options)]
    return [{OPTION_FORM_KEY: form, **fields_in(each)} if (form := form_in(each)) else each for each in opened]


def _omegaconf_tree(config: Any, path: KeyPath, place: KeyPath) -> Any:
    from tuner.space.omegaconf import as_tree

    try:
        return as_tree(config, place)
    except InputError as error:
        raise error.under(*path) from None


def _fields_of(value: Any, path: KeyPath, place: KeyPath) -> dict[Any, Any]:
    try:
        parts = parts_of(value)
    except InputError as error:
        raise error.under(*path) from None
    reached = set(map(repr, domains_within(parts.fields).values())) if parts else set()
    lost = [domain for domain in domains_within(value).values() if repr(domain) not in reached]
    if parts is None or lost:
        holder = f"the class {label_of(value)}" if isinstance(value, type) else f"this {name_of(value)}"
        raise InputError(
            f"{brief(lost[0])} cannot be sampled inside {holder}, which tuner cannot make again with other values. "
            "Put the domain in a dict, a list or a dataclass, and make the object in the trainable. "
            "To hand it over unsampled, use tuner.with_parameters().",
            path,
        )
    fields = {key: _opened(item, (*path, key), (*place, key)) for key, item in parts.fields.items()}
    return {**fields, FORM_KEY: Form(name_of(value), parts.make)}


def as_point_of(node: Any, value: Any) -> Any:
    """A given config, with its objects opened wherever the space `node` has an opened object of that type."""
    options = [node]
    while any(isinstance(each, Choice | Grid) for each in options):
        options = [o for each in options for o in (each.options if isinstance(each, Choice | Grid) else [each])]
    for option in options:
        forms = {key: item.value for key, item in children(option) if isinstance(getattr(item, "value", None), Form)}
        if forms and type(value) in (list, tuple):
            value = dict(zip([key for key in option if key not in forms], value, strict=False))
        elif [repr(form) for form in forms.values()] == [name_of(value)] and (parts := parts_of(value)):
            value = {**{key: item for key, item in parts.fields.items() if key in option}, **forms}
        elif not (type(value) is type(option) is dict or {type(value), type(option)} <= {list, tuple}):
            continue
        inner = dict(children(option))
        value = rebuilt(value, [as_point_of(inner.get(key), item) for key, item in children(value)])
    return value


def as_recorded(node: Any, written: Any, recorded: Any) -> Any:
    """An opened config, without the forms that a stored space lacks: the first release kept no types.

    `written` is the same part as the user wrote it.
    """
    if isinstance(node, Choice | Grid) and type(recorded) is type(node) and len(node.options) == len(recorded.options):
        return with_options(
            node, [as_recorded(a, None, b) for a, b in zip(node.options, recorded.options, strict=True)]
        )
    if isinstance(recorded, Placeholder) and is_omegaconf(written):
        return written
    if type(node) not in (dict, list, tuple) or is_constant(node):
        return node
    if form_in(node) and type(recorded) in (list, tuple):
        node = type(recorded)(fields_in(node).values())
    elif form_in(node) and type(recorded) is dict and not recorded.keys() & {FORM_KEY, OPTION_FORM_KEY}:
        node = fields_in(node)
    was = dict(children(recorded))
    given = written if isinstance(written, Mapping) else {}
    items = [
        as_recorded(item, given.get(key) if type(item) in (dict, list) else None, was.get(key))
        for key, item in children(node)
    ]
    return rebuilt(node, items)


def without_forms(node: Any) -> Any:
    """An opened config as plain values, for a program that gets it as text."""
    if isinstance(node, Choice | Grid):
        return with_options(node, [without_forms(option) for option in node.options])
    if form_in(node):
        node = fields_in(node)
        node = list(node.values()) if list(node) == list(range(len(node))) and node else node
    if type(node) not in (dict, list, tuple) or is_constant(node):
        return node
    return rebuilt(node, [without_forms(item) for _, item in children(node)])
