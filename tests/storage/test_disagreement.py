"""Where the folder and the journal disagree, a resume sets things aside and says so."""

import json
import random
import shutil
import uuid
from pathlib import Path

import pytest

import tuner
from tuner.analysis.results import Results
from tuner.storage.files import TrialFiles, checkpoint_key


def train(config):
    """No two of the files that it writes are alike."""
    saved = tuner.get_checkpoint()
    for step in range(saved.load()[0] + 1 if saved else 1, 5):
        tuner.report({"loss": config["x"] / step}, checkpoint=(step, uuid.uuid4().hex))
    Path(tuner.get_context().get_trial_dir(), "model.pt").write_text(uuid.uuid4().hex)


@pytest.fixture
def exp(run_inline, tmp_path):
    run_inline(train, config={"x": tuner.uniform(0, 1)}, metric="loss", mode="min", num_samples=4, seed=0)
    return tmp_path / "exp"


def work_in(folder):
    return {path.read_bytes(): path for name in ("*.pkl", "model.pt") for path in folder.rglob(name)}


def cut_after(folder, key):
    whole = (folder / "journal.jsonl").read_bytes()
    (folder / "journal.jsonl").write_bytes(whole[: whole.index(b"\n", whole.index(key.encode())) + 1])


def notices(folder):
    return Results.load(folder).state.notices


def test_what_an_older_journal_does_not_know_is_set_aside_under_the_same_paths(run_inline, exp):
    (exp / "trials/t00003/output.log").write_text("old output")
    before = work_in(exp)
    cut_after(exp, checkpoint_key(1, 1, 2))
    assert len(run_inline(train, resume=True).history()) == 16
    (place,), (notice,) = exp.glob("set_aside/*"), notices(exp)
    assert "10 checkpoints" in notice and "2 trials (t00002 to t00003)" in notice and place.name in notice
    assert len(work_in(place)) == 10 + 3
    for contents, path in before.items():
        moved = place / path.relative_to(exp)
        assert (moved if moved.exists() else path).read_bytes() == contents
    assert (place / "trials/t00003/output.log").exists() and not (exp / "trials/t00003/output.log").exists()

    run_inline(train, resume=True)
    assert len(notices(exp)) == 1


def test_a_whole_checkpoint_is_kept_even_if_a_crash_could_have_left_it(run_inline, exp):
    before = work_in(exp / checkpoint_key(3, 1, 4))
    cut_after(exp, checkpoint_key(3, 1, 3))
    run_inline(train, resume=True)
    assert work_in(exp / "set_aside").keys() == before.keys()
    assert "No recorded result names 1 checkpoint" in notices(exp)[0]


def test_a_checkpoint_that_was_never_finished_goes_without_a_word(run_inline, exp):
    cut_after(exp, checkpoint_key(3, 1, 3))
    files, key = TrialFiles(str(exp)), checkpoint_key(3, 1, 4)
    files.delete([key])
    files.begin_put(key)
    run_inline(train, resume=True)
    assert not files.exists(key) and not notices(exp) and not (exp / "set_aside").exists()


def test_a_dropped_checkpoint_whose_files_outlived_the_run_is_deleted(run_inline, exp, tmp_path):
    shutil.copytree(exp / "trials", tmp_path / "trials")
    run_inline(train, resume=True, keep_checkpoints_num=1)
    left = work_in(exp)
    shutil.copytree(tmp_path / "trials", exp / "trials", dirs_exist_ok=True)
    run_inline(train, resume=True)
    assert work_in(exp) == left and len(left) == 4 + 4 and not notices(exp)


def test_checkpoints_that_come_after_a_resume_has_missed_them_stay(run_inline, exp, tmp_path):
    cut_after(exp, checkpoint_key(3, 1, 4))
    late = [checkpoint_key(0, 1, 4), checkpoint_key(3, 1, 3), checkpoint_key(3, 1, 4)]
    for key in late:
        shutil.move(exp / key, tmp_path / "late" / key)
    run_inline(train, resume=True)
    assert "The folder lacks 2 checkpoints" in notices(exp)[0] and "goes back to iteration 2" in notices(exp)[1]
    shutil.copytree(tmp_path / "late", exp, dirs_exist_ok=True)
    run_inline(train, resume=True, num_samples=5)
    assert all((exp / key).exists() for key in late) and len(notices(exp)) == 2


