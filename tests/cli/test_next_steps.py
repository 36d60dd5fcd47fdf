"""Every command that is advised is run, as a user would paste it."""

import importlib
import os
import shlex
import signal
import sys
import threading

import pytest

import tuner
from tuner.analysis.results import Results
from tuner.diagnostics.next_steps import next_steps
from tuner.diagnostics.results import findings_of

MODEL = """\
import os, random, signal, tuner

def train(config):
    if config.get("x") == 2 and os.path.exists("preempt"):
        os.remove("preempt")
        signal.raise_signal(signal.SIGTERM)
    if config.get("x") == 2 and os.path.exists("broken"):
        raise ValueError("bad data")
    x = config["opt"].get("lr", 1) if "opt" in config else config["x"]
    noise = random.Random(tuner.get_context().get_seed()).gauss(0, config.get("noise", 0))
    saved = tuner.get_checkpoint()
    for step in range(saved.load() if saved else 0, config.get("fit", config).get("epochs", config.get("n", 1))):
        tuner.report({"loss": x + noise + config.get("gain", 1) / (step + 1)}, checkpoint=step + 1)
"""
GRID = {"x": tuner.grid_search([1, 2])}


class Project:
    """An experiment whose folder names all its code, or lacks the trainable, an object in the config, or a callback."""

    def __init__(self, cli, folder, kind):
        self.cli, self.path, self.kind = cli, folder / "it's here" / "exp", kind
        named = importlib.import_module("model").train
        self.names = {"tuner": tuner, "train": (lambda config: named(config)) if kind == "script" else named}
        self.names["callbacks"] = [type("Mine", (tuner.Callback,), {})()] if kind == "callback" else []

    def run(self, config, **settings):
        self.names["config"] = config = {**config, "lock": threading.Lock} if self.kind == "object" else config
        settings = {"metric": "loss", "mode": "min", "search_alg": "random", "seed": 0, **settings}
        settings.update(storage_path=self.path.parent, name="exp", executor="inline", verbose=0)
        return tuner.run(self.names["train"], config=config, callbacks=self.names["callbacks"], **settings)

    def steps(self, words=""):
        return [step for step in next_steps(Results.load(self.path)) if words in step.why]

    def paste(self, command):
        if command.startswith("tuner "):
            result = self.cli(*shlex.split(command)[1:])
            assert result.exit_code == 0, result.output
        else:
            exec(command, self.names)
        return tuner.load(self.path)

    def follow(self, words):
        [step] = self.steps(words)
        assert step.command in self.cli("explain", str(self.path)).output
        return self.paste(step.command)


@pytest.fixture
def make(cli, tmp_path, monkeypatch):
    (tmp_path / "model.py").write_text(MODEL)
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda kind="named": Project(cli, tmp_path, kind)
    sys.modules.pop("model", None)


@pytest.fixture(params=["named", "script", "object", "callback"])
def project(make, request):
    return make(request.param)


@pytest.mark.parametrize("source", ["steps", "status", "the run"])
def test_an_interrupted_experiment_is_resumed(project, source, capsys, tmp_path):
    (tmp_path / "preempt").touch()
    with pytest.raises(SystemExit, match=str(128 + signal.SIGTERM)):
        project.run({"x": tuner.grid_search([1, 2, 3])})
    said = capsys.readouterr().err if source == "the run" else project.cli("status", str(project.path)).output
    command = project.steps()[0].command if source == "steps" else said.partition("To go on: ")[2].splitlines()[0]
    assert command.startswith("tuner resume '/" if project.kind == "named" else "tuner.run(")
    assert [trial.status for trial in project.paste(command).trials] == ["TERMINATED"] * 3


def test_failed_trials_are_retried(project, tmp_path):
    (tmp_path / "broken").touch()
    project.run(GRID)
    os.remove("broken")
    assert [trial.status for trial in project.follow("1 trial failed").trials] == ["TERMINATED"] * 2


@pytest.mark.filterwarnings("ignore:The rerun goes without")
@pytest.mark.parametrize("source", ["steps", "best"])
def test_the_winner_is_confirmed(project, source):
    project.run(GRID)
    if source == "best":
        project.paste(project.cli("best", str(project.path), "--top", "2").output.partition("To find out: ")[2])
    else:
        project.follow("fresh seeds")
    assert len(tuner.load(f"{project.path}_rerun").trials) == 10
    assert next_steps(Results.load(f"{project.path}_rerun")) == []


@pytest.mark.parametrize(("noise", "is_tied"), [(5, True), (0.01, False)])
def test_a_tie_is_broken_with_more_seeds_than_made_it(make, noise, is_tied):
    project = make()
    project.run({**GRID, "noise": noise}, repeats=3)
    assert bool(project.steps()) == is_tied
    if is_tied:
        project.follow("tied with 1 other")
        assert len(tuner.load(f"{project.path}_rerun").trials) == 12


