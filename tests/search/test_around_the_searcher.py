"""What the engine does for every searcher: grids, given points, constraints, repeats and limits."""

import threading
from collections import Counter

import pytest

import tuner
from tuner.search import BasicVariantGenerator, ConcurrencyLimiter, Searcher, Suggestion, TPESearch, TrialEnded
from tuner.space.space import Space

X = {"x": tuner.uniform(0, 1)}


def study_of(space, **settings):
    return tuner.Study(space, **{"metric": "loss", "mode": "min", "seed": 0, **settings})


def configs_of(study):
    while trial := study.ask():
        study.tell(trial, trial.number % 3)
    return [trial.config for trial in study.analysis().trials]


@pytest.mark.parametrize("searcher", ["tpe", "gp", "auto"])
def test_a_used_up_space_ends_the_run_and_says_so(run_inline, searcher, capsys):
    space = {"a": tuner.choice([1, 2]), "b": tuner.choice(["x", "y"])}
    analysis = run_inline(lambda c: c["a"], config=space, metric="m", mode="min", num_samples=10, search_alg=searcher)
    assert len({repr(trial.config) for trial in analysis.trials}) == len(analysis.trials) == 4
    assert "the space is used up" in capsys.readouterr().err


def test_each_grid_cell_is_used_up_by_itself():
    space = {"model": tuner.grid_search([{"n": tuner.randint(0, 2)}, {"n": tuner.randint(10, 15)}])}
    values = [config["model"]["n"] for config in configs_of(study_of(space, num_samples=4))]
    assert len(set(values)) == 6
    assert Counter(value < 10 for value in values) == {True: 2, False: 4}


def test_the_last_allowed_config_of_a_finite_space_is_found():
    space = {"a": tuner.randint(0, 60), "b": tuner.randint(0, 60)}
    configs = configs_of(study_of(space, search_alg="tpe", constraint=lambda c: c["a"] == 7 and c["b"] % 20 == 0))
    assert sorted(config["b"] for config in configs) == [0, 20, 40]


@pytest.mark.parametrize("space", [{"x": 1}, {"x": tuner.choice([1]), "y": tuner.sample_from(lambda: 2)}])
def test_all_samples_run_when_a_point_does_not_settle_the_config(space):
    assert len(configs_of(study_of(space, search_alg="gp", num_samples=12))) == 12


def test_a_constraint_skips_grid_cells_at_no_cost():
    space = {"a": tuner.grid_search([1, 2, 3]), "b": tuner.grid_search([1, 2, 3])}
    configs = configs_of(study_of(space, num_samples=2, constraint=lambda c: c["a"] < c["b"]))
    assert [(c["a"], c["b"]) for c in configs] == [(1, 2), (1, 3), (2, 3)] * 2


