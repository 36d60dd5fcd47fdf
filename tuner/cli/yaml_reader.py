"""YAML text to plain data, with the line of every value. Nothing in a file ever runs as code."""

from __future__ import annotations

import json
import math
import re
import unicodedata
import warnings
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml import events as yaml_events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from tuner.errors import InputError, KeyPath

MAX_BYTES = 2**20
MAX_DEPTH = 50
MAX_VALUES = 1_000_000  # with every alias expanded

# Only a file with no sign of Unicode may be Windows-1252: a damaged one is refused, not misread.
_CANDIDATE_ENCODINGS = {"utf-8": ["utf-8", "cp1252"], "utf-8-sig": ["utf-8"]}
_WORDS: dict[str, Any] = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?\d+(_\d+)*|0x[0-9a-fA-F]+|0o[0-7]+", re.ASCII)
_FLOAT = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)", re.ASCII)
_CORE_TAG = "tag:yaml.org,2002:"
# What web pages and word processors put in place of spaces, quotes and minus signs. YAML reads them as letters.
_ODD_SPACE = re.compile(r"[\u00a0\u2000-\u200b\u202f\u2060\ufeff]|^\u3000|:\u3000")
_CURLY_QUOTED = re.compile(r"[\u2018\u201c\u201e].*[\u2019\u201c\u201d]")
_ODD_MINUS = re.compile(r"[\u2010-\u2014\u2212]")


class YamlError(InputError):
    """A fault in the text itself."""

    line = 1


def _fault(line: int, message: str) -> YamlError:
    error = YamlError(message)
    error.line = line
    return error


class Node:
    """A value, where it was written, and the nodes of what it contains."""

    def __init__(self, value: Any, line: int, children: dict[Any, Node] | None = None) -> None:
        self.value, self.line, self.children = value, line, children or {}
        self.text: str | None = None  # of a scalar, as it was written
        self.is_plain = False  # a scalar with no quotes or tag
        self.size: int = 1 + sum(child.size for child in self.children.values())
        self.depth: int = 1 + max((child.depth for child in self.children.values()), default=0)

    @classmethod
    def of_mapping(cls, children: dict[Any, Node], line: int) -> Node:
        return cls({key: child.value for key, child in children.items()}, line, children)

    def at_line(self, line: int) -> Node:
        moved = Node(self.value, line)
        moved.children, moved.size, moved.depth = self.children, self.size, self.depth
        moved.text, moved.is_plain = self.text, self.is_plain
        return moved

    def line_of(self, path: KeyPath) -> int | None:
        """The line of the value at `path`, or of the nearest one around it."""
        node, line = self, None
        for key in path:
            if key not in node.children:
                break
            node = node.children[key]
            line = node.line
        return line


def decode(data: bytes) -> str:
    import charset_normalizer

    if len(data) > MAX_BYTES:
        raise _fault(
            1,
            f"the file is larger than {MAX_BYTES // 2**20} MiB. Keep data out of it, and name its path instead.",
        )
    unicode_form = json.detect_encoding(data)  # YAML tells them apart as JSON does, by the first bytes
    candidates = _CANDIDATE_ENCODINGS.get(unicode_form, [unicode_form])
    # Scoring the content misreads short files and ones full of symbols, so it is given one byte and no threshold.
    match = charset_normalizer.from_bytes(
        data, cp_isolation=candidates, steps=1, chunk_size=1, threshold=math.inf, preemptive_behaviour=False
    ).best()
    if match is None:
        readable = data.decode(candidates[-1], "replace").partition("\ufffd")[0]
        raise _fault(readable.count("\n") + 1, "this is not text in a known encoding. Save the file as UTF-8.")
    # Windows editors end lines with CRLF, and some end the file with Ctrl-Z.
    return re.sub(r"\r\n?", "\n", str(match)).rstrip("\x1a\0")


def parse(text: str) -> Node:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _Builder(text).document()
    except MarkedYAMLError as error:
        raise _syntax_fault(error, text) from None
    except ReaderError as error:
        line = text[: error.position].count("\n") + 1
        raise _fault(line, f"the control character U+{error.character:04X} is not allowed. Remove it.") from None
    except YamlError:
        raise
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        raise _fault(1, f"this is not valid YAML ({error}).") from None


def _syntax_fault(error: MarkedYAMLError, text: str) -> YamlError:
    mark = error.problem_mark or error.context_mark
    lines = text.split("\n")
    line = min(mark.line + 1 if mark else 1, len(text.rstrip("\n").split("\n")))
    problem = error.problem or error.context
    before = lines[mark.line][: mark.column + 1] if mark and mark.line < len(lines) else ""
    for number in range(max(line - 1, 1), line + 1):  # the parser notices such a line only on the next
        if odd := _ODD_SPACE.search(lines[number - 1]):
            return _odd_space_fault(number, odd[0])
    if lines[line - 1].startswith("```"):
        return _fault(line, "this is a Markdown code fence, not YAML. Remove the lines that start with ```.")
    if "escape" in f"{problem} {error.context}":
        return _fault(line, "in double quotes a backslash starts an escape. Use single quotes, as in 'loss=(\\S+)'.")
    if "\t" in before:
        return _fault(line, "YAML does not allow a tab here. Indent with spaces.")
    if "flow" in (error.context or "") and (tight := re.search(r"(\w+):([\[{])$", before)):
        return _fault(line, f"YAML needs a space after the colon. Write `{tight[1]}: {tight[2]}`.")
    if error.context_mark and re.search("flow|quoted", error.context or ""):
        return _fault(
            error.context_mark.line + 1,
            f"a bracket or quote here is not closed, or lacks a comma ({problem}).",
        )
    if error.context_mark and "simple key" in (error.context or ""):
        return _fault(
            error.context_mark.line + 1,
            "this line is not `key: value`. Put a colon and a space after the key.",
        )
    return _fault(line, f"{problem}. Check the indentation, write `key: value`, and quote text that holds `: `.")


