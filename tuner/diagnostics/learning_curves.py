"""What the shape of a learning curve says. Scores are in order of iteration, and lower is better."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Sequence

_NEGLIGIBLE = 0.01
_MEDIAN_BEND = 0.6745 * math.sqrt(6)  # the median size of the second differences of standard normal noise


def noise_of(scores: Sequence[float]) -> float:
    """The standard deviation around the trend, from second differences. It takes three scores."""
    bends = (abs(a - 2 * b + c) for a, b, c in zip(scores, scores[1:], scores[2:], strict=False))
    return statistics.median(bends) / _MEDIAN_BEND


def is_still_improving(scores: Sequence[float]) -> bool:
    """Whether its last quarter gained more than noise would, and more than a negligible part of the whole."""
    if len(scores) < 3 or not all(map(math.isfinite, scores)):
        return False
    gain = min(scores[: -max(len(scores) // 4, 1)]) - scores[-1]
    is_steady = all(a > b for a, b in itertools.pairwise(scores[-5:]))
    matters = gain > _NEGLIGIBLE * min(max(scores) - scores[-1], abs(scores[-1]))
    return matters and (is_steady or gain > 2 * noise_of(scores))
