"""Every way in takes a URI."""

import json
import math
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import tuner
from tests.cli.conftest import cli  # noqa: F401
from tests.storage.bucket.helpers import ROOT, SEARCH, train, wait_until
from tests.storage.bucket.test_conformance import begun, texts
from tuner.dashboard.server import Dashboard
from tuner.model.events import Notice
from tuner.storage.bucket import commits
from tuner.storage.locations import store_at

TRAIN = """\
import tuner

def train(config):
    saved = tuner.get_checkpoint()
    for step in range(saved.load() + 1 if saved else 1, config["steps"] + 1):
        tuner.report({"loss": config["x"] / step}, checkpoint=step)
"""


@pytest.fixture
def succeed(cli):  # noqa: F811
    def succeed(*arguments):
        result = cli(*arguments)
        assert result.exit_code == 0, result.output
        return result.stdout

    return succeed


def test_the_commands(succeed, storage, uri, proxy, tmp_path, monkeypatch, move):
    project = tmp_path / "project"
    project.mkdir()
    (project / "model.py").write_text(TRAIN)
    settings = {"trainable": "model.py:train", "config": {"x": {"uniform": [0, 1]}, "steps": 2}, "num_samples": 3}
    settings.update(metric="loss", mode="min", executor="inline", search_alg="random", name="exp")
    (project / "exp.yaml").write_text(json.dumps({**settings, "storage_path": f"{storage}/"}))
    monkeypatch.chdir(project)
    succeed("run", "exp.yaml")
    monkeypatch.chdir(project.rename(tmp_path / "checked out elsewhere"))
    monkeypatch.delitem(sys.modules, "model")
    move()
    succeed("resume", uri, "--num-samples", "4")
    succeed("extend", uri, "--top", "1", "--set", "config.steps=3")
    succeed("rerun", uri, "--top", "2", "--seeds", "2")
    succeed("run", "exp.yaml", "--set", "name=warm", "--set", "search_alg=gp", "--warm-start", uri)
    assert tuner.load(f"{storage}/warm")._results.state.sources
    monkeypatch.delitem(sys.modules, "model")

    proxy.requests.clear()
    assert json.loads(succeed("status", uri, "--json"))["path"] == uri
    best = tuner.load(uri).best_checkpoint
    assert re.fullmatch(rf"{uri}/trials/t0000\d/attempt_2/checkpoint_000003", best.path)
    assert best.path in succeed("best", uri, "--json") and f"{uri}/trials/t00000" in succeed("explain", uri, "t00000")
    assert len(succeed("export", uri).splitlines()) == 5
    assert "exp_rerun" in succeed("compare", uri, f"{storage}/exp_rerun")
    succeed("report", uri, "--output", "page.html")
    with Dashboard(uri, 0) as dashboard:
        assert b"t00003" in dashboard.routes.content({})[1] and best.path in Path("page.html").read_text()
    with Dashboard(storage, 0) as dashboard:
        assert json.loads(dashboard.routes.update({}, False))["experiments"] == ["exp", "exp_rerun", "warm"]
        assert best.path.encode() in dashboard.routes.update({"experiment": ["exp"]}, False)
    assert not [each for each in proxy.requests if each.method not in ("GET", "HEAD") or "trials" in each.path]
    assert best.load() == 3 and (Path(best.to_directory("best")) / "tuner_object.pkl").exists()


def test_steering(succeed, cli, run, uri):  # noqa: F811
    def endless(config):
        while config["x"] != 0.5:
            tuner.report({"loss": 1.0})
            time.sleep(0.01)

    outcome = []

    def drive():
        with pytest.raises(SystemExit):
            run(endless, config=SEARCH["config"], num_samples=2)
        outcome.append(tuner.load(uri))

    (driver := threading.Thread(target=drive, daemon=True)).start()
    wait_until(store_at(uri).exists)
    assert "There is no trial 't00009'" in cli("stop", uri, "t00009").output
    succeed("set", uri, "num_samples=5")
    succeed("add", uri, "x=0.5")
    succeed("stop", uri, "t00000")
    succeed("stop", uri)
    driver.join(60)
    first, added, *_ = outcome[0].trials
    assert (first.stop_reason, added.config) == ("user", {"x": 0.5})
    assert store_at(uri).read_manifest().settings["num_samples"] == 5
    assert "No driver is running" in cli("stop", uri).output


