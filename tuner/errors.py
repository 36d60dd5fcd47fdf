"""The exceptions that tuner raises, and the way that it warns. Each message names the cause and the fix."""

from __future__ import annotations

import difflib
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

KeyPath = tuple[Any, ...]


class TunerError(Exception):
    """The base class of tuner's errors. If an experiment ran before the error, `analysis` has its results."""

    analysis: Any = None


class InputError(TunerError, ValueError):
    """Something that the user gave is refused.

    `path` leads to the faulty value, as in `("config", "lr")`, so that a reader of files can add the line.
    """

    def __init__(self, message: str, path: KeyPath = ()) -> None:
        super().__init__(f"{dotted(path)}: {message}" if path else message)
        self.message = message
        self.path = path

    def under(self, *prefix: Any) -> InputError:
        return type(self)(self.message, (*prefix, *self.path))


class UnknownArgumentError(InputError, TypeError):
    """Also a TypeError, which is what Python raises for an unknown keyword."""


class MissingPackageError(InputError, ImportError):  # type: ignore[misc]  # both have a `path`
    """Also an ImportError, for code that tries an integration and does without it."""


class StorageError(TunerError):
    """The experiment's folder is damaged, or cannot be written."""


class BadResultError(InputError):
    """A reported result cannot be used. It fails the trial that reported it, and no other."""


def dotted(path: KeyPath) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return "".join(steps).removeprefix(".")


def closest(word: object, known: Iterable[object], cutoff: float = 0.6) -> str | None:
    matches = difflib.get_close_matches(str(word).lower(), [str(name) for name in known], 1, cutoff)
    return matches[0] if matches else None


def did_you_mean(word: object, known: Iterable[object]) -> str:
    """A sentence that offers the nearest of the known names, or else all of them."""
    names = [str(name) for name in known]
    if match := closest(word, names):
        return f"Did you mean {match!r}?"
    return f"Use one of: {', '.join(names)}." if names else "Remove it."


def brief(value: object, limit: int = 80) -> str:
    """A value as a message shows it."""
    try:
        text = repr(value)
    except Exception:
        text = f"<{type(value).__name__}>"
    return text if len(text) <= limit else text[: limit - 3] + "..."


@contextmanager
def needs_package(package: str, more: str = "") -> Iterator[None]:
    """For the imports of a library that the core does not install. `package` is what pip calls it."""
    try:
        yield
    except ImportError as error:
        raise MissingPackageError(f"this needs {package} ({error}). Run: pip install {package}{more}") from None


def warn(message: str) -> None:
    """Every warning goes through here, to the "tuner" logger. `StudyCore.notice` journals it as well."""
    logging.getLogger("tuner").warning(message)