def test_a_constraint_sees_computed_values():
    space = {**X, "y": tuner.sample_from(lambda config: 2 * config["x"])}
    configs = configs_of(study_of(space, num_samples=15, constraint=lambda c: c["y"] > 1.5))
    assert len(configs) == 15
    assert min(config["x"] for config in configs) > 0.75


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"constraint": lambda c: False}, "constraint: it refused every config"),
        ({"constraint": lambda c: c["typo"]}, "constraint: it raised KeyError"),
        ({"points_to_evaluate": [{"x": 2}]}, r"points_to_evaluate\[0\].x: 2 is outside uniform"),
        ({"points_to_evaluate": [{"xx": 0.5}]}, "Did you mean 'x'"),
        ({"points_to_evaluate": [{"x": 0.1}], "constraint": lambda c: c["x"] > 0.5}, "the constraint refuses it"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(run_inline, tmp_path, settings, message):
    with pytest.raises(tuner.TunerError, match=message):
        run_inline(lambda config: 0, config=X, **settings)
    assert list(tmp_path.iterdir()) == []


def test_a_given_point_takes_the_place_of_its_grid_cell():
    study = study_of({**X, "g": tuner.grid_search(["a", "b", "c"])}, num_samples=1, points_to_evaluate=[{"g": "c"}])
    assert [config["g"] for config in configs_of(study)] == ["c", "a", "b"]


def test_constant_grid_search_pairs_the_cells():
    searcher = BasicVariantGenerator(constant_grid_search=True)
    configs = configs_of(study_of({**X, "g": tuner.grid_search([0, 1])}, num_samples=2, search_alg=searcher))
    assert configs[0]["x"] == configs[1]["x"] != configs[2]["x"] == configs[3]["x"]


class Recorder(Searcher):
    def setup(self, space, seed):
        self.events = []

    def observe(self, event):
        self.events.append(event)

    def suggest(self, pending, rng):
        return Suggestion({"x": 0.25}, note={"shape": (len(self.events),)})


def test_a_searcher_sees_the_mean_of_a_configs_repeats_with_lower_as_better():
    searcher = Recorder()
    study = study_of(X, search_alg=searcher, mode="max", repeats=3, num_samples=1)
    first, second, third = study.ask(), study.ask(), study.ask()
    study.tell(third, 1.0)
    study.tell(first, error="lost")
    assert not any(isinstance(event, TrialEnded) for event in searcher.events)
    study.tell(second, 4.0)
    assert [(event.trial, event.score) for event in searcher.events if isinstance(event, TrialEnded)] == [(0, -2.5)]


def test_a_note_comes_back_after_a_resume(tmp_path):
    with study_of(X, search_alg=Recorder(), path=tmp_path) as study:
        assert study.ask().config == {"x": 0.25}
    searcher = Recorder()
    study_of(X, search_alg=searcher, path=tmp_path).close()
    assert searcher.events[0].note == {"shape": (0,)}


@pytest.mark.parametrize("answer", [[0.1, 0.2], {"x": 7}, "soon"])
def test_a_faulty_suggestion_names_the_searcher(answer):
    class Faulty(Searcher):
        def suggest(self, pending, rng):
            return answer

    with pytest.raises(tuner.TunerError, match="Faulty.suggest returned"):
        study_of(X, search_alg=Faulty()).ask()


@pytest.mark.parametrize(("batch", "asks_after_one_tell"), [(False, 1), (True, 0)])
def test_the_limiter_holds_trials_back(batch, asks_after_one_tell):
    study = study_of(X, search_alg=ConcurrencyLimiter(TPESearch(), max_concurrent=3, batch=batch))
    running = list(iter(study.ask, None))
    assert len(running) == 3
    study.tell(running.pop(), 1.0)
    running += iter(study.ask, None)
    assert len(running) == 2 + asks_after_one_tell
    for trial in running:
        study.tell(trial, 0.5)
    assert len(list(iter(study.ask, None))) == 3


def test_a_limited_searcher_resumes_from_the_folder_alone(tmp_path):
    study_of(X, search_alg=ConcurrencyLimiter(TPESearch(n_initial_points=3), 2), path=tmp_path).close()
    with tuner.Study(path=tmp_path) as study:
        assert len(list(iter(study.ask, None))) == 2


@pytest.mark.ray
def test_results_are_served_while_the_searcher_thinks(tmp_path):
    """The second suggestion returns only once the first trial has reported all that it has."""
    first_trial_is_done = threading.Event()

    class Slow(Searcher):
        def suggest(self, pending, rng):
            assert not pending or first_trial_is_done.wait(60)
            return self.space.sample(rng)

    class Watch(tuner.Callback):
        def on_trial_complete(self, **info):
            first_trial_is_done.set()

    def train(config):
        for step in range(50):
            tuner.report(loss=step)

    analysis = tuner.run(train, config=X, num_samples=2, search_alg=Slow(), callbacks=[Watch()], storage_path=tmp_path)
    assert [trial.iteration for trial in analysis.trials] == [50, 50]


@pytest.mark.parametrize("repeats", [1, 2])
@pytest.mark.parametrize("crowded", ["a", "b"])
def test_given_points_cost_no_other_grid_cell_its_trial(tmp_path, crowded, repeats):
    space, points = {**X, "g": tuner.grid_search(["a", "b"])}, [{"g": crowded, "x": 0.1}, {"g": crowded, "x": 0.2}]
    with study_of(space, num_samples=1, points_to_evaluate=points, repeats=repeats, path=tmp_path) as study:
        for _ in range(2 * repeats):
            study.tell(study.ask(), 1)
    with tuner.Study(path=tmp_path) as study:
        configs = configs_of(study)[::repeats]
        assert study.finished
    assert configs[:2] == points
    assert [config["g"] for config in configs[2:]] == ["b" if crowded == "a" else "a"]


def test_a_point_that_is_given_twice_runs_once_in_any_cell():
    space, point = {**X, "g": tuner.grid_search(["a", "b"])}, {"g": "b", "x": 0.1}
    configs = configs_of(study_of(space, search_alg="tpe", num_samples=1, points_to_evaluate=[point, point]))
    assert [config["g"] for config in configs] == ["b", "a"]


@pytest.mark.parametrize(
    ("option", "point"),
    [
        (lambda n: n, lambda n: {"g": n}),
        (lambda n: {"depth": n, "rate": tuner.uniform(0, 1)}, lambda n: {"g": {"depth": n}}),
        (lambda n: (n // 10, n % 10), lambda n: {"g": [n // 10, n % 10]}),
        (lambda n: n, lambda n: {"x": n / 100}),
    ],
)
def test_a_given_point_is_matched_against_few_cells(monkeypatch, option, point):
    matches, match = [], Space.match
    monkeypatch.setattr(Space, "match", lambda space, config: matches.append(config) or match(space, config))
    space = {**X, "g": tuner.grid_search([option(n) for n in range(100)])}
    study = study_of(space, search_alg="random", num_samples=1, points_to_evaluate=[point(n) for n in range(100)])
    assert len({repr(config["g"]) for config in configs_of(study)}) == 100
    assert len(matches) <= 2 * 100


def test_a_cells_searcher_hears_of_its_trials_after_it_has_finished():
    endings = []

    class Once(Recorder):
        def observe(self, event):
            super().observe(event)
            if isinstance(event, TrialEnded):
                endings.append([type(each).__name__ for each in self.events])

        def suggest(self, pending, rng):
            return self.FINISHED if self.events else [0.5]

    study = study_of({**X, "g": tuner.grid_search([0, 1, 2])}, search_alg=Once(), num_samples=3)
    for trial in list(iter(study.ask, None)):
        study.tell(trial)
    assert endings == [["TrialCreated", "TrialStarted", "TrialEnded"]] * 3


@pytest.mark.parametrize("batch", [False, True])
def test_a_full_limit_does_not_mean_that_no_more_trials_come(batch):
    study = study_of(X, search_alg=ConcurrencyLimiter(BasicVariantGenerator(), 2, batch), num_samples=3)
    proposer = study._core.proposer
    first, second = iter(study.ask, None)
    assert (proposer.can_create, proposer.is_full, proposer.can_propose) == (True, True, False)
    study.tell(first, 1)
    if batch:
        assert study.ask() is None
    assert (proposer.can_create, proposer.is_full, proposer.can_propose) == (True, False, not batch)
    study.tell(second, 1)
    assert study.ask()
    assert (proposer.can_create, proposer.is_full) == (False, False)


def test_a_point_that_fits_no_cell_of_a_grid_is_refused():
    with pytest.raises(tuner.TunerError, match="fits no cell of the grid.*2 is outside uniform"):
        study_of({**X, "g": tuner.grid_search(["a", "b"])}, points_to_evaluate=[{"x": 2}])