def test_a_failing_trial_does_not_take_late_files_with_it(run_inline, tmp_path):
    late = tmp_path / "exp" / checkpoint_key(0, 1, 1)

    def failing(config):
        late.mkdir(parents=True)
        raise RuntimeError

    run_inline(failing, raise_on_failed_trial=False)
    assert late.exists()


def test_restart_errored_loses_no_checkpoint(run_inline, tmp_path):
    def failing(config):
        train(config)
        raise RuntimeError

    run_inline(failing, config={"x": 1}, raise_on_failed_trial=False)
    before = work_in(tmp_path / "exp/trials/t00000/attempt_1")
    run_inline(train, resume=True, restart_errored=True)
    run_inline(train, resume=True)
    assert len(before) == 4 and before.items() <= work_in(tmp_path / "exp").items()


class Vandal:
    """Damages a folder as backups, copies and power cuts do."""

    def __init__(self, folder, rng):
        self.folder, self.journal, self.rng = folder, folder / "journal.jsonl", rng
        self.late = folder.with_name(f"{folder.name}_late")
        self.late.mkdir()

    def older_journal(self):
        lines = self.journal.read_bytes().splitlines(keepends=True)
        self.journal.write_bytes(b"".join(lines[: self.rng.randint(1, len(lines))]))

    def cut_journal(self):
        data = self.journal.read_bytes()
        self.journal.write_bytes(data[: self.rng.randint(data.index(b"\n") + 1, len(data))])

    def zeroed_block(self):
        data = self.journal.read_bytes()
        start = self.rng.randint(max(data.index(b"\n") + 1, len(data) - 8192), len(data))
        self.journal.write_bytes(data[:start] + bytes(512) + data[start + 512 :])

    def missing_files(self):
        for path in self._some("trials/*/*/checkpoint_*"):
            shutil.rmtree(path)

    def late_files(self):
        for path in self._some(self.rng.choice(["trials/*/*/checkpoint_*", "trials/*/attempt_*"])):
            shutil.copytree(path, self.late / path.relative_to(self.folder), dirs_exist_ok=True)
            shutil.rmtree(path)

    def truncated_files(self):
        for path in self._some(self.rng.choice(["trials/*/*/*/*.pkl", "trials/*/*/.checkpoint_*"])):
            path.write_bytes(path.read_bytes()[: self.rng.choice([0, 5])])

    def deliver(self):
        """The late files arrive. A copy that overwrote others would be at fault itself, so those stay behind."""
        for path in list(self.late.glob("trials/*/*/checkpoint_*")):
            if not (target := self.folder / path.relative_to(self.late)).exists():
                shutil.move(path, target)

    def _some(self, pattern):
        return [path for path in sorted(self.folder.glob(pattern)) if self.rng.random() < 0.3]


DAMAGE = ["older_journal", "cut_journal", "zeroed_block", "missing_files", "late_files", "truncated_files"]


class Deliver(tuner.Callback):
    def __init__(self, vandal):
        self.vandal = vandal

    def on_trial_start(self, **_):
        if self.vandal.rng.random() < 0.3:
            self.vandal.deliver()


def dropped_in(folder):
    events = map(json.loads, (folder / "journal.jsonl").read_bytes().splitlines())
    return {folder / key for event in events for _, key in event.get("checkpoints", ())}


@pytest.mark.parametrize("seed", range(30))
def test_no_damage_makes_a_resume_destroy_a_checkpoint(run_inline, tmp_path, seed):
    rng, folder = random.Random(seed), tmp_path / "exp"
    limit = rng.choice([{}, {}, {"keep_checkpoints_num": 2}, {"keep_best_checkpoints": 3}])
    run_inline(train, config={"x": tuner.uniform(0, 1)}, metric="loss", mode="min", num_samples=4, seed=0, **limit)
    vandal = Vandal(folder, rng)
    for damage in (rng.sample(DAMAGE, 3), rng.sample(DAMAGE, 1), []):
        for name in damage:
            getattr(vandal, name)()
        before = {**work_in(folder), **work_in(vandal.late)}
        retry = {rng.choice(["resume_errored", "restart_errored"]): True}
        analysis = run_inline(train, resume=True, callbacks=[Deliver(vandal)], raise_on_failed_trial=False, **retry)
        assert [trial.is_finished() for trial in analysis.trials] == [True] * 4
        vandal.deliver()
        after, dropped = {**work_in(folder), **work_in(vandal.late)}, dropped_in(folder)
        assert limit or not dropped
        for contents, path in before.items():
            if contents not in after and path.suffix == ".pkl":
                assert Path(str(path.parent).replace(str(vandal.late), str(folder))) in dropped
