import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


def python(*arguments, cwd, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=cwd, env=environment | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for name in ("tuner", "schedulers", "search"):
        shutil.copytree(ROOT / name, copy / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    python("-m", "build", "--wheel", "--no-isolation", cwd=copy)
    (built,) = (copy / "dist").iterdir()
    return built


def test_the_wheel_holds_every_source_file_and_nothing_else(wheel):
    copy = wheel.parents[1]
    expected = {
        os.path.relpath(os.path.join(folder, name), copy)
        for folder, _, names in os.walk(copy / "tuner", followlinks=True)
        for name in names
        if not name.endswith(".pyc")
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
    assert {"tuner/py.typed", "tuner/schedulers/asha.py", "tuner/search/base.py"} <= expected


@pytest.mark.ray
def test_the_wheel_runs_the_demo_from_another_directory(wheel, tmp_path):
    target, example, elsewhere = tmp_path / "target", tmp_path / "digits", tmp_path / "elsewhere"
    python("-m", "pip", "--isolated", "install", "--no-deps", "--no-index", "--target", target, wheel, cwd=tmp_path)
    shutil.copytree(ROOT / "examples" / "digits", example, ignore=shutil.ignore_patterns("tuner_results"))
    # The driver and each actor import this file, and so say whose code they run.
    with open(example / "train.py", "a") as file:
        file.write("\nimport os\nimport tuner.schedulers\nimport tuner.search\n")
        file.write("with open(f'code-{os.getpid()}', 'w') as file:\n")
        file.write("    print(tuner.__file__, tuner.schedulers.__file__, tuner.search.__file__, file=file)\n")
    elsewhere.mkdir()

    def tuner(*arguments):
        return python(target / "bin" / "tuner", *arguments, cwd=elsewhere, PYTHONPATH=str(target))

    tuner("run", example / "digits.yaml", "--name", "demo", "--num-samples", 2, "--set", "config.epochs=2")
    best = json.loads(tuner("best", "tuner_results/demo", "--json"))
    assert 0 < best["metrics"]["val_accuracy"] <= 1
    processes = [path.read_text().split() for path in elsewhere.glob("code-*")]
    assert len(processes) >= 2
    assert all(Path(file).is_relative_to(target) for files in processes for file in files)


def test_the_editable_install_works_from_another_directory(tmp_path):
    (tmp_path / "search.py").write_text("raise SystemExit('the search.py of the user was imported')")
    source = "import tuner.search as a, tuner.schedulers as b; print(a.__file__, b.__file__, sep='\\n')"
    files = [Path(line).resolve() for line in python("-c", source, cwd=tmp_path).splitlines()]
    assert files == [ROOT / "search" / "__init__.py", ROOT / "schedulers" / "__init__.py"]
    assert "resume" in python("-m", "tuner", "--help", cwd=tmp_path)
