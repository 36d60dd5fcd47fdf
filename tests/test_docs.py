"""The manual's examples run, and its reference page says what the code does."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import MISSING
from pathlib import Path

import pytest

import tuner
from tuner.settings.fields import FIELDS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
NUMBER = r"\d[\d.e-]*"
LR = rf"'lr': {NUMBER}"
# All that each page's program prints. The programs are not seeded, so drawn values are left open.
PRINTED = {
    "README.md": rf"\{{{LR}\}} \({NUMBER}, 27\)",
    "docs/how-to/spaces.md": (
        rf"\{{'epochs': 27, {LR}, 'layers': \[\d+, \d+\], "
        rf"'optimizer': \{{'name': ('adam'|'sgd', 'momentum': {NUMBER})\}}, 'fold': 0, 'warmup_lr': {NUMBER}\}}"
        rf"\n{NUMBER}"
    ),
    "docs/how-to/ask-tell.md": rf"\{{{LR}\}}",
    "docs/how-to/searchers.md": rf"\[(\{{'width': \d+, {LR}\}}(, )?)+\]",
    "docs/how-to/schedulers.md": (
        rf"\[\w+\(trial_id='t\d+', start=0, .*end=40, config=\{{{LR}\}}\)\] "
        rf"\[\(0, \{{{LR}\}}\)(, \(\d+, \{{{LR}\}}\))*\]"
    ),
    "docs/how-to/from-optuna.md": f"{NUMBER} {NUMBER}",
    "docs/how-to/integrations.md": rf"\{{'svc__C': {NUMBER}, 'svc__kernel': '(linear|rbf)'\}} (0\.9\d*|1\.0)",
    "docs/how-to/distributed.md": (
        rf"\{{{LR}\}}\n"
        rf"\{{'t00000': \{{'error': {NUMBER}, .*'num_updates': 100, .*'num_steps_trained': 3200, "
        r".*'training_iteration': 5, .*\}\}"
    ),
    "docs/how-to/rl.md": r"(0\.001|1e-05) [01]",  # and an action of CartPole
}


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


@pytest.mark.ray
@pytest.mark.parametrize("page", PRINTED)
def test_examples_run(page, tmp_path):
    program = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    (tmp_path / "example.py").write_text(program)
    done = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.fullmatch(PRINTED[page], done.stdout.strip()), done.stdout


def test_the_second_day_goes_as_its_page_says(tmp_path):
    commands = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/how-to/second-day.md").read_text(), re.DOTALL))
    folder = shutil.copytree(ROOT / "examples/digits", tmp_path / "digits")
    with open(folder / "narrow.yaml", "a") as file:
        file.write("executor: inline\n")  # spares six starts of Ray; each command has a test of its own with it
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["sh", "-ec", commands], cwd=folder, env={**os.environ, "PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "upper bound" in done.stdout and "10 of 10 earlier configs" in done.stderr
    first = tuner.load(folder / "tuner_results/first")
    assert len(first.trials) == 20 and first.best_config["optimizer"]["lr"] > 1e-3
    [extended] = [trial for trial in first.trials if trial.iteration > 5]  # it may overfit, and lose its lead
    assert (extended.iteration, extended.checkpoint.load()[1]) == (15, 15)
    assert (folder / "compare.html").exists() and len(list(folder.glob("tuner_results/*"))) == 3
    assert "optimizer/lr=0.003" in done.stdout and "Interrupted. To go on" in done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
