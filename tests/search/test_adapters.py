import subprocess
import sys

import nevergrad
import pytest

import tuner
from tuner.analysis.analysis import results_of
from tuner.schedulers import TrialScheduler
from tuner.search import TrialCreated
from tuner.search.nevergrad import NevergradSearch
from tuner.search.skopt import SkOptSearch

PLANE = {"x": tuner.uniform(-1, 1), "y": tuner.uniform(-1, 1)}


def study_of(searcher, space=PLANE, **settings):
    return tuner.Study(space, metric="loss", mode="min", search_alg=searcher, seed=0, **settings)


def advance(study, trials, in_flight=1):
    for _ in range(trials // in_flight):
        for trial in [study.ask() for _ in range(in_flight)]:
            study.tell(trial, sum((value - 0.3) ** 2 for value in trial.config.values()))
    return [trial.config for trial in study.analysis().trials]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SkOptSearch("GBRT"), "is broken in scikit-optimize"),
        (lambda: SkOptSearch(acq_func="EIps"), "acq_func: must be one of"),
        (lambda: NevergradSearch("TwoPointDE"), "Did you mean 'TwoPointsDE'"),
        (lambda: NevergradSearch(nevergrad.optimizers.CMA(2)), "do not make an instance"),
        (lambda: study_of(NevergradSearch("NGOpt")), "may need a budget"),
        (lambda: study_of(NevergradSearch("CMA", {"bugdet": 5}), num_samples=5), "Check optimizer_kwargs"),
        (lambda: tuner.Study(PLANE, search_alg="skopt"), "needs to know what to optimise"),
        (lambda: tuner.Study(PLANE, metric=["a", "b"], mode="min", search_alg="nevergrad"), "one metric"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(make, message):
    with pytest.raises(tuner.TunerError, match=message):
        make()


@pytest.mark.parametrize(
    "optimizer", ["OnePlusOne", nevergrad.optimizers.CMA, "TwoPointsDE", "PSO", "NGOpt", "NgIohTuned"]
)
def test_parallel_asks_differ_and_a_resume_replays_them(optimizer, tmp_path, caplog):
    expected = advance(study_of(NevergradSearch(optimizer), num_samples=48), 48, in_flight=8)
    for _ in range(2):
        with study_of(NevergradSearch(optimizer), num_samples=48, path=tmp_path) as study:
            configs = advance(study, 24, in_flight=8)
    assert configs == expected
    assert len(set(map(repr, configs))) == 48
    assert not caplog.records


def test_the_metamodel_works_under_this_numpy(caplog):
    """On a bowl its quadratic fit lands on the optimum, through the call that numpy 2.4 refuses."""
    study = study_of(NevergradSearch("MetaModel"), num_samples=60)
    advance(study, 60)
    assert study.analysis().best_result["loss"] < 1e-5
    assert not caplog.records


def test_an_optimizer_that_breaks_costs_a_warning_and_no_trial(caplog):
    class Fragile(nevergrad.optimization.base.Optimizer):
        def _internal_ask(self):
            if self.num_ask >= 3:
                raise RuntimeError("worn out")
            return self._rng.normal(size=self.dimension)

    assert len(set(map(repr, advance(study_of(NevergradSearch(Fragile), num_samples=8), 8)))) == 8
    assert caplog.text.count("worn out") == 1


def test_the_threads_of_a_sequential_optimizer_do_not_block_the_exit():
    program = (
        "import tuner\n"
        "study = tuner.Study({'x': tuner.uniform(0, 1), 'y': tuner.uniform(0, 1)}, metric='m', mode='min',\n"
        "                    num_samples=50, search_alg={'type': 'nevergrad', 'optimizer': 'Cobyla'})\n"
        "assert study.ask() and not study.ask()\n"
    )
    assert subprocess.run([sys.executable, "-c", program], timeout=120).returncode == 0


def test_each_grid_cell_has_a_cobyla_of_its_own():
    """Before scipy 1.16, the second would wait for the first to finish."""
    space = {"x": tuner.uniform(0, 1), "y": tuner.uniform(0, 1), "cell": tuner.grid_search([0.3, 0.7])}
    searcher = {"type": "nevergrad", "optimizer": "Cobyla"}
    study = tuner.Study(space, metric="m", mode="min", num_samples=25, search_alg=searcher, seed=0)
    best = {0.3: 1, 0.7: 1}
    while trial := study.ask():
        x, y, cell = trial.config.values()
        study.tell(trial, loss := (x - cell) ** 2 + (y - cell) ** 2)
        best[cell] = min(best[cell], loss)
    assert max(best.values()) < 1e-3


def recording_optimizer():
    """An optimizer's class, and a list whose last item is the losses that its newest instance was told."""
    told = []

    class Recording(nevergrad.optimization.base.Optimizer):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            told.append([])

        def _internal_ask(self):
            return self._rng.normal(size=self.dimension)

        def _internal_tell(self, x, loss):
            told[-1].append(loss)

    return Recording, told


@pytest.mark.parametrize("repeats", [1, 2])
def test_nevergrad_learns_the_score_of_a_failed_trial_that_is_retried(run_inline, repeats):
    def train(config):
        number = int(tuner.get_context().get_trial_id()[1:]) // repeats
        if number in broken:
            raise RuntimeError("no data")
        return {"loss": number}

    (optimizer, told), broken = recording_optimizer(), {0}
    settings = {"config": PLANE, "metric": "loss", "mode": "min", "repeats": repeats, "raise_on_failed_trial": False}
    run_inline(train, search_alg=NevergradSearch(optimizer), num_samples=3, **settings)
    broken.clear()
    run_inline(
        train, search_alg=NevergradSearch(optimizer), num_samples=5, resume=True, resume_errored=True, **settings
    )
    assert told[-1] == [0, 1, 2, 3]


@pytest.mark.parametrize(("scope", "expected"), [("last", [[6], [6, 9]]), ("all", [[5], [2, 9]])])
def test_nevergrad_is_told_of_a_paused_trial(scope, expected):
    class PausesOnce(TrialScheduler):
        def decide(self, trial, result, rng):
            return self.PAUSE if result.iteration == 2 else self.CONTINUE

        def next_trial(self, paused, rng):
            return next(iter(paused)) if paused.num_running else None

    optimizer, told = recording_optimizer()
    study = study_of(NevergradSearch(optimizer), scheduler=PausesOnce(), scope=scope)
    first = study.ask()
    study.report(first, 5)
    study.report(first, 6)
    assert study.report(first, {"saved": True}, checkpoint=0) == "PAUSE"
    second = study.ask()
    assert told[-1] == expected[0]
    study.report(study.ask(), 2)
    study.tell(first, 3)
    study.tell(second, 9)
    study.ask()
    assert told[-1] == expected[1]


def test_gp_hedge_carries_what_it_has_learned_across_a_resume(tmp_path):
    def notes(study):
        return [event.note for event in results_of(study.analysis()).events() if isinstance(event, TrialCreated)]

    def hedging(**settings):
        return study_of(SkOptSearch(acq_func="gp_hedge", n_initial_points=3), **settings)

    advance(whole := hedging(), 6)
    first, *_, last = (note["gains"] for note in notes(whole) if note)
    assert first == [0, 0, 0] and len(set(last)) > 1
    for trials in (4, 2):
        with hedging(path=tmp_path) as study:
            advance(study, trials)
            resumed = notes(study)
    assert resumed == notes(whole)
