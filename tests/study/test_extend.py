"""`tuner.extend`: finished trials train on from their checkpoints."""

import dataclasses
import itertools
import signal
import sys

import pytest

import tuner
from tuner.analysis import summary
from tuner.analysis.analysis import results_of
from tuner.errors import InputError

SEARCH = {"config": {"x": tuner.grid_search([1, 2, 3]), "epochs": 4}, "metric": "loss", "mode": "min"}
ASHA = {"type": "asha", "max_t": 4, "reduction_factor": 2}
STEPS = []


def train(config):
    saved = tuner.get_checkpoint()
    for epoch in range(saved.load() if saved else 0, config["epochs"]):
        STEPS.append((config["x"], epoch + 1))
        tuner.report({"loss": config["x"] + 1 / (epoch + 1)}, checkpoint=epoch + 1)


class Endless(tuner.Trainable):
    def step(self):
        return {"loss": self.config["x"] + 1 / (self.iteration + 1)}

    def save_checkpoint(self, folder):
        return {}

    def load_checkpoint(self, state):
        pass


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "exp"


def lengths(analysis):
    return [trial.iteration for trial in analysis.trials]


@pytest.mark.parametrize("limit", [{}, {"scheduler": ASHA}, {"stop": {"training_iteration": 4}}], ids=str)
def test_the_winner_trains_on_and_no_step_runs_twice(run_inline, folder, limit):
    before = lengths(run_inline(train, **SEARCH, **limit, keep_best_checkpoints=1))
    manifest = (folder / "experiment.json").read_text()
    STEPS.clear()
    for analysis in (tuner.extend(folder, config={"epochs": 7}), tuner.load(folder), run_inline(train, resume=True)):
        assert lengths(analysis) == [7, *before[1:]] and STEPS == [(1, 5), (1, 6), (1, 7)]
        assert (analysis.best_config["epochs"], analysis.best_checkpoint.load()) == (7, 7)
        assert analysis.best_dataframe["config/epochs"].tolist() == [4] * 4 + [7] * 3
        assert summary.phase(results_of(analysis)) == "finished"
    assert (folder / "trials/t00000/attempt_1/checkpoint_000004").exists()
    assert (folder / "experiment.json").read_text() == manifest.replace('"format_version": 1', '"format_version": 2')
    assert lengths(tuner.extend(folder, config={"epochs": 9}))[0] == 9


def test_a_stopped_trial_goes_to_full_length_free_of_the_scheduler(run_both, folder):
    first = run_both(Endless, **SEARCH, scheduler=ASHA, checkpoint_at_end=True, max_concurrent_trials=1)
    assert lengths(first) == [4, 1, 1]
    assert lengths(tuner.extend(folder, trials=[first.trials[1], "t00002"])) == [4, 4, 4]
    assert lengths(tuner.extend(folder, top=2, stop={"training_iteration": 6})) == [6, 6, 4]
    more = run_both(Endless, resume=True, num_samples=2)
    assert lengths(more)[:4] == [6, 6, 4, 4]


def test_it_runs_nothing_else_and_needs_none_of_the_searchs_code(run_inline, folder):
    def interrupt(trial_id, result):
        return trial_id == "t00001" and signal.raise_signal(signal.SIGINT)

    config = {**SEARCH["config"], "twice": tuner.sample_from(lambda config: 2 * config["x"])}
    with pytest.raises(KeyboardInterrupt):
        run_inline(train, **{**SEARCH, "config": config}, stop=interrupt, constraint=lambda config: True)
    analysis = tuner.extend(folder, config={"epochs": 5})
    assert [(t.status, t.iteration) for t in analysis.trials] == [("TERMINATED", 5), ("PENDING", 1)]
    assert summary.phase(results_of(analysis)) == "interrupted"
    with pytest.raises(InputError, match="t00001 has not finished"):
        tuner.extend(folder, trials="t00001", config={"epochs": 5})


