"""The values that differ between trials, with the domains that they came from."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from tuner.analysis.ranking import RankedTrial
from tuner.common.values import Objects, is_number
from tuner.errors import KeyPath, brief
from tuner.model.objective import Objective, show_value
from tuner.model.trial import TrialState
from tuner.space.asked import domain_of
from tuner.space.domains import Choice, Domain, Grid
from tuner.space.tree import children, domains_in, is_searched, restore
from tuner.storage.manifest import Manifest


@dataclass(eq=False)
class Parameter:
    name: str  # as in the tables, without "config/"
    path: KeyPath
    values: dict[int, Any]  # by trial, where it is switched on
    domains: list[Domain]  # several, if the options of a choice each have one here
    branch: KeyPath = ()  # the choice whose options this tells apart, as "name" does in {"name": "sgd", ...}
    is_selector: bool = False  # it is the one that names the option of that choice

    @cached_property
    def is_numeric(self) -> bool:
        return all(is_number(value) and -1e300 < value < 1e300 for value in self.values.values())

    @cached_property
    def is_log(self) -> bool:
        if not self.is_numeric or min(self.values.values()) <= 0:
            return False
        scales = [domain.log for domain in self.domains if hasattr(domain, "log")]
        return any(scales) if scales else max(self.values.values()) >= 50 * min(self.values.values())

    @cached_property
    def labels(self) -> dict[int, str]:
        """Different values get different labels: 1 and "1", and long ones that start alike."""
        is_mixed = len(set(map(type, self.values.values()))) > 1
        by_value: dict[str, str] = {}
        uses: Counter[str] = Counter()
        for value in self.values.values():
            if repr(value) not in by_value:
                uses[label := brief(value) if is_mixed else show_value(value)] += 1
                by_value[repr(value)] = label if uses[label] == 1 else f"({uses[label]}) {label}"
        return {trial: by_value[repr(value)] for trial, value in self.values.items()}

    @cached_property
    def categories(self) -> list[str]:
        listed = [show_value(option) for domain in self.domains for option in getattr(domain, "options", ())]
        used = set(self.labels.values())
        return [label for label in dict.fromkeys([*listed, *sorted(used)]) if label in used]

    @cached_property
    def positions(self) -> dict[int, float]:
        """Each trial's place on an axis for this parameter."""
        if self.is_numeric:
            return {trial: math.log10(value) if self.is_log else float(value) for trial, value in self.values.items()}
        index = {label: float(place) for place, label in enumerate(self.categories)}
        return {trial: index[label] for trial, label in self.labels.items()}

    @cached_property
    def units(self) -> dict[int, float]:
        """The positions, scaled to lie from 0 to 1."""
        low, high = min(self.positions.values()), max(self.positions.values())
        return {trial: (at - low) / (high - low) if high > low else 0.5 for trial, at in self.positions.items()}


class ParameterData(NamedTuple):
    """The trials with a finite value of one metric, best first. A config's repeats are one, by their mean."""

    objective: Objective
    ranking: list[RankedTrial]
    parameters: list[Parameter]

    @property
    def metric(self) -> str:
        return self.objective.metrics[0]

    @property
    def title(self) -> str:
        """What an axis of the trials' values is called."""
        return f"best {self.metric}" if self.objective.scope == "all" else self.metric

    def value(self, entry: RankedTrial) -> float:
        return self.objective.value(entry.scores[0])


class _Branches:
    """The choices at one place whose options differ in shape: dicts, lists with domains inside, or ranges."""

    def __init__(self, domains: list[Domain]) -> None:
        options = [option for domain in domains for option in getattr(domain, "options", ())]
        self.has_range = any(isinstance(option, Domain) for option in options)
        self._options = [option for option in options if not isinstance(option, Choice | Grid)]
        self._shapes = [_shape(option) for option in self._options]
        self.tag = self._find_tag()

    def _find_tag(self) -> Any:
        """The key whose constant tells the shape, as "name" does in {"name": "sgd", ...}; else None."""
        if not all(type(option) is dict for option in self._options):
            return None
        constants = [{key for key, item in option.items() if _is_constant(item)} for option in self._options]
        for key in self._options[0]:
            if all(key in each for each in constants):
                tags = [option[key] for option in self._options]
                # One of several numbers, such as the first layer's width, would tell the shape only by accident.
                is_meant = all(type(tag) is str for tag in tags) or all(len(each) == 1 for each in constants)
                pairs = set(zip(map(repr, tags), self._shapes, strict=True))
                if is_meant and 1 < len(set(map(repr, tags))) == len(pairs):
                    return key
        return None

    def label(self, value: Any, is_split: bool) -> str:
        if not is_split:
            return "a number" if self.has_range and is_number(value) else show_value(value)
        if type(value) is dict:
            label = ", ".join(sorted(map(str, value))) or "no keys"
        else:
            label = f"{len(value)} item{'' if len(value) == 1 else 's'}"
        alike = [index for index, option in enumerate(self._options) if _keys(option) == _keys(value)]
        if len({self._shapes[index] for index in alike}) > 1:  # they differ only further down
            for index in alike:
                if _fits(self._options[index], value):
                    return f"{label} (option {self._shapes.index(self._shapes[index]) + 1})"
        return label


