"""The pages on training code, searching, resuming and results run, and print what they say that they print."""

import csv
import functools
import json
import re
import shutil
import sys

import pytest

import tuner
from tests.docs.pages import NUMBER, ROOT, blocks, run_commands, run_program, write_files


@pytest.fixture
def printed(tmp_path, capsys, monkeypatch):
    """Runs a page's program, and gives its lines. As in a script, it can import the files beside it."""
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda page: run_program(f"docs/{page}", tmp_path, capsys).splitlines()
    for module in tmp_path.glob("*.py"):
        sys.modules.pop(module.stem, None)


@pytest.fixture
def inline(monkeypatch):
    """For pages that do not depend on the executor: it spares Ray, and with one trial at a time a seed fixes all."""
    monkeypatch.setattr(tuner, "run", functools.partial(tuner.run, executor="inline"))


def assert_match(lines, *patterns):
    assert re.fullmatch("\n".join(patterns), "\n".join(lines)), "\n".join(lines)


@pytest.mark.ray
def test_trainables(shared_ray, printed):
    assert printed("how-to/trainables.md") == ["{'lr': 0.1} 10", "0.54 10", "0.54"]


@pytest.mark.ray
def test_your_code(shared_ray, printed):
    assert printed("explanation/your-code.md") == ["50"]


def test_spaces(printed):
    assert_match(
        printed("how-to/spaces.md"),
        rf"\{{'epochs': 27, 'lr': {NUMBER}, 'activation': '(relu|tanh)', 'layers': \[\d+, \d+\]\}}",
        rf"\{{'optimizer': \{{'name': ('adam'|'sgd', 'momentum': {NUMBER})\}}\}}",
        "24",
        r"\{'batch_size': (16, 'length': (256|512)|32, 'length': 256)\}",
        rf"\{{'lr': {NUMBER}, 'warmup_lr': {NUMBER}\}}",
        NUMBER,
    )


def test_searchers(inline, printed):
    assert_match(printed("how-to/searchers.md"), r"0\.3", r"\{'x': 0\.5\}", r"\[\d+(, \d+)*\]", r"0\.3")


def test_schedulers(inline, printed, tmp_path):
    saving, lengths, schedule, is_replayed = printed("how-to/schedulers.md")
    assert saving.endswith("instead of 324") and int(saving.split()[0]) < 324
    assert {3, 27} <= set(json.loads(lengths)) <= {3, 9, 27}
    assert re.fullmatch(rf"\[\(0, \{{'lr': {NUMBER}\}}\)(, \(\d+, \{{'lr': {NUMBER}\}}\))+\]", schedule)
    assert is_replayed == "True"
    simulated = run_commands("docs/how-to/schedulers.md", tmp_path).stdout
    assert re.search(r"iterations  \d+ instead of 324 \(\d+% saved\)", simulated) and '"winner_kept"' in simulated


def test_plug_ins(inline, printed):
    assert_match(
        printed("how-to/plug-ins.md"),
        "t00000 ended after 10 epochs",
        "t00001 ended after 10 epochs",
        r"\d\d? trials instead of 100",
        r"0\.3",
        "7 no improvement in three results",
    )


def test_ask_and_tell(printed):
    assert printed("how-to/ask-tell.md") == ["0.3", "True", "0.25", "{'x': 0.25}"]


def test_resuming_from_python(inline, printed):
    assert printed("how-to/resume.md") == ["6", "TERMINATED 1 2", "2"]


def test_resuming_by_command(tmp_path, monkeypatch):
    def write_inline_files(page, folder):
        write_files(page, folder)
        _run_inline(folder / "descent.yaml")

    monkeypatch.setattr("tests.docs.pages.write_files", write_inline_files)
    run_commands("docs/how-to/resume.md", tmp_path)
    assert [trial.iteration for trial in tuner.load(tmp_path / "tuner_results/descent").trials] == [10] * 6


def test_results(inline, printed, tmp_path):
    table = blocks("docs/how-to/results.md", "text")[0].splitlines()
    assert printed("how-to/results.md") == [
        *("{'lr': 0.1}", "0.09", "{'epoch': 8}", "{'lr': 0.1} 5", "{'epoch': 5}"),
        *table,
        *("24", "[[0.1, 3, True], [0.01, 3, False]]", "10"),
    ]
    assert list(tuner.load(tmp_path / "tuner_results/overfit_rerun").top(2)["tied"]) == [True, False]


def test_reports(inline, printed, tmp_path):
    assert printed("how-to/reports.md") == ["{'rate': 1.0, 'momentum': 0.0}"]
    shown = run_commands("docs/how-to/reports.md", tmp_path).stdout
    assert blocks("docs/how-to/reports.md", "text")[0].strip(". \n") in shown and "valley_random" in shown
    assert len(list(csv.DictReader((tmp_path / "trials.csv").read_text().splitlines()))) == 20
    assert len((tmp_path / "results.jsonl").read_text().splitlines()) == 60
    assert (tmp_path / "slices.html").exists() and (tmp_path / "compare.html").exists()


def test_the_second_day(tmp_path):
    folder = shutil.copytree(ROOT / "examples/digits", tmp_path / "digits")
    _run_inline(folder / "narrow.yaml")
    done = run_commands("docs/how-to/second-day.md", folder)
    assert "upper bound" in done.stdout and "10 of 10 earlier configs" in done.stderr
    first = tuner.load(folder / "tuner_results/first")
    assert len(first.trials) == 20 and first.best_config["optimizer"]["lr"] > 1e-3
    [extended] = [trial for trial in first.trials if trial.iteration > 5]  # it may overfit, and lose its lead
    assert (extended.iteration, extended.checkpoint.load()[1]) == (15, 15)
    assert (folder / "compare.html").exists() and len(list(folder.glob("tuner_results/*"))) == 3
    assert "optimizer/lr=0.003" in done.stdout and "Interrupted. To go on" in done.stderr


def _run_inline(experiment_file):
    """Spares a start of Ray for each command, which has a test of its own with Ray."""
    with open(experiment_file, "a") as file:
        file.write("executor: inline\n")
