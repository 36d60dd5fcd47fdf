"""What a trial reserves: one bundle for itself, and any more for the Ray tasks and actors that it starts."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tuner.common.values import is_number
from tuner.errors import InputError, KeyPath, brief, closest

Bundle = dict[str, float]
_RAY_NAMES = {"cpu": "CPU", "gpu": "GPU", "memory": "memory"}
_EXTRAS = ("extra_cpu", "extra_gpu", "extra_memory", "extra_object_store_memory", "extra_custom_resources")
_STRATEGIES = ("PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD")


@dataclass(frozen=True)
class Resources:
    bundles: tuple[Bundle, ...]  # under Ray's names: "CPU", "GPU", "memory"
    strategy: str = "PACK"  # how Ray lays them out over nodes

    @classmethod
    def parse(cls, spec: Any) -> Resources:
        """Make resources from a dict such as `{"cpu": 2}`, a list of bundles, or a dict of `bundles` and `strategy`."""
        if isinstance(spec, Resources):
            return spec if type(spec) is Resources else Resources(spec.bundles, spec.strategy)
        if isinstance(spec, Mapping) and "bundles" in spec:
            strategy = str(spec.get("strategy", "PACK")).upper()
            if spec.keys() - {"bundles", "strategy"} or strategy not in _STRATEGIES:
                raise InputError(f"beside bundles there may be only a strategy: {', '.join(_STRATEGIES)}.")
            return Resources(cls.parse(spec["bundles"]).bundles, strategy)
        if isinstance(spec, Sequence) and not isinstance(spec, str) and spec:
            return Resources(tuple(_bundle(item, (index,)) for index, item in enumerate(spec)))
        return Resources(({"CPU": 1, **_bundle(spec, ())},))

    @property
    def head_bundle_is_empty(self) -> bool:
        """Whether the first bundle, which is the trial's own, reserves nothing."""
        return not any(self.bundles[0].values())

    @property
    def required_resources(self) -> Bundle:
        """The total of each resource over all the bundles."""
        total: Counter[str] = Counter()
        for bundle in self.bundles:
            total.update(bundle)
        return {name: amount for name, amount in total.items() if amount}

    def __getitem__(self, name: str) -> float:
        return self.required_resources.get(_RAY_NAMES.get(name.lower(), name), 0)

    def __hash__(self) -> int:
        return hash(tuple(frozenset(bundle.items()) for bundle in self.bundles))


def show_resources(amounts: Mapping[str, float]) -> str:
    parts = (
        f"{amount / 2**30:.3g} GiB of memory" if name == "memory" else f"{amount:g} {name}"
        for name, amount in amounts.items()
    )
    return ", ".join(parts) or "nothing"


def _bundle(spec: Any, path: KeyPath) -> Bundle:
    if not isinstance(spec, Mapping):
        raise InputError(f'must be a dict such as {{"cpu": 2, "gpu": 1}}, or a list of them, got {brief(spec)}.', path)
    bundle: Bundle = {}
    for key, amount in spec.items():
        if key == "custom_resources":
            if not isinstance(amount, Mapping):
                raise InputError(f"must be a dict of names and amounts, got {brief(amount)}.", (*path, key))
            bundle.update({str(name): _amount(item, (*path, key, name)) for name, item in amount.items()})
            continue
        if str(key) in _EXTRAS:
            raise InputError(_without_extra(key, amount), (*path, key))
        name = _RAY_NAMES.get(str(key).lower())
        if name is None and (meant := _misspelling_of(str(key))):
            raise InputError(
                f"is not a resource. Did you mean {meant!r}? Resources of your own go under custom_resources.",
                (*path, key),
            )
        bundle[name or str(key)] = _amount(amount, (*path, key))
    for name, amount in bundle.items():
        if name == "GPU" and amount > 1 and amount != int(amount):
            raise InputError(f"more than one GPU must be a whole number of them, got {amount}.", path)
    return bundle


def _without_extra(key: str, amount: Any) -> str:
    """Old versions of Ray Tune reserved these for the actors that a trial starts."""
    name = key.removeprefix("extra_").removeprefix("object_store_")
    example = f'[{{"cpu": 1}}, {{"{name}": {brief(amount or 1)}}}]'
    fix = f"To reserve resources for a trial's own workers, give a list of bundles, as in {example}."
    return f"is an old key of Ray Tune's. {fix if amount else f'Remove it, since it asks for nothing. {fix}'}"


def _misspelling_of(key: str) -> str | None:
    if key.lower() in ("mem", "ram"):
        return "memory"
    for name in _RAY_NAMES:
        if name in key.lower():
            return name
    return closest(key, [*_RAY_NAMES, "custom_resources"], cutoff=0.75)


def _amount(amount: Any, path: KeyPath) -> float:
    if not is_number(amount) or not 0 <= amount < math.inf or 0 < amount < 1e-4:
        unit = " Give memory in bytes." if path[-1] == "memory" else ""
        raise InputError(f"must be 0, or a number of at least 0.0001, got {brief(amount)}.{unit}", path)
    return int(amount) if amount == int(amount) else float(amount)
