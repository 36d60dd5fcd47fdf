"""The searches of a grid's cells."""

from __future__ import annotations

from tuner.model.events import SourceAdded
from tuner.model.plugin import fresh_instance
from tuner.search.surrogates.cost import Spending
from tuner.settings.experiment import Experiment
from tuner.study.cell_search import CellSearch
from tuner.study.discovery import DiscoveringSearch


class CellSearches(dict[int, CellSearch | DiscoveringSearch]):
    """Each cell's search, by the cell's index. A search is made when it is first looked up."""

    def __init__(self, experiment: Experiment, spending: Spending) -> None:
        self._experiment, self._spending = experiment, spending
        self.sources: list[SourceAdded] = []  # of a warm start; all the searches share this list
        self[0] = self._new_search(0)  # at once, so that a searcher refuses a space before anything has started

    def __missing__(self, index: int) -> CellSearch | DiscoveringSearch:
        search = self[index] = self._new_search(index)
        return search

    def discovering(self, index: int) -> DiscoveringSearch:
        """For an experiment with a define-by-run objective."""
        search = self[index]
        assert isinstance(search, DiscoveringSearch)
        return search

    def _new_search(self, index: int) -> CellSearch | DiscoveringSearch:
        experiment = self._experiment
        if experiment.is_define_by_run:
            return DiscoveringSearch(experiment, index, self.sources, self._spending)
        searcher = fresh_instance(experiment.searcher) if index else experiment.searcher
        return CellSearch(experiment, index, self.sources, self._spending, searcher, experiment.space_of(index))
