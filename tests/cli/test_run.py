import json
import os
import signal
import subprocess
import sys

import pytest

import tuner
from tuner.analysis.analysis import results_of
from tuner.settings.fields import FIELDS

FOLDER = "tuner_results/exp"
LOSS = "metric: loss\nmode: MIN\n"
GRID = LOSS + "config:\n  x: {grid_search: [3, 2, 4]}\n"


def configs():
    return [trial.config for trial in tuner.load(FOLDER).trials]


def test_results_go_to_standard_output_and_progress_to_standard_error(run_yaml):
    result = run_yaml(GRID)
    assert result.exit_code == 0
    assert result.stdout.startswith("Done: 3 finished")
    assert "Best trial: t00001, loss=2 at iteration 1\nBest config:\n  x: 2\n" in result.stdout
    assert result.stdout.endswith(f"{FOLDER}\n")
    assert result.stderr.startswith("Starting 3 trials")
    assert "t00002 loss=4 (completed" in result.stderr


def test_domains_nest_and_plain_values_are_constants(run_yaml):
    text = """\
x-shared: &shared {lr: {loguniform: {lower: 1e-4, upper: 1e-1}}}
num_samples: 12
seed: 0
config:
  layers: [64, {qrandint: [1, 5, 3]}]
  uniform: [0, 1]
  data: {eval: [a, b], shuffle: no}
  optimizer:
    choice:
      - {<<: *shared, name: sgd, momentum: {uniform: [0, 0.99]}}
      - {<<: *shared, name: adam}
"""
    assert run_yaml(text).exit_code == 0
    optimizers = []
    for config in configs():
        optimizers.append(config.pop("optimizer"))
        assert config == {"layers": [64, 3], "uniform": [0, 1], "data": {"eval": ["a", "b"], "shuffle": "no"}}
    assert {(each["name"], "momentum" in each) for each in optimizers} == {("sgd", True), ("adam", False)}
    assert all(1e-4 <= each["lr"] <= 0.1 for each in optimizers)


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("num_sample: 3", 5, "Did you mean 'num_samples'?"),
        ("name: again", 5, "duplicate key 'name'"),
        ("metric: loss", 5, "needs a mode"),
        (LOSS + "scheduler:\n  type: asha\n  max_t: 0", 9, "scheduler.max_t: must be"),
        (LOSS + "scheduler:\n  max_t: 3\n  type: ahsa", 9, "Did you mean 'asha'?"),
        ("stop: missing.py:stop", 5, "there is no file"),
        ("constraint: train.py:trian", 5, "Did you mean 'train'?"),
        ("points_to_evaluate:\n  - {}\n  - {y: 1}", 7, "points_to_evaluate[1].y"),
        ("config:\n  lr: {loguniform: [0, 0.1]}", 6, "config.lr: loguniform needs 0 < lower < upper, got [0, 0.1]."),
        ("config:\n  a:\n    choice:\n      - 1\n      - {b: {uniform: [1, 0]}}", 9, "Swap the bounds"),
        ('config:\n  lr: {uniform: ["1e-3", 1]}', 6, "without quotes"),
        ("config:\n  lr: {uniform: [0, 1, 2]}", 6, "uniform takes [lower, upper]"),
        ("config:\n  lr: {quniform: [0, 1e200, 1e-200]}", 6, "larger q"),
        ("config:\n  lr: {logunifrom: [1, 2]}", 6, "Did you mean 'loguniform'?"),
        ("config:\n  lr: {unifrom: {lower: 1, upper: 2}}", 6, "Did you mean 'uniform'?"),
        ("config:\n  lr: {grid: [1, 2]}", 6, "Did you mean 'grid_search'?"),
        ("config:\n  lr: {uniform: 0, 1}", 6, "Write {uniform: [0, 1]}"),
        ("config:\n  act: {choice: relu, tanh}", 6, "Write {choice: [relu, tanh]}"),
        ("config:\n  lr: tune.loguniform(1e-4, 0.1)", 6, "Write {loguniform: [1e-4, 0.1]}"),
        ("config:\n  lr:\n  uniform: [0, 1]", 6, "config.lr: has no value. Indent"),
        ("config:\n  lr:\n    uniform: [0, 1]\n    epochs: 3", 6, "Check the indentation"),
        ("config:\n  lr: {eval: \"open('ran', 'w')\"}", 6, "never run as code"),
        ("config:\n  lr: {sample_from: [1]}", 6, "never run as code"),
        ("config:\n  lr: !!python/object/apply:os.mkdir [ran]", 6, "never run as code"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_bad_input_is_one_line_with_the_file_and_the_line(run_yaml, tmp_path, text, line, message):
    result = run_yaml(text)
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith(f"exp.yaml:{line}: ")
    assert message in result.stderr
    assert result.stderr.count("\n") == 1
    assert {path.name for path in tmp_path.iterdir()} <= {"exp.yaml", "train.py", "__pycache__"}


@pytest.mark.parametrize("name", FIELDS)
def test_no_value_of_a_setting_gives_a_traceback(run_yaml, name):
    values = ["0", "-1.5", ".nan", "true", "x", "':'", '"a\\0.py:b"', ".:x", "[]", "[[1]]", "[null]", "{}", "{1: 1}"]
    for value in [*values, "{type: [1]}", "{type: asha, 1: 2}", "{uniform: [0, 1]}", "{grid_search: 1}"]:
        result = run_yaml("", "--dry-run", "--set", f"{name}={value}")
        has_error = bool(result.stderr) and not result.stderr.startswith("Warning: cost has no effect")
        assert (result.exit_code, has_error) in [(0, False), (2, True)], value


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "No such file"), ("", "is empty"), ("- 1", "holds [1]"), ("seed: 1", "trainable: is missing")],
)
def test_a_file_that_describes_no_experiment(cli, tmp_path, content, message):
    if content is not None:
        (tmp_path / "exp.yaml").write_text(content)
    result = cli("run", "exp.yaml")
    assert result.exit_code == 2
    assert result.stderr.startswith("exp.yaml:") and message in result.stderr


