"""Where a trial of an earlier version of the search lies in today's space."""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

from msgspec.structs import replace

from tuner.errors import InputError
from tuner.model.events import TrialCreated
from tuner.settings.experiment import Experiment
from tuner.space.domains import Computed
from tuner.space.space import Space
from tuner.space.tree import domains_in

_MAX_CELLS_TRIED = 1_000


class Placement(NamedTuple):
    cell: int | None  # whose budget it has used
    created: TrialCreated | None  # as if today's space had made it; None if that could not have


def place(experiment: Experiment, created: TrialCreated) -> Placement:
    """A constant that was added or a key that was removed makes no difference. A changed value does."""
    config, is_whole = _shared_part(experiment.tree, created.config)
    cells = list(itertools.islice(experiment.grid.cells_for(config), _MAX_CELLS_TRIED))
    if experiment.is_define_by_run:  # its values are known only once it has asked, so the cell's search places it
        return Placement(cells[0], replace(created, cell=cells[0], given=None)) if cells else Placement(None, None)
    for cell in cells if is_whole else ():
        if found := _in_space(experiment.space_of(cell), config):
            return Placement(cell, replace(created, config=found[0], point=found[1], cell=cell, given=None, note=None))
    # A cell with nothing to draw is one config, which has not run.
    return Placement(cells[0] if len(cells) == 1 and len(experiment.space_of(cells[0])) else None, None)


def _shared_part(node: Any, value: Any) -> tuple[Any, bool]:
    """The value without the keys that the tree lacks, and whether it has all that the tree searches."""
    if type(node) is not dict or type(value) is not dict:
        return value, True
    parts = {key: _shared_part(item, value[key]) for key, item in node.items() if key in value}
    lacks_one = any(_is_drawn(item) for key, item in node.items() if key not in value)
    return {key: part for key, (part, _) in parts.items()}, not lacks_one and all(whole for _, whole in parts.values())


def _is_drawn(node: Any) -> bool:
    return any(not isinstance(domain, Computed) for _, domain in domains_in(node))


def _in_space(space: Space, config: dict[str, Any]) -> tuple[dict[str, Any], list[float]] | None:
    try:
        fixed = space.match(config)
    except InputError:
        return None
    realised, point = space.realise([0.5] * len(space), fixed)
    if any(index not in fixed and not math.isnan(unit) for index, unit in enumerate(point)):
        return None
    return config if space.is_computed else realised, point