@pytest.mark.parametrize(
    ("config", "settings"),
    [
        ({"warmup_steps": 4, "epochs": 4}, {}),
        ({"fit": {"epochs": 4, "step_size": 4}}, {"repeats": 2}),
        ({"epochs": 4}, {"scheduler": {"type": "asha", "max_t": 4}}),
        ({"n": 99}, {"stop": {"training_iteration": 4}}),
        ({"epochs": 99}, {"stop": lambda trial_id, result: result["training_iteration"] >= 4}),
    ],
)
def test_a_winner_that_was_still_improving_trains_on(project, config, settings):
    project.run({**GRID, **config}, **settings)
    assert project.follow("still improving").best_trial.iteration == 8


def test_training_on_is_not_advised_in_vain(make):
    project = make()
    project.run({**GRID, "epochs": 8, "gain": 0})
    assert not project.steps("still improving")
    project.path = project.path.parent / "other" / "exp"
    project.run({**GRID, "n": 8})
    assert [step.command for step in project.steps("still improving")] == [""]


@pytest.mark.filterwarnings("ignore:.*search has changed")
def test_a_range_is_widened(project):
    project.run({"opt": {"lr": tuner.loguniform(0.01, 1), "name": "sgd"}}, num_samples=40)
    best = project.follow("lower bound").best_config["opt"]
    assert best["lr"] < 0.01 and best["name"] == "sgd"


def test_a_range_inside_a_choice_is_widened(make):
    project = make()
    project.run({"opt": tuner.choice([{"name": "a", "lr": tuner.loguniform(0.01, 1)}, {"name": "b"}])}, num_samples=60)
    assert project.follow("lower bound").best_config["opt"]["lr"] < 0.01


def test_a_study_is_advised_in_python(make):
    project = make()
    project.names["config"] = space = {"x": tuner.loguniform(0.01, 1)}

    def finish(study):
        with study:
            while trial := study.ask():
                study.tell(trial, trial.config["x"])

    with tuner.Study(
        space, metric="loss", mode="min", num_samples=40, search_alg="random", path=project.path, seed=0
    ) as study:
        study.tell(study.ask(), error="lost")
        study.report(study.ask(), 5)
        assert [step.command.split()[1] for step in project.steps()] == ["explain", "best"]
        for step in project.steps():
            project.paste(step.command)
    for words in ("interrupted", "lower bound"):
        project.paste(project.steps(words)[0].command)
        finish(project.names["study"])
    assert tuner.load(project.path).best_config["x"] < 0.01
    assert project.steps("failed")[0].command == ""
    project.paste(project.steps("fresh seeds")[0].command[:-1] + ", executor='inline')")
    assert len(tuner.load(f"{project.path}_rerun").trials) == 15


def test_a_running_experiment_is_stopped(make):
    project, pasted = make(), []

    def train(config):
        tuner.report({"loss": 1})
        if not pasted:
            pasted.append(threading.Thread(target=project.paste, args=[project.steps("stop it")[0].command]))
            pasted[0].start()
        while True:
            tuner.report({"loss": 1})

    project.names["train"] = train
    with pytest.raises(SystemExit):
        project.run(GRID)
    pasted[0].join()
    assert project.steps()[0].why.startswith("It was interrupted")


def test_a_range_is_widened_after_the_time_budget_is_spent(make):
    project, space = make(), {"x": tuner.loguniform(0.01, 1)}
    project.run(space, num_samples=40)
    assert len(project.run(space, num_samples=41, time_budget_s=1e-6, resume=True).trials) == 40
    assert len(project.follow("lower bound").trials) > 40


def test_an_optuna_objective_of_a_script_is_retried(make):
    project, broken = make(), [1]

    def objective(trial):
        return trial.suggest_float("x", 0, 1) / (broken.pop() - 1 if broken else 1)

    project.names["train"] = tuner.from_optuna(objective)
    project.run({}, metric="value", num_samples=2)
    project.names["train"] = objective
    assert [trial.status for trial in project.follow("1 trial failed").trials] == ["TERMINATED"] * 2


def test_the_finding_about_the_scope_gives_the_command_that_ranks_by_it(cli):
    with tuner.Study(metric="loss", mode="min", path="exp") as study:
        for curve in ([0.6, 0.309, 0.402], [0.5, 0.28, 0.55]):
            trial = study.ask()
            for loss in curve:
                study.report(trial, loss)
            study.tell(trial)
    command = cli("explain", "exp").output.partition("To rank these trials so: ")[2].splitlines()[0]
    assert cli(*shlex.split(command)[1:]).output.startswith("Best trial: t00001, loss=0.28")


def test_a_range_is_not_widened_below_zero(make):
    project = make()
    project.run({"x": tuner.uniform(0, 1)}, num_samples=40)
    assert any("lower bound" in finding for finding in findings_of(Results.load(project.path)))
    assert project.steps("wider") == []


def test_a_lead_that_came_with_more_training_breaks_no_tie(make):
    project = make()
    project.run({"x": tuner.grid_search([1, 1.001]), "noise": 0.01, "epochs": 3}, repeats=3)
    assert " is tied" in project.steps()[0].why
    assert project.paste(project.steps("still improving")[0].command).top()["tied"].all()
    assert "may be tied" in project.steps()[0].why
