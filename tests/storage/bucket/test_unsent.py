"""Checkpoints that wait in a spool are sent, whatever is left of the run that began to send them."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import tuner
from tests.storage.bucket.helpers import SEARCH, assert_finished, holding, train, wait_for_upload, wait_until
from tests.storage.bucket.test_checkpoints import key_of, two_files
from tests.storage.bucket.test_conformance import begun, files_of
from tuner.storage.bucket import client, files, transfers
from tuner.storage.bucket.spool import STOPPING_FILE
from tuner.storage.bucket.staging import Sender, Staging
from tuner.storage.disk import CannotWriteError

LAST = "t00000/attempt_1/checkpoint_000006"


def test_a_resume_in_the_same_process_sends_what_the_stopped_run_is_stuck_on(run, proxy, monkeypatch, caplog):
    def cut_off(config):
        if tuner.get_context().get_trial_id() == "t00001":
            wait_for_upload(proxy, LAST)
            proxy.rule = lambda request: 503
        train(config)

    released = holding(proxy, LAST)
    with monkeypatch.context() as patch, pytest.raises(CannotWriteError, match="Resume on this machine"):
        patch.setattr(client, "OUTAGE_LIMIT_S", 0.3)
        run(cut_off, **SEARCH)
    proxy.rule = lambda request: None
    assert_finished(run(train, resume=True))
    assert "lacks" not in caplog.text
    released.set()


def test_a_fork_that_outlives_its_driver_keeps_nothing_from_being_sent(start_driver, run, proxy, caplog):
    released = holding(proxy, LAST)
    driver = start_driver(gates="t00001 1,t00001 2", environment={"FORKS_AT": "t00001 2"})
    driver.wait_for_gate()
    wait_for_upload(proxy, LAST)
    driver.go_on()
    driver.wait_for_gate()
    driver.process.kill()
    driver.process.wait()
    proxy.rule = lambda request: None
    assert_finished(run(train, resume=True))
    assert "lacks" not in caplog.text
    released.set()


def test_the_spool_outlasts_another_process_that_fails_to_send_from_it(uri, monkeypatch, caplog):
    hold = "import fcntl, sys; fcntl.lockf(file := open(sys.argv[1], 'w'), fcntl.LOCK_EX); print(flush=True); input()"
    monkeypatch.setattr(files, "_QUIET_POLLS", 5)
    with begun(uri) as store, store.files._sender._claiming:
        store.files.put(key_of(1), two_files)
        entry = store.files._staging.queued()[key_of(1)]
        other = subprocess.Popen([sys.executable, "-c", hold, entry], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        other.stdout.readline()

        def give_up():
            wait_until(lambda: "Waiting for the last files" in caplog.text)
            other.communicate(b"\n")

        threading.Thread(target=give_up, daemon=True).start()
    assert files_of(store.files.get(key_of(1))) == {"a": "a", "b": "b"}


def test_a_late_failure_of_the_stopped_run_does_not_tell_the_resumes_workers_to_stop(uri):
    with pytest.raises(CannotWriteError), begun(uri) as old:
        (stopped := old._committer).fail(CannotWriteError("Gave up."))
    with begun(uri) as new:
        stopped.fail(CannotWriteError("A request has timed out."))
        assert new._spool == old._spool and not Path(new._spool, STOPPING_FILE).exists()


@pytest.fixture
def staged(tmp_path):
    staging = Staging(str(tmp_path / "spool"))
    staging.put(key_of(1), two_files, lambda: None)
    return staging


def test_two_that_send_one_checkpoint_at_once_both_succeed(staged, proxy, bucket, tmp_path):
    slow, quick = Sender(bucket, staged), Sender(bucket, staged)
    released = holding(proxy, "checkpoint_000001/a")
    slow.send_queued()
    wait_for_upload(proxy, "checkpoint_000001/a")
    proxy.rule = lambda request: None
    quick.send_queued()
    quick.finish()
    assert not staged.holds(key_of(1))
    released.set()
    slow.finish()
    assert transfers.fetch(bucket, key_of(1), str(tmp_path / "copy"), None, waits=False) is None
    assert files_of(tuner.Checkpoint(tmp_path / "copy")) == {"a": "a", "b": "b"}


def test_a_staged_checkpoint_that_cannot_be_read_is_an_error_and_stays(staged, bucket, monkeypatch):
    monkeypatch.setattr(transfers, "files_in", lambda folder: ["gone"])
    (sender := Sender(bucket, staged)).send_queued()
    with pytest.raises(CannotWriteError):
        sender.finish()
    assert staged.holds(key_of(1)) and list(staged.queued()) == [key_of(1)]


def test_the_name_that_nfs_gives_to_a_deleted_open_file_is_no_entry(staged):
    Path(os.path.dirname(staged.queued()[key_of(1)]), ".nfs000000000123abcd00000001").touch()
    staged.put(key_of(2), two_files, lambda: None)
    assert list(staged.queued()) == [key_of(1), key_of(2)]
