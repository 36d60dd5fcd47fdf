"""Checkpoints are checked against their inventories and never overwritten, on this node or from another."""

import os
import shutil
from pathlib import Path

import pytest

from tuner.storage.files import TrialFiles, checkpoint_key
from tuner.storage.remote_files import RemoteFiles, run_operations

KEY = checkpoint_key(0, 1, 3)
WEIGHTS = bytes(range(256)) * 9000  # several chunks


def fill(folder):
    Path(folder, "layers").mkdir()
    Path(folder, "layers/weights").write_bytes(WEIGHTS)
    Path(folder, "empty").touch()


@pytest.fixture
def root(tmp_path):
    return tmp_path / "exp"


def remote(root, before_each=lambda operation: None):
    def call(operations):
        results = []
        for operation in operations:
            before_each(operation[0])
            results += run_operations(str(root), [operation], within="trials")
        return results

    return RemoteFiles(str(root.with_name("node")), TrialFiles(str(root)), call)


@pytest.fixture(params=["local", "remote"])
def files(request, root):
    files = TrialFiles(str(root)) if request.param == "local" else remote(root)
    files.put(KEY, fill)
    return files


def test_a_whole_checkpoint_has_no_damage_even_with_extra_files(files, root):
    assert sorted(os.listdir(root / KEY)) == ["empty", "layers"]
    (root / KEY / ".DS_Store").touch()
    assert files.damage(KEY) is None and not TrialFiles(str(root)).is_unfinished(KEY)


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (WEIGHTS[:1000], "is truncated to 1,000 of its 2,304,000 bytes"),
        (WEIGHTS + b"x", "has changed since it was saved"),
        (WEIGHTS[:-1] + b"x", "has changed since it was saved"),
        (None, "is missing"),
    ],
    ids=["truncated", "longer", "changed", "missing"],
)
def test_damage_names_the_file(files, root, contents, words):
    (root / KEY / "layers/weights").unlink()
    if contents:
        (root / KEY / "layers/weights").write_bytes(contents)
    assert files.damage(KEY) == f"layers/weights {words}"


@pytest.mark.parametrize(
    "spoil", [lambda text: "", lambda text: "[1]", lambda text: text.replace("2304", "2305"), None]
)
def test_without_a_sound_inventory_nothing_is_known(files, root, spoil):
    (inventory,) = (root / KEY).parent.glob(".*")
    if spoil:
        inventory.write_text(spoil(inventory.read_text()))
    else:
        inventory.unlink()
    (root / KEY / "empty").unlink()
    assert files.damage(KEY) is None and not TrialFiles(str(root)).is_unfinished(KEY)


def test_the_inventory_goes_with_its_checkpoint(files, root):
    local = TrialFiles(str(root))
    aside = TrialFiles(local.path_of(local.set_aside([KEY])))
    assert not os.listdir((root / KEY).parent)
    os.unlink(aside.path_of(f"{KEY}/empty"))
    assert aside.damage(KEY) == "empty is missing"
    aside.delete([KEY])
    assert not [path for path in root.rglob("*") if path.is_file()]


def test_put_sets_aside_whatever_is_at_its_key(files, root, caplog):
    for number in range(3):
        files.put(KEY, lambda folder, number=number: Path(folder, f"new_{number}").touch())
    assert os.listdir(root / KEY) == ["new_2"] and files.damage(KEY) is None
    assert sorted(path.name for path in root.glob(f"set_aside/*/{KEY}/*")) == ["empty", "layers", "new_0", "new_1"]
    assert caplog.text.count("It is set aside in set_aside/") == 3


def test_odd_files_are_no_damage(root, tmp_path):
    def odd(folder):
        Path(folder, os.fsdecode(b"\xff")).write_text("x")
        Path(folder, "data").symlink_to(tmp_path / "data")
        os.mkfifo(Path(folder, "pipe"))

    (tmp_path / "data").write_text("old")
    files = TrialFiles(str(root))
    files.put(KEY, odd)
    (tmp_path / "data").write_text("newer")
    assert files.damage(KEY) is None


def test_later_checkpoints_of_an_attempt_sync_no_folder_above_it(root, monkeypatch):
    files, synced = TrialFiles(str(root)), []
    files.put(KEY, fill)
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    files.put(key := checkpoint_key(0, 1, 4), lambda folder: Path(folder, "weights").touch())
    attempt = (root / key).parent
    paths = [root / key / "weights", root / key, attempt, attempt / ".checkpoint_000004.json"]
    assert synced == [path.stat().st_ino for path in paths]


def failing_at(wanted):
    def before_each(operation):
        if operation == wanted:
            raise KeyboardInterrupt

    return before_each


def test_an_upload_that_is_cut_off_is_marked_as_unfinished(root):
    files = remote(root, failing_at("finish_put"))
    with pytest.raises(KeyboardInterrupt):
        files.put(KEY, fill)
    files.end_attempt(0)
    assert TrialFiles(str(root)).is_unfinished(KEY)


def test_a_download_that_is_cut_off_does_not_replace_the_original(root, monkeypatch):
    TrialFiles(str(root)).put(KEY, lambda folder: Path(folder, "weights").write_bytes(WEIGHTS))
    monkeypatch.setattr("tuner.storage.remote_files.CHUNK_BYTES", 2**20)
    interruptions = iter([failing_at(None), failing_at(None), failing_at("read")])
    files = remote(root, lambda operation: next(interruptions, failing_at(None))(operation))
    with pytest.raises(KeyboardInterrupt):
        files.get(KEY)
    files.end_attempt(0)
    assert (root / KEY / "weights").read_bytes() == WEIGHTS


def test_a_copy_that_the_user_made_is_not_taken_for_a_checkpoint(files, root):
    shutil.copytree(root / KEY, root / f"{KEY}.bak")
    assert TrialFiles(str(root)).keys() == [KEY]