@pytest.mark.parametrize(("source", "message"), [("def (", "SyntaxError"), ("import absent_module", "Install it")])
def test_code_that_cannot_be_imported(run_yaml, tmp_path, source, message):
    (tmp_path / "train.py").write_text(source)
    result = run_yaml("")
    assert result.exit_code == 2
    assert result.stderr.startswith("exp.yaml:1: trainable: ") and message in result.stderr


def test_a_dry_run_shows_the_first_configs_and_writes_nothing(run_yaml, tmp_path):
    result = run_yaml(GRID, "--dry-run", "--num-samples", "2")
    assert result.stdout == "exp.yaml is valid: 6 trials. Sample configs:\n  x=3\n  x=2\n  x=4\n  x=3\n  x=2\n"
    assert not (tmp_path / "tuner_results").exists()


@pytest.mark.parametrize(
    ("override", "changes"),
    [
        ("config.lr=1e-3", {"lr": 0.001}),
        ("config.lr={choice: [a=b]}", {"lr": "a=b"}),
        ("config.lr.decay=2", {"lr.decay": 2}),
        ("config.a.1=9", {"a": [1, 9]}),
        ("config.new.deep=no", {"new": {"deep": "no"}}),
    ],
)
def test_set_changes_one_value(run_yaml, override, changes):
    result = run_yaml("config: {lr: 1, lr.decay: 1, a: &list [1, 2], b: *list}", "--set", override)
    assert "Warning" not in result.stderr
    assert configs() == [{"lr": 1, "lr.decay": 1, "a": [1, 2], "b": [1, 2], **changes}]


def test_set_gives_a_named_scheduler_an_argument(run_yaml):
    run_yaml(LOSS + "scheduler: asha", "--set", "scheduler.max_t=1")
    assert tuner.load(FOLDER).trials[0].stop_reason == "scheduler"


