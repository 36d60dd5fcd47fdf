"""Order statistics that cost a logarithm for each change."""

from __future__ import annotations

from sortedcontainers import SortedList


class RankedScores:
    def __init__(self) -> None:
        self._sorted = SortedList()
        self._unsorted: list[float] = []  # a replay adds many and asks nothing, so sort only when asked

    def __len__(self) -> int:
        return len(self._sorted) + len(self._unsorted)

    def add(self, score: float) -> None:
        self._unsorted.append(score)

    def remove(self, score: float) -> None:
        self._in_order().remove(score)

    def quantile(self, fraction: float) -> float:
        """Interpolates linearly between the two nearest scores."""
        scores = self._in_order()
        below, weight = divmod(fraction * (len(scores) - 1), 1)
        lower: float = scores[int(below)]
        return lower + (scores[int(below) + 1] - lower) * weight if weight else lower

    def _in_order(self) -> SortedList:
        if self._unsorted:
            self._sorted.update(self._unsorted)
            self._unsorted.clear()
        return self._sorted
