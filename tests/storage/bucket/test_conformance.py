"""What every store must do, on a folder and on a bucket."""

import threading
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

import tuner
from tests.storage.bucket.helpers import wait_until
from tuner.common.values import Objects
from tuner.errors import InputError
from tuner.model.events import Notice, Requested, RunStarted, TrialReported
from tuner.settings.experiment import Experiment
from tuner.settings.fields import Settings
from tuner.settings.stored import manifest_of
from tuner.storage.locations import store_at


@pytest.fixture(params=["folder", "bucket"])
def place(request, uri, tmp_path):
    return uri if request.param == "bucket" else str(tmp_path / "exp")


def begun(place):
    store = store_at(place)
    manifest = store.reopen()[0] if store.exists() else manifest_of(Experiment(Settings(seed=5)), place, "/")
    store.begin(manifest, Objects(), RunStarted(time=1.0))
    store.inbox.clear()
    return closing(store)


def texts(place):
    return [event.text for event in store_at(place).read_journal().events(Objects()) if type(event) is Notice]


def sync(store):
    store.after_sync((synced := threading.Event()).set)
    assert synced.wait(60)


def put(store, iteration, files):
    def fill(folder):
        for name, text in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).mkdir() if text is None else Path(folder, name).write_text(text)

    store.files.put(key := store.files.new_key(0, 1, iteration), fill)
    store.append(TrialReported(0, iteration, {}, checkpoint=key, time=1.0))
    return key


def files_of(checkpoint):
    with checkpoint.as_directory() as folder:
        leaves = (path for path in Path(folder).rglob("*") if path.is_file() or not any(path.iterdir()))
        return {str(path.relative_to(folder)): path.read_text() if path.is_file() else None for path in leaves}


def test_a_missing_experiment_is_told_from_its_neighbours(place):
    with begun(place):
        pass
    assert store_at(f"{place}/").exists() and store_at(f"{place}/journal.jsonl").exists()
    assert not store_at(f"{place}2").exists() and not store_at(place[:-1]).exists()
    with pytest.raises(InputError, match=r"There is no experiment in .* are: exp\."):
        store_at(f"{place}2").read_manifest()


def test_lines_are_read_beside_the_writer_and_a_later_one_adds_to_them(place):
    with begun(place) as store:
        before = store_at(place).revision()
        store.append(Notice("one", time=2.0))
        assert texts(place) == ["one"]
        sync(store)
        assert store_at(place).revision() != before
    with begun(place) as store:
        store.append(Notice("two", time=3.0))
    assert texts(place) == ["one", "two"] and store_at(place).read_manifest().seed == 5


def test_the_manifest_changes_and_its_version_rises_when_a_line_needs_that(place):
    with begun(place) as store:
        store.update_manifest(max_trials=7)
        before = store_at(place).read_manifest()
        store.append(Requested("id", time=2.0))
        assert (before.max_trials, before.format_version) == (7, 1)
        assert store_at(place).read_manifest() == replace(before, format_version=2)


def test_there_is_one_writer(place):
    with begun(place):
        assert "pid" in store_at(place).writer()
        with closing(store_at(place)) as second, pytest.raises(InputError, match=r"in use by pid \d+ on host"):
            second.reopen()
    assert store_at(place).writer() is None


def test_of_two_that_start_under_one_name_the_second_is_refused(place):
    with closing(store_at(place)) as late:
        late.refuse_if_taken()
        with begun(place) as store:
            store.append(Notice("first", time=2.0))
        with pytest.raises(InputError, match="already holds an experiment"):
            late.begin(store.read_manifest(), Objects(), RunStarted(time=1.0))
    assert texts(place) == ["first"]


def test_only_a_new_experiment_is_discarded(place):
    with begun(place) as store:
        store.discard_if_new()
    assert not store_at(place).exists()
    with begun(place):
        pass
    with begun(place) as store:
        store.discard_if_new()
    assert store_at(place).exists()


@pytest.mark.parametrize(
    "files", [{}, {"a": "1"}, {"a b#?%20é": "", "deep/er/.b": "2" * 300_000, "empty": None}], ids=len
)
def test_a_checkpoint_comes_back_as_it_was_put(place, files):
    with begun(place) as store:
        key = put(store, 1, files)
        assert store.files.exists(key) and files_of(store.files.get(key)) == files
    with begun(place) as store:
        assert store.files.keys() == [key] and store.files.trials() == [0]
        assert store.files.damage(key) is None and not store.files.is_unfinished(key)
    assert files_of(store_at(place).files.get(key)) == files


def test_a_put_that_fails_leaves_nothing(place):
    with begun(place) as store, pytest.raises(ZeroDivisionError):
        store.files.put(store.files.new_key(0, 1, 1), lambda folder: Path(folder, "a").write_text("x") / 0)
    with begun(place) as store:
        assert store.files.keys() == []


def test_checkpoints_are_deleted_moved_and_set_aside(place):
    with begun(place) as store:
        deleted, moved, aside, kept = (put(store, iteration, {"a": str(iteration)}) for iteration in (1, 2, 3, 4))
        store.after_sync(lambda: store.files.delete([deleted]))
        store.files.move(moved, "trials/t00000/refused_1")
    with begun(place) as store:
        where = store.files.set_aside([aside])
        assert store.files.keys() == [kept] and not store.files.exists(aside)
        assert store.files.own_files(0) == ["trials/t00000/refused_1"]
    assert files_of(store.files.get(f"{where}/{aside}")) == {"a": "3"}
    assert files_of(store.files.get("trials/t00000/refused_1")) == {"a": "2"}
    with pytest.raises(tuner.TunerError, match=r"is gone|is not in the bucket"):
        store.files.get(deleted).load()


def test_logs_grow_over_runs(place):
    for text in ("one\n", "two\n"):
        with begun(place) as store:
            store.files.append_log(0, "output.log", text)
    assert files_of(store.files.get("trials/t00000")) == {"output.log": "one\ntwo\n"}


def test_a_request_is_either_taken_or_withdrawn(place):
    with begun(place) as store:
        sender = store_at(place).inbox
        assert sender.withdraw(sender.send({"n": 1}))
        name = sender.send({"n": 2})
        assert wait_until(lambda: list(store.inbox.take())) == [(name, {"n": 2})]
        assert sender.is_open(name) and not sender.withdraw(name) and not list(store.inbox.take())
        store.inbox.close(name, refusal="no")
        wait_until(lambda: not sender.is_open(name))
        assert sender.refusal(name) == "no" and not sender.withdraw(name)
        stale = sender.send({"n": 3})
    with begun(place):
        assert not sender.is_open(stale)


def test_a_reader_follows_the_journal_and_reads_the_end_of_a_log(place, monkeypatch):
    def check():
        whole = store_at(place).read_journal().tail(0)
        for offset in (0, 7, len(whole) // 2, len(whole) - 1, len(whole), len(whole) + 5):
            assert store_at(place).read_journal_from(offset) == whole[offset:]

    with begun(place) as store:
        for text in ("long" * 500, "short"):  # which makes two parts
            store.append(Notice(text, time=1.0))
            sync(store)
        store.files.append_log(0, "output.log", "first\nlast")
        check()
        with monkeypatch.context() as elsewhere:
            elsewhere.setenv("TUNER_SPOOL_DIR", "/nonexistent")
            check()
    check()
    files = store_at(place).files
    assert [files.end_of_log(trial, "output.log", size) for trial, size in ((0, 4), (0, 99), (1, 4))] == [
        b"last",
        b"first\nlast",
        b"",
    ]
    assert store_at(place.rpartition("/")[0]).experiments_inside() == ["exp"]
