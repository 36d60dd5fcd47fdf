"""Which GPUs each rank sees, and the local rank that goes with them: `cuda:{local_rank}` is always the rank's own."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple


class GpuView(NamedTuple):
    """A local group is a set of ranks that libraries take for one machine."""

    group: int
    local_rank: int
    local_size: int
    visible: tuple[str, ...]  # the ids of GPUs; none for a rank without one


def gpu_views(ranks: Sequence[tuple[str, tuple[str, ...]]], is_shared: bool) -> list[GpuView]:
    """`ranks` has each rank's node and GPUs.

    Unshared, each rank is a group. Shared, a node is one; but CUDA refuses a device that is listed twice, so ranks
    with fractions of the same GPU go into different groups.
    """
    groups: list[list[int]] = []
    for rank, (node, gpus) in enumerate(ranks):
        on_node = (group for group in groups if is_shared and ranks[group[0]][0] == node)
        fitting = (group for group in on_node if all(_fit_together(gpus, ranks[other][1]) for other in group))
        if group := next(fitting, None):
            group.append(rank)
        else:
            groups.append([rank])
    views = {}
    for number, group in enumerate(groups):
        # Each member's first GPU, then each one's second, and then those of the node's other groups.
        visible = [gpu for row in itertools.zip_longest(*(ranks[rank][1] for rank in group)) for gpu in row if gpu]
        if visible and is_shared:
            visible += [gpu for node, gpus in ranks if node == ranks[group[0]][0] for gpu in gpus]
        for local_rank, rank in enumerate(group):
            views[rank] = GpuView(number, local_rank, len(group), tuple(dict.fromkeys(visible)))
    return [views[rank] for rank in range(len(ranks))]


def _fit_together(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    return bool(first) == bool(second) and not set(first) & set(second)
