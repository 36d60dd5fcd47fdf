"""Searchers choose the next config to try."""

from tuner.model.events import TrialCreated, TrialEnded, TrialReported, TrialRewound
from tuner.search.base import Searcher, Suggestion
from tuner.search.basic_variant import BasicVariantGenerator
from tuner.space.space import Dimension, Space

_BY_NAME: dict[str, type[Searcher]] = {
    "random": BasicVariantGenerator,
    "auto": BasicVariantGenerator,
}

__all__ = [
    "BasicVariantGenerator",
    "Dimension",
    "Searcher",
    "Space",
    "Suggestion",
    "TrialCreated",
    "TrialEnded",
    "TrialReported",
    "TrialRewound",
]
