"""What the shape of a learning curve says. Scores are in order of iteration, and lower is better."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

NEGLIGIBLE = 0.01


def noise_of(curves: Iterable[Sequence[float]]) -> float:
    """About the standard deviation around the trend, from the steps that do not fit one fall and one rise.

    It leaves out the first half before the best score, where learning hides the noise.
    """
    misfits = []
    for scores in curves:
        best = scores.index(min(scores))
        for index in range(best // 2, len(scores) - 1):
            step = scores[index + 1] - scores[index]
            misfits.append(max(step if index < best else -step, 0))
    return math.hypot(*misfits) / math.sqrt(len(misfits)) if misfits else 0.0


def is_still_improving(scores: Sequence[float]) -> bool:
    """Whether its last quarter gained more than noise would, and more than a negligible part of the whole."""
    if len(scores) < 3 or not all(map(math.isfinite, scores)):
        return False
    quarter = max(len(scores) // 4, 1)
    gain = min(scores[:-quarter]) - scores[-1]
    return gain > max(NEGLIGIBLE * min(max(scores) - scores[-1], abs(scores[-1])), 2 * noise_of([scores]))
