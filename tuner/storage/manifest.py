"""The manifest, `experiment.json`: an experiment's format version, settings, seed and space."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from tuner.common.values import Objects, from_json
from tuner.errors import StorageError
from tuner.model.objective import Objective
from tuner.space.tree import restore
from tuner.storage.journal import JOURNAL_FILE

FORMAT_VERSION = 3  # the newest that this release reads
MANIFEST_FILE = "experiment.json"
_OPTIONAL = ("change", "requests", "rerun", "takeovers")


class Rerun(msgspec.Struct, frozen=True):
    """What makes an experiment a rerun of another's configs."""

    seeds: list[int]  # by trial
    details: dict[str, Any] = {}


class Change(msgspec.Struct, frozen=True):
    """The latest change to the search."""

    version: int
    changes: list[str]
    places: dict[str, str] = {}  # the journal's name for each object whose place in the config is not that
    earlier: dict[str, Any] = {}  # the objects of earlier versions, by the journal's name


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = 1  # the lowest that can read the folder: the store raises it as the journal needs
    tuner_version: str
    seed: int
    metric: list[str]
    mode: list[str]
    repeats: int
    grid_size: int
    max_trials: int | None
    settings: dict[str, Any]
    space: dict[str, Any]
    # Where the folder was and where the run was launched, so that a resume can find the user's code.
    folder: str
    launch_dir: str
    change: Change | None = None
    requests: int = 0  # how many of the journal's requests `settings` has taken in
    rerun: Rerun | None = None
    takeovers: int = 0  # in a bucket: how often a driver has followed one that did not end cleanly

    @property
    def objective(self) -> Objective:
        scope = "all" if self.settings.get("scope") == "all" else "last"
        return Objective(tuple(self.metric), tuple(self.mode), scope)

    @property
    def format_needed(self) -> int:
        """A reader of format 1 knows no scope: it would name another winner, and keep other checkpoints."""
        has_new_domain = any(tag["$domain"] == "wandb_distribution" for tag in _tags([self.space], {"$domain"}))
        return 2 if self.change or self.rerun or self.objective.scope == "all" or has_new_domain else 1

    @property
    def trial_seeds(self) -> list[int]:
        return self.rerun.seeds if self.rerun else []

    def stored_constants(self) -> Objects:
        """The large constants that the manifest holds on the journal's behalf."""
        objects = Objects()
        for place, tag in object_tags([self.space, self.settings]).items():
            if "$constant" in tag:
                objects.add(place, from_json(tag["$constant"]))
        self.name_objects(objects)
        return objects

    def name_objects(self, objects: Objects) -> None:
        """Give the objects of today's space the journal's names, and add the large constants of earlier ones."""
        if self.change:
            objects.rename(self.change.places)
            for name, tag in self.change.earlier.items():
                if "$constant" in tag:
                    objects.add(name, from_json(tag["$constant"]))


def object_tags(nodes: list[Any]) -> dict[str, dict[str, Any]]:
    """Those in stored settings, by place."""
    return {str(tag.get("place", tag.get("$object"))): tag for tag in _tags(nodes, {"$constant", "$object"})}


def _tags(nodes: list[Any], keys: set[str]) -> Iterator[dict[str, Any]]:
    """The objects with one of these keys. A domain may hold more of them."""
    nodes = list(nodes)
    while nodes:
        node = nodes.pop()
        is_tag = isinstance(node, dict) and bool(node.keys() & keys)
        if is_tag:
            yield node
        if isinstance(node, dict | list) and (not is_tag or "$domain" in node):
            nodes.extend(node.values() if isinstance(node, dict) else node)


def encode_manifest(manifest: Manifest) -> bytes:
    data = {key: value for key, value in msgspec.to_builtins(manifest).items() if value or key not in _OPTIONAL}
    return json.dumps(data, indent=2, allow_nan=False).encode() + b"\n"


def decode_manifest(read: Callable[[], bytes], path: str) -> Manifest:
    try:
        data = json.loads(read())
        version = data.get("format_version") if isinstance(data, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise StorageError(
                f"{path} is in format version {version}, and this tuner reads up to version "
                f"{FORMAT_VERSION}. Upgrade tuner-hpo to open it."
            )
        manifest = msgspec.convert(data, Manifest)
        if len(manifest.metric) != len(manifest.mode) or manifest.repeats < 1 or set(manifest.mode) - {"min", "max"}:
            raise ValueError("its metric, mode and repeats do not fit together")
        manifest.stored_constants()
        try:
            restore(manifest.space, [])
        except (ValueError, TypeError, KeyError) as error:
            raise ValueError(f"its space is damaged: {error}") from None
        return manifest
    except (OSError, msgspec.ValidationError, ValueError, TypeError, KeyError, RecursionError) as error:
        line = f":{error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        cause = error.strerror if isinstance(error, OSError) else getattr(error, "msg", error)
        raise StorageError(
            f"{path}{line}: cannot be read ({cause}). Nothing was changed, and the results are in "
            f"{JOURNAL_FILE}. Restore the file from a backup, or run the same experiment with the same seed "
            "under another name and copy its experiment.json here."
        ) from None
