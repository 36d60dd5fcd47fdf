"""The README, the demo, the tutorial and the reference, and what holds for every page."""

import functools
import importlib
import os
import re
import signal
import subprocess
import sys
from dataclasses import MISSING
from pathlib import Path

import pytest
from sklearn.ensemble import GradientBoostingRegressor

import tuner
from tests.docs.pages import NUMBER, PAGES, ROOT, blocks, run_commands, run_program, write_files
from tests.release.surface import MODULES
from tuner.cli import main
from tuner.settings.fields import FIELDS
from tuner.space.constructors import CONSTRUCTORS

TUTORIAL = "docs/tutorial.md"
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


@pytest.mark.ray
def test_the_readme_tunes_and_resumes(shared_ray, tmp_path, capsys):
    first = run_program("README.md", tmp_path, capsys)
    assert float(re.fullmatch(rf"\{{'lr': ({NUMBER})\}}", first)[1]) > 0.01
    assert run_program("README.md", tmp_path, capsys) == first
    assert len(tuner.load(tmp_path / "tuner_results/first").trials) == 20


def test_the_demo_tests_its_winner_against_the_defaults(tmp_path, monkeypatch, capsys):
    (tmp_path / "tuner_results/demo").mkdir(parents=True)  # as after an earlier run
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(tuner, "run", functools.partial(tuner.run, executor="inline"))  # spares the workers' imports
    importlib.import_module("demo").main(num_samples=2, seeds=2)
    printed = capsys.readouterr()

    search, rerun = (tuner.load(f"tuner_results/{name}") for name in ("demo_2", "demo_2_rerun"))
    configs, defaults = [trial.config for trial in rerun.trials], GradientBoostingRegressor().get_params()
    assert configs == [search.best_config] * 2 + [{name: defaults[name] for name in search.best_config}] * 2
    assert all(40 < trial.last_result["rmse"] < 80 for trial in rerun.trials[2:])
    assert re.search("^Verdict: (.*)", printed.err, re.MULTILINE)[1] in printed.out
    assert search.best_trial.trial_id in Path("tuner_results/demo_2.html").read_text()


def test_the_tutorial_kills_resumes_widens_and_confirms(tmp_path):
    write_files(TUTORIAL, tmp_path)
    with open(tmp_path / "tune.yaml", "a") as file:
        file.write("executor: inline\nseed: 0\n")  # spares four starts of Ray; each command has a test with it
    # The script does not sleep, and one trial waits for the kill.
    script, sleep = tmp_path / "train.py", re.compile(r"time\.sleep.*")
    wait = "if epoch == 3 and os.getenv('WAITING_TRIAL') == os.getenv('TUNER_TRIAL_ID'): print('now'); signal.pause()"
    script.write_text("import os, signal\n" + sleep.sub(wait, script.read_text()))
    environment = {**os.environ, "PATH": PATH}

    def output_of(commands):
        done = subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    check, start, resume, read, widen, confirm = blocks(TUTORIAL, "sh")
    assert "is valid: 16 trials" in output_of(check)
    waiting = {**environment, "WAITING_TRIAL": "t00002", "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(start.split(), cwd=tmp_path, env=waiting, stdout=subprocess.PIPE, text=True) as driver:
        try:
            is_waiting = "now\n" in driver.stdout
        finally:
            driver.kill()
    assert is_waiting and driver.returncode == -signal.SIGKILL

    resumed = output_of(resume)
    assert "State: interrupted" in resumed and "2 done of 16 trials" in resumed
    assert re.search(r"The best lr, .* upper bound", output_of(read)) and (tmp_path / "report.html").exists()
    assert "16 of 16 earlier configs" in output_of(widen)
    search = tuner.load(tmp_path / "tuner_results/first")
    assert len(search.trials) == 28 and search.best_config["lr"] > 3e-3
    assert f"Verdict: {search.best_trial.trial_id} beats the baseline" in output_of(confirm)


@pytest.mark.ray
def test_the_tutorial_tunes_a_function(shared_ray, tmp_path, capsys):
    lr, weight = re.fullmatch(rf"\{{'lr': ({NUMBER})\}} ({NUMBER})", run_program(TUTORIAL, tmp_path, capsys)).groups()
    assert 2 < float(weight) < 4
    rerun = tuner.load(tmp_path / "tuner_results/second_rerun")
    assert [trial.config["lr"] for trial in rerun.trials] == [float(lr)] * 5 + [0.001] * 5


def settings_table():
    rows = ["| Setting | Default | Meaning |", "|---|---|---|"]
    for name, field in FIELDS.items():
        default = {} if field.default is MISSING else field.default
        shown = "" if default is None else f"`{default!r}`".replace("'", '"')
        rows.append(f"| `{name}` | {shown} | {field.metadata['doc']} |")
    return "\n".join(rows)


def test_the_settings_page_matches_the_settings_class():
    table = settings_table()
    assert table in (ROOT / "docs/reference/settings.md").read_text(), f"The table should be:\n{table}"


def test_the_experiment_files_are_valid_and_every_domain_is_described(tmp_path):
    page = "docs/reference/yaml.md"
    (tmp_path / "train.py").write_text("def train(config): ...")
    assert re.findall(r"is valid: (\d+) trials", run_commands(page, tmp_path).stdout) == ["50", "2"]
    assert [name for name in CONSTRUCTORS if f"`{name}`" not in (ROOT / page).read_text()] == []


def test_the_journal_is_read_as_its_page_says(tmp_path, capsys):
    printed = run_program("docs/reference/folder-format.md", tmp_path, capsys)
    assert printed == "['run', 'created', 'started', 'result', 'finished']"


def test_the_reference_has_every_public_name():
    text = "\n".join(page.read_text() for page in (ROOT / "docs/reference/api").glob("*.md"))
    modules = [importlib.import_module(name) for name in MODULES if f"automodule:: {name}\n" not in text]
    names = {name for module in modules for name in module.__all__} - {"__version__"}
    assert sorted(name for name in names if not re.search(rf"[.`]{name}\b", text)) == []


def test_the_commands_page_has_the_json_of_every_command():
    with_json = {name for name, each in main.commands.items() if any("--json" in p.opts for p in each.params)}
    assert with_json <= set(re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/reference/cli.md").read_text(), re.MULTILINE))


def test_excerpts_compile():
    faults = []
    for page in PAGES:
        for block in blocks(page, "py"):
            try:
                compile(block, name_of(page), "exec")
            except SyntaxError as error:
                faults.append(str(error))
    assert faults == []


def test_every_page_with_a_program_is_named_by_a_test():
    tests = "\n".join(file.read_text() for file in (ROOT / "tests").rglob("test_*.py"))
    pages = [page for page in PAGES if blocks(page, "python")]
    assert [name_of(page) for page in pages if not re.search(rf'["/]{re.escape(page.name)}"', tests)] == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"]:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(page)):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{name_of(page)}: {link}")
    assert broken == []