class Parameters:
    """Names the values in a config, one trial at a time. It remembers the domains that the trials asked for."""

    def __init__(self, manifest: Manifest, objects: Objects) -> None:
        self._objects = objects
        self._domains: dict[KeyPath, list[Domain]] = {}
        for path, domain in domains_in(restore(manifest.space, [])):
            self._domains.setdefault(path, []).append(domain)
        self._declared = set(self._domains)
        self._asked: set[tuple[str, str]] = set()
        self._holders = {path[:length] for path in self._domains for length in range(len(path))}
        self._branches = {
            path: _Branches(domains)
            for path, domains in self._domains.items()
            if any(isinstance(o, Domain) or self._is_split(o, path) for d in domains for o in getattr(d, "options", ()))
        }
        self._names: dict[tuple[KeyPath, bool], str] = {}
        self._places: dict[str, tuple[KeyPath, bool]] = {}  # the path, and whether it names an option taken there

    def values_of(self, trial: TrialState, config: Any) -> dict[str, Any]:
        """Every leaf of the config, and the option that each choice among branches took unless a key tells it."""
        for name, distribution in trial.asked.items():
            if (name,) not in self._declared and (key := (name, repr(distribution))) not in self._asked:
                self._asked.add(key)
                self._domains.setdefault((name,), []).append(domain_of(distribution))
        return dict(self._walk(config, ()))

    def domains_of(self, name: str) -> list[Domain]:
        """Several, if the options of a choice each have one here. None for a constant or the label of an option."""
        spelled = next((path for path in self._domains if _name(path) == name), ())
        path, is_option = self._places.get(name, (spelled, False))
        return [] if is_option else list(self._domains.get(path, ()))

    def parameter(self, name: str, values: dict[int, Any]) -> Parameter:
        """For a name that `values_of` has given."""
        path, is_option = self._places[name]
        if is_option:
            return Parameter(name, path, values, [], path, is_selector=True)
        around = [path[:length] for length in range(len(path)) if path[:length] in self._domains]
        branch = around[-1] if around and path not in self._domains else ()
        is_tag = path[:-1] in self._branches and self._branches[path[:-1]].tag == path[-1]
        return Parameter(name, path, values, self.domains_of(name), branch, is_tag)

    def _walk(self, value: Any, path: KeyPath) -> Iterator[tuple[str, Any]]:
        is_split, branches = self._is_split(value, path), self._branches.get(path)
        if branches and not (branches.tag is not None and type(value) is dict and branches.tag in value):
            yield self._name_at(path, is_option=True), branches.label(value, is_split)
        if is_split:
            for key, item in children(value):
                yield from self._walk(item, (*path, key))
        elif not branches or (branches.has_range and is_number(value)):
            yield self._name_at(path, is_option=False), value

    def _is_split(self, value: Any, path: KeyPath) -> bool:
        return _is_split(value, path, self._holders, self._objects)

    def _name_at(self, path: KeyPath, is_option: bool) -> str:
        if (path, is_option) not in self._names:
            name = f"{_name(path)} option" if is_option and self._branches[path].has_range else _name(path)
            while name in self._places:  # {"a/b": x} and {"a": {"b": y}} spell the same name
                name += "'"
            self._names[path, is_option], self._places[name] = name, (path, is_option)
        return self._names[path, is_option]


def parameters_of(manifest: Manifest, trials: Sequence[TrialState], configs: Sequence[Any]) -> list[Parameter]:
    """Those that differ between these trials."""
    if not trials:
        return []
    naming = Parameters(manifest, trials[0].info.objects)
    columns: dict[str, dict[int, Any]] = defaultdict(dict)
    for trial, config in zip(trials, configs, strict=True):
        for name, value in naming.values_of(trial, config).items():
            columns[name][trial.number] = value
    found = [naming.parameter(name, values) for name, values in columns.items()]
    for each in found:
        if not _differ(each.values):  # a constant that a change added or removed may matter too
            lacking = (t for t, config in zip(trials, configs, strict=True) if each.path[0] not in config)
            each.values.update({trial.number: "(absent)" for trial in lacking if not trial.asked})
    return [each for each in found if _differ(each.values)]


def _differ(values: dict[int, Any]) -> bool:
    first = repr(next(iter(values.values())))
    return any(repr(value) != first for value in values.values())


def _name(path: KeyPath) -> str:
    return "/".join(map(str, path))


def _is_constant(node: Any) -> bool:
    return type(node) is not dict and not is_searched(node)


def _keys(node: Any) -> set[Any] | None:
    return {key for key, _ in children(node)} if type(node) in (dict, list, tuple) else None


def _shape(node: Any) -> Any:
    """An option without its values."""
    return None if _is_constant(node) else frozenset((key, _shape(item)) for key, item in children(node)) or None


def _fits(option: Any, value: Any) -> bool:
    """Whether the value has a shape that the option can give."""
    if isinstance(option, Choice | Grid):
        return any(_fits(each, value) for each in option.options)
    return _keys(option) == _keys(value) and all(_fits(item, value[key]) for key, item in children(option))


def _is_split(value: Any, path: KeyPath, holders: set[KeyPath], objects: Objects) -> bool:
    """A list is one value, unless a domain lies inside it."""
    return (type(value) is dict and not objects.tag(value)) or (type(value) in (list, tuple) and path in holders)


def leaves_of(value: Any, path: KeyPath, holders: set[KeyPath], objects: Objects) -> Iterator[tuple[KeyPath, Any]]:
    if _is_split(value, path, holders, objects):
        for key, item in children(value):
            yield from leaves_of(item, (*path, key), holders, objects)
    else:
        yield path, value
