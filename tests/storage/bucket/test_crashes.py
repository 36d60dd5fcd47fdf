"""Drivers that are killed or frozen, and a bucket that goes away."""

import json
import shutil
import signal
import threading
import time

import pytest

import tuner
from benchmarks.bucket_server import KEY_ID, SECRET
from tests.storage.bucket.helpers import SEARCH, assert_finished, contents, download, train, upload, wait_until
from tests.storage.bucket.test_conformance import begun
from tuner.errors import InputError, StorageError
from tuner.storage import manifest
from tuner.storage.bucket import client
from tuner.storage.bucket.client import Bucket
from tuner.storage.disk import CannotWriteError

FOURTH = "trials/t00001/attempt_1/.checkpoint_000004.json"


def rows(place):
    return len(tuner.load(place).history())


def wait_for_lines(bucket, count):
    def stored():
        parts = json.loads(bucket.read("experiment.json"))["parts"]
        return b"".join(bucket.read(name) or b"" for name, _ in parts).count(b'"event":"result"')

    wait_until(lambda: stored() == count)


def test_another_machine_finishes_what_a_killed_one_began(start_driver, run, bucket, uri, tmp_path, caplog):
    driver = start_driver(gates="t00001 5")
    driver.wait_for_gate()
    wait_for_lines(bucket, 10)
    wait_until(lambda: bucket.read(FOURTH) and bucket.read("trials/t00001/output.log"))
    driver.kill()
    spooled = [path.read_bytes() for path in (tmp_path / "spool").rglob("*") if path.is_file()]
    stored = b"".join([*contents(bucket).values(), *spooled, driver.errors.encode()])
    assert spooled and KEY_ID.encode() not in stored and SECRET.encode() not in stored
    shutil.rmtree(tmp_path / "spool")

    # A release that knows nothing of parts refuses the experiment, as it does any version beyond its own.
    copy = download(bucket, tmp_path / "copy" / "exp")
    assert json.loads((copy / "experiment.json").read_text())["format_version"] > 2
    assert rows(copy) == 10
    assert_finished(run(train, resume=True, storage_path=copy.parent))
    assert json.loads((copy / "experiment.json").read_text())["format_version"] == 1 and not (copy / "journal").exists()

    analysis = run(train, resume=True)
    assert_finished(analysis)
    assert f"pid {driver.process.pid} on host" in caplog.text and "Taking over" in caplog.text
    assert (analysis.history()["pid"] == driver.process.pid).sum() == 10
    assert {key.split("/")[0] for key in bucket.under("")} == {"experiment.json", "journal.jsonl", "trials"}
    log = bucket.read("trials/t00001/output.log").decode()
    assert log.startswith("acknowledged t00001 1\n") and log.endswith("acknowledged t00001 6\n")
    assert not any((tmp_path / "spool").iterdir())


def kill_with_unsent_work(start_driver, proxy, bucket):
    """The bucket has 8 results, and 10 were acknowledged."""
    driver = start_driver(gates="t00001 3,t00001 5", environment={"HOLD_S": "60"})
    driver.wait_for_gate()
    wait_for_lines(bucket, 8)
    wait_until(lambda: len(bucket.under("trials")) == 18)
    proxy.rule = lambda request: "drop"
    driver.go_on()
    driver.wait_for_gate()
    driver.kill()
    proxy.rule = lambda request: None
    return driver.process.pid


def test_on_the_same_machine_a_kill_loses_nothing(start_driver, run, proxy, bucket, uri, caplog, tmp_path):
    pid = kill_with_unsent_work(start_driver, proxy, bucket)
    assert rows(uri) == 10
    for spool in ("spool", "elsewhere"):  # a resume that is refused must not cost the unsent lines
        with pytest.MonkeyPatch.context() as patch, pytest.raises(InputError, match="seed"):
            patch.setenv("TUNER_SPOOL_DIR", str(tmp_path / spool))
            run(train, resume=True, seed=1)
    analysis = run(train, resume=True)
    assert_finished(analysis)
    assert (analysis.history()["pid"] == pid).sum() == 10 and "Taking over" not in caplog.text
    assert bucket.read("trials/t00001/output.log").decode().count("acknowledged") == 6


def test_unsent_lines_are_left_out_once_another_driver_has_come_between(start_driver, run, proxy, bucket, tmp_path):
    pid = kill_with_unsent_work(start_driver, proxy, bucket)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TUNER_SPOOL_DIR", str(tmp_path / "elsewhere"))
        with begun(bucket.location):
            pass
    analysis = run(train, resume=True)
    assert_finished(analysis)
    assert (analysis.history()["pid"] == pid).sum() == 8