def test_ray_tunes_api(storage, uri):
    assert not tuner.Tuner.can_restore(uri)
    tuner.run(train, **SEARCH, executor="inline", storage_path=storage, name="exp", verbose=0)
    assert tuner.Tuner.can_restore(uri)
    grid = tuner.Tuner.restore(uri, train, num_samples=4).fit()
    assert len(grid) == 4 and grid[3].path == f"{uri}/trials/t00003" and grid[3].checkpoint.load()[0] == 6


def test_a_study_goes_on_elsewhere(uri, move):
    with tuner.Study(SEARCH["config"], metric="loss", mode="min", search_alg="random", path=uri) as study:
        study.report(trial := study.ask(), {"loss": 1.0}, checkpoint="weights")
        assert trial.checkpoint.load() == "weights"
    move()
    with tuner.Study(path=uri) as study:
        trial = study.ask()
        assert (trial.iteration, trial.checkpoint.load()) == (1, "weights")
        study.tell(trial, 0.5)
        assert study.analysis().best_result["loss"] == 0.5


def test_a_study_that_is_never_closed_is_stored_at_exit(uri, bucket):
    program = f"import tuner; s = tuner.Study({{}}, path={uri!r}); s.report(s.ask(), {{'a': 1}}, checkpoint=7)"
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
    assert b'"result"' in bucket.read("journal.jsonl") and tuner.load(uri).trials[0].checkpoint.load() == 7


def test_tensorboards_files_are_kept_and_not_written_twice(run, bucket, move):
    run(train, **{**SEARCH, "num_samples": 1}, callbacks=["tensorboard"])
    first = bucket.under("tensorboard")
    move()
    run(train, resume=True, num_samples=2)
    assert len(first) == 2 and first.items() < bucket.under("tensorboard").items()
    assert len(bucket.under("tensorboard")) == 4


def test_a_long_journal_is_in_few_parts_and_is_read_while_they_are_merged(uri, proxy, bucket, monkeypatch, move):
    monkeypatch.setattr(commits, "_READERS_S", 0)
    count = 64
    with begun(uri) as store:
        move()
        for number in range(count):
            store.append(Notice(f"{number:01000}", time=1.0))
            store._committer.commit()
            if number == 2:  # from here on, until a part that the reader is about to get has been replaced
                released, read = threading.Event(), []
                proxy.rule = _hold_reads_of_parts(released)
                (reader := threading.Thread(target=lambda into=read: into.extend(texts(uri)))).start()
                wait_until(lambda: any(each.method == "GET" and ".jsonl" in each.path for each in proxy.requests))
        released.set()
        reader.join()
        assert list(map(int, read)) == list(range(count))
        sent = sum(each.size for each in proxy.requests if ".jsonl" in each.path)
        assert sent < 1000 * count * math.log2(count)
        proxy.requests.clear()
        assert len(texts(uri)) == count and len(proxy.requests) <= 2 + math.log2(count)


def _hold_reads_of_parts(released):
    return lambda each: released.wait(60) and None if each.method == "GET" and ".jsonl" in each.path else None


def test_the_manuals_example(tmp_path):
    (program,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/how-to/buckets.md").read_text(), re.DOTALL)
    inline = program.replace("num_samples=4,", 'num_samples=4, executor="inline",')  # spares a start of Ray
    assert subprocess.check_output([sys.executable, "-c", inline], cwd=tmp_path, text=True) == "5\n"
