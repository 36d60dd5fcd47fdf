"""Puts a config's values into a command's arguments. No shell ever sees them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from tuner.errors import InputError, brief, did_you_mean
from tuner.space.domains import Choice, Computed, Grid
from tuner.space.tree import Shared, children
from tuner.space.values import label_of

# Other braces are left alone: those of JSON, of awk, and a shell's ${NAME}.
_PLACEHOLDER = r"(?<!\$)\{(?P<name>[^\W\d][\w./\[\]-]*)(?::(?P<format>[-+]?[\d.,]*[deEfFgGs%]|[-+]?\d*\.\d+))?\}"
_PLAIN = re.compile(_PLACEHOLDER)
_WITH_ESCAPES = re.compile(r"\{\{|\}\}|" + _PLACEHOLDER)


def _pattern_for(argument: str) -> re.Pattern[str]:
    return _WITH_ESCAPES if "{{" in argument else _PLAIN


def names_in(argument: str) -> list[str]:
    return [match["name"] for match in _pattern_for(argument).finditer(argument) if match["name"]]


def check_placeholders(arguments: Sequence[str], tree: Any) -> None:
    """Refuse a name that no config of the space can have."""
    for argument in arguments:
        for name in names_in(argument):
            if not any(True for _ in _found(tree, name)):
                raise InputError(
                    f"{{{name}}} is not in config. {did_you_mean(name, dict.fromkeys(_names_of(tree, '')))} "
                    f"For the braces themselves, write {{{{{name}}}}}."
                )


def filled(arguments: Sequence[str], config: dict[str, Any]) -> list[str]:
    """An argument whose value a choice has switched off is left out, and so is the flag just before it."""

    def replacement(match: re.Match[str]) -> str:
        name = match["name"]
        if not name:
            return match[0][0]
        value, *others = _found(config, name)
        if others:
            raise InputError(f"{{{name}}} is ambiguous: config has it both as a flat key and as a nested one.")
        try:
            text = format(value, match["format"]) if match["format"] else as_text(value)
        except (TypeError, ValueError) as error:
            raise InputError(f"{match[0]} cannot show {brief(value)}: {error}.") from None
        if "\0" in text:
            raise InputError(f"{{{name}}} holds a NUL character, which no argument can. Read it from TUNER_CONFIG.")
        return text

    result: list[str] = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        if all(list(_found(config, name)) for name in names_in(argument)):
            result.append(_pattern_for(argument).sub(replacement, argument))
        elif not argument.startswith("-") and re.fullmatch(r"--?\w[\w.-]*", before):
            result.pop()
    return result


def as_text(value: Any) -> str:
    """Text as it is, and anything else as JSON, which every language reads."""
    return value if isinstance(value, str) else json.dumps(value, default=label_of, skipkeys=True, ensure_ascii=False)


def _found(node: Any, name: str) -> Iterator[Any]:
    """What `a.b`, `a/b` or `a[0]` can mean in a config, or in a space. A key may hold a dot itself."""
    if isinstance(node, Choice | Grid):
        for option in node.options:
            yield from _found(option, name)
    elif isinstance(node, Computed):
        yield node  # it may turn out to hold anything
    for key, item in children(node.value if isinstance(node, Shared) else node):
        for spelling in (str(key), f"[{key}]"):
            rest = name.removeprefix(spelling)
            if not rest:
                yield item
            elif rest != name and rest[0] in "./[":
                yield from _found(item, rest if rest[0] == "[" else rest[1:])


def _names_of(node: Any, prefix: str) -> Iterator[str]:
    for option in node.options if isinstance(node, Choice | Grid) else [node]:
        for key, item in option.items() if type(option) is dict else ():
            yield f"{prefix}{key}"
            yield from _names_of(item, f"{prefix}{key}.")