def test_a_frozen_driver_that_wakes_changes_nothing(start_driver, run, bucket, move):
    driver = start_driver(gates="t00001 5", keep_checkpoints_num=1)
    driver.wait_for_gate()
    wait_for_lines(bucket, 10)
    move()
    with pytest.raises(InputError, match=f"in use by pid {driver.process.pid} on host"):
        run(train, resume=True)
    driver.process.send_signal(signal.SIGSTOP)
    assert_finished(run(train, resume=True))
    before = contents(bucket)
    driver.go_on()
    driver.process.send_signal(signal.SIGCONT)
    assert driver.process.wait(60) == 1 and "was taken over" in driver.errors
    assert "acknowledged" not in driver.process.stdout.read()
    assert contents(bucket) == before


def test_an_outage_is_waited_out_and_counts_against_no_limit(run, proxy, caplog, uri):
    acknowledged = []

    def end_outage():
        wait_until(lambda: "Trials wait" in caplog.text)
        count = len(acknowledged)
        wait_until(lambda: time.monotonic() > acknowledged[0] + 4.5)  # beyond the trial's limit
        acknowledged.append(len(acknowledged) == count)
        proxy.rule = lambda request: None

    def through_outage(config):
        proxy.rule = lambda request: "drop"
        acknowledged.append(time.monotonic())
        threading.Thread(target=end_outage).start()
        while acknowledged[-1] is not True and acknowledged[-2:-1] != [True]:
            assert False not in acknowledged
            tuner.report({"loss": 1.0})
            acknowledged.append(time.monotonic())
            time.sleep(0.05)

    (trial,) = run(through_outage, trial_timeout_s=4, time_budget_s=4).trials
    assert trial.stop_reason == "completed" and rows(uri) == len(acknowledged) - 2
    assert "s for the bucket" in caplog.text


def test_an_outage_that_lasts_ends_in_a_resumable_stop(run, proxy, monkeypatch):
    def cut_off(config):
        if tuner.get_context().get_trial_id() == "t00001":
            proxy.rule = lambda request: 503
        train(config)

    with monkeypatch.context() as patch, pytest.raises(CannotWriteError, match=r"503.*Gave up.*Resume on this machine"):
        patch.setattr(client, "OUTAGE_LIMIT_S", 0.3)
        run(cut_off, **SEARCH)
    proxy.rule = lambda request: None
    assert_finished(run(train, resume=True))


def test_sigterm_ends_the_wait_for_an_outage(start_driver, run, proxy):
    driver = start_driver(gates="t00001 3", num_samples=10_000)
    driver.wait_for_gate()
    proxy.rule = lambda request: "drop"
    driver.go_on()
    threading.Thread(target=driver.process.stdout.read, daemon=True).start()
    wait_until(lambda: "Trials wait" in driver.errors)
    driver.process.terminate()
    assert driver.process.wait(60) == 143 and "Resume on this machine" in driver.errors, driver.errors


def test_a_write_whose_answer_was_lost_is_not_taken_for_a_rivals(run, proxy, monkeypatch):
    losing = set()

    def lose_first_answer(request):
        if request.method == "PUT" and (request.path, request.size) not in losing:
            losing.add((request.path, request.size))
            return "lose"
        return None

    proxy.rule = lose_first_answer
    assert_finished(run(train, **SEARCH))


def test_a_folder_resumes_in_a_bucket_and_then_in_a_folder_again(run, bucket, tmp_path):
    run(train, **{**SEARCH, "num_samples": 1}, storage_path=tmp_path)
    with (tmp_path / "exp" / "journal.jsonl").open("ab") as journal:
        journal.write(b'{"event":"torn')
    upload(tmp_path / "exp", bucket)
    assert_finished(run(train, resume=True, num_samples=2), trials=2)
    assert manifest.decode_manifest(lambda: bucket.read("experiment.json"), "").format_version == 1
    download(bucket, tmp_path / "back" / "exp")
    assert_finished(run(train, resume=True, num_samples=3, storage_path=tmp_path / "back"))


def test_a_copy_that_lacks_a_part_is_refused(uri, bucket, storage, tmp_path):
    with tuner.Study({"x": tuner.uniform(0, 1)}, path=uri):
        copy = download(bucket, tmp_path / "copy")
    (copy / json.loads((copy / "experiment.json").read_text())["parts"][0][0]).unlink()
    upload(copy, Bucket(f"{storage}/copy"))
    for place in (copy, f"{storage}/copy"):
        with pytest.raises(StorageError, match=r"journal/.*jsonl is missing.*copy it again"):
            tuner.load(place)
