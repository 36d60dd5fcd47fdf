"""What the dashboard answers, for one experiment or a folder of them. It only reads."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any

from tuner.analysis.comparison import Comparison
from tuner.analysis.results import Results
from tuner.dashboard.comparison import comparison_content, listing_row
from tuner.dashboard.content_route import content_of
from tuner.dashboard.feed import Feed
from tuner.dashboard.html import encoded
from tuner.dashboard.output import end_of_output, without_output
from tuner.dashboard.overview import insights_of
from tuner.dashboard.trials import curve_of, details_of
from tuner.errors import InputError, TunerError
from tuner.model.trial import TrialState
from tuner.storage.locations import store_at
from tuner.storage.store import Store

Query = dict[str, list[str]]
_REST_FACTOR = 4  # times the processor time that an answer took, which leaves most of it to the trials
_MAX_FEEDS = 4
_MAX_TRIALS, _POINTS_AN_ANSWER, _MOST_POINTS = 300, 20_000, 2_000


class _Cached:
    """An answer that needs the whole journal. While the experiment runs, it is recomputed only after a rest."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._version, self._body, self._rests_until = "", b"", 0.0

    def get(self, version: str, make: Callable[[], Any], may_rest: bool = True) -> tuple[str, bytes]:
        with self._lock:
            if version != self._version and not (may_rest and time.monotonic() < self._rests_until):
                is_first, cpu_before = not self._version, time.thread_time()
                self._version, self._body = version, encoded(make())
                spent = 0 if is_first else time.thread_time() - cpu_before  # the first pays for imports too
                self._rests_until = time.monotonic() + _REST_FACTOR * spent
            return self._version, self._body


class Routes:
    """Each public method is the route of that name. In a folder, the query's `experiment` says which is meant."""

    NAMES = ("update", "insights", "curves", "trial", "listing", "comparison")

    def __init__(self, directory: str) -> None:
        self._root = store_at(directory)
        self._lock = threading.RLock()  # of the feeds
        self._feeds: dict[str, Feed] = {}  # the least recently used first
        self._cached: dict[tuple[str, ...], _Cached] = {}
        self._names: list[str] | None = None  # of the experiments, if it is a folder of them
        try:
            self._root.read_manifest()
        except TunerError:
            self._names = self._root.experiments_inside()
            if not self._names:
                raise
        else:
            self._feed({})

    @property
    def is_folder(self) -> bool:
        return self._names is not None

    def update(self, query: Query, has_token: bool) -> bytes:
        if self.is_folder and "experiment" not in query:
            self._names = self._root.experiments_inside()
            return encoded({"location": self._root.location, "experiments": self._names})
        with self._lock:
            feed = self._feed(query)
            feed.refresh()
            return encoded(feed.update_since(_one(query, "cursor")))

    def insights(self, query: Query, has_token: bool) -> bytes:
        with self._lock:
            feed = self._feed(query)
            milestone, results = feed.milestone, feed.live.results
        return self._cache("insights", results.location).get(
            milestone,
            lambda: {"milestone": milestone, **insights_of(Results.load(results.location))},
            may_rest=results.writer is not None,
        )[1]

    def curves(self, query: Query, has_token: bool) -> bytes:
        with self._lock:
            live, metric = self._feed(query).live, _one(query, "metric")
            trials = self._trials(query)
            limit = min(_POINTS_AN_ANSWER // len(trials), _MOST_POINTS if "whole" in query else 150)
            return encoded({trial.number: curve_of(live, trial, metric, limit) for trial in trials})

    def trial(self, query: Query, has_token: bool) -> bytes:
        with self._lock:
            live, trial = self._feed(query).live, self._trials(query)[0]
            details = details_of(live, trial, has_token)
        return encoded({**details, "output": end_of_output(live.results.files, trial.number) if has_token else None})

    def listing(self, query: Query, has_token: bool) -> bytes:
        store = self._store(_one(query, "experiment"))
        try:
            cached = self._cache("listing", store.location)
            return cached.get(store.revision(), lambda: listing_row(Results.load(store.location)))[1]
        except (TunerError, OSError) as error:  # one damaged experiment must not hide the others
            return encoded({"state": "unreadable", "problem": str(error)})

    def comparison(self, query: Query, has_token: bool) -> bytes:
        stores = [self._store(name) for name in dict.fromkeys(query.get("compare", []))]
        locations, version = [store.location for store in stores], " ".join(store.revision() for store in stores)
        return self._cache("comparison", *locations).get(version, lambda: comparison_content(Comparison(locations)))[1]

    def content(self, query: Query) -> tuple[str, bytes]:
        """With a tag that changes with it."""
        store = self._store(_one(query, "experiment"))
        cached = self._cache("content", store.location)
        return cached.get(f'"{store.revision()}"', lambda: without_output(content_of(Results.load(store.location))))

    def _store(self, name: str) -> Store:
        if self._names is None:
            return self._root
        if name not in self._names and name not in self._root.experiments_inside():
            raise InputError(f"{self._root.location} has no experiment {name!r}. Pick one from the list.")
        return store_at(f"{self._root.location}/{name}", is_exact=True)

    def _feed(self, query: Query) -> Feed:
        name = _one(query, "experiment") if self.is_folder else ""
        feed = self._feeds.pop(name, None) or Feed(self._store(name))
        self._feeds[name] = feed
        if len(self._feeds) > _MAX_FEEDS:
            del self._feeds[next(iter(self._feeds))]
        return feed

    def _trials(self, query: Query) -> list[TrialState]:
        results = self._feed(query).live.results
        return list(map(results.trial_named, _one(query, "trials").split(",")[:_MAX_TRIALS]))

    def _cache(self, *key: str) -> _Cached:
        return self._cached.setdefault(key, _Cached())


def _one(query: Query, name: str) -> str:
    return query.get(name, [""])[0]
