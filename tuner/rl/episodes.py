"""The statistics of training episodes, which never outlive the weights that earned them."""

from __future__ import annotations

import statistics
from collections import deque
from collections.abc import Sequence

from tuner.rl.environments import Episode


class RecentEpisodes:
    """The latest episodes. They are forgotten once the next is overdue, or when the weights are replaced."""

    def __init__(self, window: int) -> None:
        self._episodes: deque[Episode] = deque(maxlen=window)
        self._steps_without = 0.0  # of each environment, since an episode last ended
        self.has_forgotten = False

    def __bool__(self) -> bool:
        return bool(self._episodes)

    def resize(self, window: int) -> None:
        self._episodes = deque(self._episodes, maxlen=window)

    def add(self, episodes: Sequence[Episode], steps_per_env: float) -> None:
        self._episodes.extend(episodes)
        self._steps_without = 0 if episodes else self._steps_without + steps_per_env
        if self._episodes and self._steps_without > 2 * max(episode.length for episode in self._episodes):
            self.forget()

    def forget(self) -> None:
        self._episodes.clear()
        self.has_forgotten = True

    def means(self) -> dict[str, float | None]:
        names = ("episode_reward_mean", "episode_len_mean", "episode_time_mean_s", "reset_time_mean_s")
        if not self._episodes:
            return dict.fromkeys(names)
        return dict(zip(names, map(statistics.fmean, zip(*self._episodes, strict=True)), strict=True))
