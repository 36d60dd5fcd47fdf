import pytest

import tuner
from tuner.schedulers import (
    ASHAScheduler,
    HyperBandScheduler,
    MedianStoppingRule,
    PopulationBasedTraining,
    PopulationBasedTrainingReplay,
    TrialScheduler,
)
from tuner.testing import SCHEDULER_CHECKS, check_scheduler

VARIANTS = {
    **{name: name for name in tuner.schedulers._BY_NAME},
    "asha-brackets": ASHAScheduler(max_t=9, reduction_factor=2, brackets=3),
    "asha-promote": ASHAScheduler(max_t=9, reduction_factor=3, promote=True),
    "median-soft": MedianStoppingRule(hard_stop=False),
    "hyperband-small": HyperBandScheduler(max_t=4, reduction_factor=2, stop_last_trials=False),
    "pbt-often": PopulationBasedTraining(perturbation_interval=1, burn_in_period=2),
    "pbt-synch": PopulationBasedTraining(perturbation_interval=3, synch=True),
    "replay": PopulationBasedTrainingReplay([(0, {"x": 0.9}), (3, {"x": 0.5}), (4, {"x": 0.4}), (8, {"x": 0.3})]),
}


@pytest.mark.parametrize("check", SCHEDULER_CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("name", VARIANTS)
def test_scheduler_conforms(name, check):
    check(VARIANTS[name])


def test_state_kept_outside_observe_is_caught():
    class EveryTenth(TrialScheduler):
        calls = 0

        def decide(self, trial, result, rng):
            self.calls += 1
            return self.STOP if self.calls % 10 == 0 else self.CONTINUE

    with pytest.raises(AssertionError, match="resumes_exactly"):
        check_scheduler(EveryTenth)