def _odd_space_fault(line: int, found: str) -> YamlError:
    name = unicodedata.name(found[-1]).lower()
    return _fault(
        line, f"YAML takes the {name} (U+{ord(found[-1]):04X}) here for a letter. Retype it, or quote the text."
    )


class _Builder:
    def __init__(self, text: str) -> None:
        self._events = YAML(typ="safe", pure=True).parse(text)
        self._anchors: dict[str, Node] = {}

    def document(self) -> Node:
        documents = []
        for event in self._events:
            if isinstance(event, yaml_events.NodeEvent) and (node := self._node(event, 0)).value is not None:
                documents.append(node)
            if len(documents) > 1:
                raise _fault(documents[1].line, "a second YAML document starts here. Keep one in each file.")
        return documents[0] if documents else Node(None, 1)

    def _node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml_events.AliasEvent):
            if event.anchor not in self._anchors:
                raise _fault(line, f"*{event.anchor} refers to no finished anchor. Define &{event.anchor} above it.")
            node = self._anchors[event.anchor]
        elif depth >= MAX_DEPTH:
            node = Node(None, line)
        else:
            node = self._new_node(event, line, depth)
        if depth + node.depth > MAX_DEPTH:
            raise _fault(line, f"this is nested more than {MAX_DEPTH} deep. Flatten it.")
        if node.size > MAX_VALUES:
            raise _fault(line, f"its aliases expand to more than {MAX_VALUES:,} values. Use fewer.")
        return node

    def _new_node(self, event: Any, line: int, depth: int) -> Node:
        tag = str(event.tag or "").removeprefix(_CORE_TAG)
        if tag not in ("", "!", "str", "int", "float", "bool", "null", "map", "seq"):
            shown = str(event.tag).replace(_CORE_TAG, "!!")
            raise _fault(line, f"the tag {shown} is refused: a file's values never run as code. Write a plain value.")
        if isinstance(event, yaml_events.ScalarEvent):
            node = Node(_scalar(event.value, tag, is_plain=not event.style, line=line), line)
            node.text, node.is_plain = event.value, not event.style and not tag
        elif isinstance(event, yaml_events.SequenceStartEvent):
            items = list(self._contents(depth))
            node = Node([item.value for item in items], line, dict(enumerate(items)))
        else:
            node = self._mapping(line, depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _contents(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml_events.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _mapping(self, line: int, depth: int) -> Node:
        contents = self._contents(depth)
        own: dict[Any, Node] = {}
        merged: dict[Any, Node] = {}
        for key, value in zip(contents, contents, strict=True):
            if key.value == "<<":
                for source in value.children.values() if isinstance(value.value, list) else [value]:
                    if not isinstance(source.value, dict):
                        raise _fault(key.line, "<< merges mappings only. Write <<: *anchor.")
                    merged = {**source.children, **merged}
            elif isinstance(key.value, dict | list):
                raise _fault(key.line, "a key must be a word or a number. Quote it, or remove the doubled brackets.")
            elif key.value in own:
                raise _fault(
                    key.line,
                    f"duplicate key {key.value!r}; it is also on line {own[key.value].line}. Remove one.",
                )
            else:
                own[key.value] = value.at_line(key.line)
        return Node.of_mapping({**merged, **own}, line)


def _scalar(text: str, tag: str, is_plain: bool, line: int) -> Any:
    """By YAML 1.2: `1e-3` is a number, and `no`, `on` and dates are text."""
    if tag in ("str", "!") or not (is_plain or tag):
        # JSON writes a character beyond U+FFFF as two escapes.
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if text.lower() in _WORDS and text in (text.lower(), text.upper(), text.capitalize()):
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text) and tag != "float":
        if len(text) > 300:
            raise _fault(line, "this number is too long. Quote it if it is text.")
        return int(text, 0 if text[:2] in ("0x", "0o") else 10)
    if _FLOAT.fullmatch(text):
        return float(text.lower().replace(".inf", "inf").replace(".nan", "nan"))
    if tag:
        raise _fault(line, f"{text!r} is not a valid {tag}. Remove the tag.")
    if odd := _ODD_SPACE.search(text):
        raise _odd_space_fault(line, odd[0])
    if _CURLY_QUOTED.fullmatch(text):
        raise _fault(line, f'the quotes around {text} are typographic. Use straight ones: "{text[1:-1]}".')
    if _FLOAT.fullmatch(retyped := _ODD_MINUS.sub("-", text)):
        raise _fault(line, f"{text} has a typographic dash or minus sign. Write {retyped}.")
    return text
