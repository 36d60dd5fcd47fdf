"""How commands print, and write files."""

from __future__ import annotations

import io
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

import click

from tuner import text
from tuner.common.values import to_json
from tuner.errors import InputError
from tuner.storage.local import is_own_file


def print_json(**fields: Any) -> None:
    click.echo(json.dumps(to_json(fields), indent=2))


def say(*lines: str) -> None:
    for line in lines:
        click.echo(text.printable(line))


def say_warning(warning: str) -> None:
    click.echo(text.printable(f"Warning: {warning}"), err=True)


def aligned(table: Sequence[Sequence[str]]) -> list[str]:
    """The rows of a table as lines, with its columns padded to one width each."""
    rows = [[" ".join(text.printable(cell).split()) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


@contextmanager
def open_output(path: str | None) -> Iterator[TextIO]:
    if path is None or path == "-":
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="replace")
        yield sys.stdout
        return
    if is_own_file(path):
        raise InputError(f"{path} is an experiment's own file. Choose another name.")
    try:
        with open(path, "w", encoding="utf-8", errors="replace", newline="") as file:
            yield file
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Check the path and its disk.") from None