def test_it_goes_on_from_the_loops_checkpoint_and_not_a_closing_one(run_inline, folder):
    def exports(config):
        train(config)
        tuner.report({"test": 1}, checkpoint="exported")

    run_inline(exports, **SEARCH, scheduler=ASHA)
    analysis = tuner.extend(folder, exports, config={"epochs": 6})
    assert analysis.best_dataframe["loss"].count() == 6 and analysis.trials[0].checkpoint.load() == "exported"


def test_an_interrupted_extension_is_resumed(run_inline, folder):
    count = itertools.count()

    def flaky(config):
        if config["epochs"] > 4 and not next(count):
            signal.raise_signal(signal.SIGINT)
        train(config)

    run_inline(flaky, **SEARCH, scheduler=ASHA)
    with pytest.raises(KeyboardInterrupt):
        tuner.extend(folder, flaky, top=2, config={"epochs": 99}, stop={"training_iteration": 8})
    assert lengths(run_inline(flaky, resume=True)) == [8, 8, 1]


def test_one_that_fails_keeps_its_standing(run_inline, folder):
    run_inline(train, **SEARCH)
    with pytest.raises(tuner.TunerError, match="t00000 failed as it was extended: TypeError") as caught:
        tuner.extend(folder, config={"epochs": "many"})
    analysis = caught.value.analysis
    assert (analysis.best_trial.number, analysis.best_config["epochs"], analysis.best_checkpoint.load()) == (0, 4, 4)


def test_a_spent_time_budget_does_not_hold_it_back(run_inline, use_clock, folder):
    STEPS.clear()
    use_clock(lambda: 1000.0 + len(STEPS))
    assert lengths(run_inline(train, **SEARCH, time_budget_s=6)) == [4, 2]
    assert lengths(tuner.extend(folder, trials="t00001")) == [4, 4]
    assert lengths(run_inline(train, resume=True, time_budget_s=None)) == [4, 4, 4]


def test_a_command(run_inline, folder):
    program = (
        "import sys, tuner\nsaved = tuner.get_checkpoint()\n"
        "for i in range(saved.load() if saved else 0, int(sys.argv[1])): tuner.report({'loss': 1}, checkpoint=i + 1)"
    )
    run_inline(command=[sys.executable, "-c", program, "{epochs}"], config={"epochs": 2}, metric="loss", mode="min")
    assert lengths(tuner.extend(folder, config={"epochs": 3})) == [3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Nothing says how far"),
        ({"stop": {"training_iteration": 4}}, "would end it at once"),
        ({"config": {"epoch": 9}}, "Did you mean 'epochs'"),
        ({"config": {"epochs": tuner.randint(5, 9)}}, "no domain"),
        ({"config": {"epochs": 9}, "top": 2}, "retention has removed them.*tuner.rerun.*t00001"),
        ({"config": {"epochs": 9}, "trials": ["t00009"]}, "has no trial 't00009'"),
        ({"config": {"epochs": 9}, "scheduler": "asha"}, "extend runs no search"),
    ],
)
def test_what_cannot_work_is_refused_and_the_folder_stays(run_inline, folder, arguments, message):
    run_inline(train, **SEARCH, keep_best_checkpoints=1)
    before = {path: path.read_bytes() for path in folder.glob("*.json*")}
    with pytest.raises(InputError, match=message):
        tuner.extend(folder, **arguments)
    assert {path: path.read_bytes() for path in before} == before


def test_a_trial_that_never_had_a_checkpoint_is_sent_to_rerun(run_inline, folder):
    run_inline(Endless, **SEARCH, scheduler=ASHA)
    with pytest.raises(InputError, match="it never gave one.*tuner.rerun"):
        tuner.extend(folder, stop={"training_iteration": 9})


@dataclasses.dataclass
class Rate:
    x: float


def with_objects(config):
    assert isinstance(config["rate"], Rate) and config["kind"] in (int, float, str)
    train({"x": config["rate"].x + len(config["kind"].__name__), "epochs": config["epochs"]})


