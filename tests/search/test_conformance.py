import pytest

import tuner
from tuner.search import ConcurrencyLimiter, Searcher, TPESearch, TrialEnded
from tuner.testing import SEARCHER_CHECKS, check_searcher

VARIANTS = {
    **{name: name for name in tuner.search._BY_NAME},
    "nevergrad-CMA": {"type": "nevergrad", "optimizer": "CMA"},
    "nevergrad-Cobyla": {"type": "nevergrad", "optimizer": "Cobyla"},
    "limited": ConcurrencyLimiter(TPESearch(), max_concurrent=3),
}


@pytest.mark.parametrize("check", SEARCHER_CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("name", VARIANTS)
def test_searcher_conforms(name, check):
    check(VARIANTS[name])


class HillClimber(Searcher):
    def setup(self, space, seed):
        self.points, self.best = {}, (float("inf"), [0.5] * len(space))

    def observe(self, event):
        if isinstance(event, tuner.search.TrialCreated):
            self.points[event.trial] = event.point
        elif isinstance(event, TrialEnded) and event.score is not None and event.score < self.best[0]:
            self.best = (event.score, self.points[event.trial])

    def suggest(self, pending, rng):
        return self.best[1] + rng.normal(0, 0.1, len(self.space))


class CountsItsCalls(Searcher):
    calls = 0

    def suggest(self, pending, rng):
        self.calls += 1
        return [self.calls * 0.137 % 1] * len(self.space)


def test_a_users_searcher_passes_with_no_code_for_resuming():
    check_searcher(HillClimber)


def test_state_kept_outside_observe_is_caught():
    with pytest.raises(AssertionError, match="resumes_exactly.*change state only in observe"):
        check_searcher(CountsItsCalls())