def test_set_warns_of_a_likely_typo(run_yaml):
    result = run_yaml("config: {epochs: 1}", "--dry-run", "--set", "config.epoch=2")
    assert result.stderr == "Warning: --set adds config.epoch. Did you mean 'epochs'?\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "seed"], "write KEY=VALUE"),
        (["--set", "sed=1"], "On the command line, sed: there is no such setting. Did you mean 'seed'?"),
        (["--set", "config.a=[1"], "not closed"),
        (["--set", "config.a.5=1"], "index from 0 to 0"),
        (["--set", "name.x=1"], "has no keys"),
        (["--set", "config.b.c=1"], "ambiguous"),
        (["--num-samples", "0"], "On the command line, num_samples"),
        (["--resume"], "There is no experiment"),
    ],
)
def test_a_bad_flag(run_yaml, arguments, message):
    result = run_yaml("config: {a: [1], b: {c: 1}, b.c: 1}", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr


def test_flags_win_over_the_file(run_yaml):
    run_yaml("local_dir: here\nnum_samples: 5", "--name", "other", "--storage-path", "there", "--num-samples", "2")
    assert len(tuner.load("there/other").trials) == 2


def test_a_storage_path_that_cannot_be_a_folder_is_explained(run_yaml):
    result = run_yaml("storage_path: train.py")
    assert result.exit_code != 0
    assert "train.py" in result.stderr


def test_a_name_is_never_overwritten(run_yaml):
    run_yaml("")
    again = run_yaml("")
    assert again.exit_code == 2 and "--resume" in again.stderr
    assert run_yaml("", "--resume", "--num-samples", "2").exit_code == 0
    assert len(configs()) == 2


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("config: {fails: true}", 1),
        ("config: {fails: {grid_search: [true, false]}}", 0),
        ("config: {fails: {grid_search: [true, false]}}\nraise_on_failed_trial: true", 1),
        ("config: {fails: {grid_search: [false, true, false]}}\nfail_fast: true", 1),
        ("metric: absent\nmode: min", 1),
    ],
)
def test_the_exit_code_says_whether_the_experiment_failed(run_yaml, text, code):
    assert run_yaml(text).exit_code == code


def test_resume_retries_and_extends_from_any_directory(run_yaml, cli, tmp_path, monkeypatch):
    (tmp_path / "broken").touch()
    assert "--errored" in run_yaml(GRID).stderr
    (tmp_path / "broken").unlink()
    monkeypatch.chdir(tmp_path / "tuner_results")
    assert cli("resume", "exp", "--errored", "--num-samples", "2").exit_code == 0
    assert [trial.status for trial in tuner.load(tmp_path / FOLDER).trials] == ["TERMINATED"] * 6


def test_resume_sends_a_scripts_experiment_back_to_the_script(cli, run_inline):
    result = cli("resume", run_inline(lambda config: 1).experiment_path)
    assert result.exit_code == 2
    assert "resume=True" in result.stderr


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interrupted_run_is_resumable(run_yaml, cli, number, code):
    run_yaml(GRID + f"  signal: {number:d}", "--dry-run")
    command = [sys.executable, "-m", "tuner", "run", "exp.yaml", "--set", "trainable=train.py:preempted"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == code
    assert "To go on: tuner resume" in process.stderr and "Traceback" not in process.stderr
    assert f"interrupted\nTo go on: tuner resume {os.path.abspath(FOLDER)}\n" in cli("status", FOLDER).stdout
    assert cli("resume", FOLDER).exit_code == 0
    assert json.loads(cli("status", FOLDER, "--json").stdout)["counts"]["TERMINATED"] == 3


def test_a_logger_can_be_named_in_the_file(run_yaml, tmp_path):
    assert run_yaml("callbacks: [tensorboard]").exit_code == 0
    assert list(tmp_path.glob("tuner_results/exp/tensorboard/t00000/events.*"))


def test_numbers_in_a_command_stay_as_written(cli, tmp_path):
    (tmp_path / "c.yaml").write_text("command: [echo, 1.10, 007, 1e5, True, {x}]\nconfig: {x: 1e5}")
    assert "echo 1.10 007 1e5 True 100000.0" in cli("run", "c.yaml", "--dry-run").stdout


@pytest.mark.parametrize(
    ("text", "fix"), [("config: {epochs:10}", "Write epochs: 10"), ('config: {path: "C:\\data"}', "Use single quotes")]
)
def test_slips_in_punctuation_name_their_fix(run_yaml, text, fix):
    result = run_yaml(text)
    assert result.exit_code == 2 and result.stderr.startswith("exp.yaml:5: ") and fix in result.stderr


def test_on_a_resume_set_changes_only_the_part_that_it_names(run_yaml, cli, tmp_path):
    run_yaml("stop: {loss: 5, size: 6}\nresources_per_trial: {cpu: 1, memory: 9}")
    cli("resume", "tuner_results/exp", "--set", "stop.loss=7", "--set", "resources_per_trial.cpu=2")
    settings = results_of(tuner.load(tmp_path / "tuner_results/exp")).manifest.settings
    assert (settings["stop"], settings["resources_per_trial"]) == ({"loss": 7, "size": 6}, [{"cpu": 2, "memory": 9}])