def test_configs_with_objects_go_on_with_the_searchs_config(run_both, folder):
    def space(*kinds, epochs=2):
        return {"rate": Rate(tuner.uniform(0, 1)), "kind": tuner.grid_search(list(kinds)), "epochs": epochs}

    run_both(with_objects, config=space(int, float), metric="loss", mode="min")
    first = run_both(with_objects, config=space(str, float), resume=True, allow_changes=True)
    with pytest.raises(InputError, match="Give the search's config again"):
        tuner.extend(folder, with_objects, config={"epochs": 3})
    with pytest.raises(InputError, match="no domain"):
        tuner.extend(folder, with_objects, config=space(str, float, epochs=tuner.randint(3, 5)))
    longer = tuner.extend(folder, with_objects, top=3, config=space(float, int, str, epochs=3))
    assert lengths(longer) == [3, 3, 3] and [t.config["kind"] for t in longer.trials] == [int, float, str]
    assert [t.config["rate"] for t in longer.trials] == [t.config["rate"] for t in first.trials]
    resumed = run_both(with_objects, config=space(str, float), resume=True)
    assert [t.config["kind"] for t in resumed.trials[1:]] == [float, str] and lengths(resumed) == [3, 3, 3]


def test_a_rerun_finds_options_that_have_moved(run_inline, folder):
    space = {"rate": Rate(tuner.uniform(0, 1)), "epochs": 1}
    run_inline(with_objects, config={**space, "kind": tuner.grid_search([int, float])}, metric="loss", mode="min")
    again = tuner.rerun(folder, with_objects, config={**space, "kind": tuner.grid_search([float, int])})
    assert again.best_config["kind"] is int


@pytest.mark.parametrize("epochs", [2, "many"])
def test_a_rerun_leaves_out_an_extension_that_made_no_step(run_inline, folder, epochs):
    run_inline(train, **SEARCH)
    for length in (4, 6):
        if length > 4:
            tuner.extend(folder, config={"x": 1, "epochs": length})
        tuner.extend(folder, config={"x": 0, "epochs": epochs}, raise_on_failed_trial=False)
        again = tuner.rerun(folder)
        assert again.best_config == {"x": 1, "epochs": length} and lengths(again) == [length]


def test_a_rerun_is_extended_with_the_searchs_config(run_inline, folder):
    space = {"rate": Rate(tuner.uniform(0, 1)), "kind": tuner.grid_search([float, int]), "epochs": 1}
    run_inline(with_objects, config=space, metric="loss", mode="min")
    path = tuner.rerun(folder, with_objects, config=space).experiment_path
    longer = tuner.extend(path, with_objects, config={**space, "epochs": 2})
    assert longer.best_config["kind"] is int and lengths(longer) == [2]


def test_a_reruns_lambdas_are_not_guessed_from_their_places(run_inline, folder):
    def calls(config):
        train({"x": config["make"](), "epochs": config["epochs"]})

    space = {"make": tuner.grid_search([lambda: 2, lambda: 1]), "epochs": 1}
    run_inline(calls, config=space, metric="loss", mode="min")
    path = tuner.rerun(folder, calls, top=2, config=space).experiment_path
    with pytest.raises(InputError, match="cannot name"):
        tuner.rerun(path, calls, config=space)


def test_a_study_takes_an_added_config_with_its_objects(tmp_path):
    with tuner.Study({"rate": Rate(tuner.uniform(0, 1))}, metric="loss", mode="min", path=tmp_path) as study:
        assert study.add({"rate": Rate(0.25)}, {"loss": 1}).config == {"rate": Rate(0.25)}
        study.add({"rate": Rate(0.5)})
    with tuner.Study({"rate": Rate(tuner.uniform(0, 1))}, path=tmp_path) as study:
        assert study.ask().config == {"rate": Rate(0.5)}


@pytest.mark.parametrize("seed", [{}, {"seed": 0}], ids=str)
def test_the_winner_of_a_rerun_is_extended_under_all_its_seeds(run_inline, folder, seed):
    run_inline(train, **{**SEARCH, "config": {**SEARCH["config"], **seed}})
    path = tuner.rerun(folder, top=2, seeds=3).experiment_path
    assert lengths(tuner.extend(path, config={"epochs": 5})) == [5, 5, 5, 4, 4, 4]
