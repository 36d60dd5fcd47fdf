"""Checkpoints and trials' files, which reach the bucket after `report()` has returned."""

import os
import pickle
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

import tuner
from benchmarks.bucket_server import environment
from tests.storage.bucket.helpers import SEARCH, assert_finished, download, holding, train, wait_until
from tests.storage.bucket.test_conformance import begun, files_of
from tuner.errors import StorageError
from tuner.model.events import TrialReported
from tuner.storage.bucket import staging, transfers
from tuner.storage.bucket.client import Bucket
from tuner.storage.bucket.files import BucketFiles
from tuner.storage.files import NOT_STORED, TrialFiles

ONE = {**SEARCH, "num_samples": 1}


def key_of(iteration):
    return f"trials/t00000/attempt_1/checkpoint_{iteration:06d}"


def remote_worker(store, tmp_path, monkeypatch, node):
    """As on a node that cannot see the driver's spool."""
    files = pickle.loads(pickle.dumps(store.files))
    with monkeypatch.context() as patch:
        patch.setenv("TUNER_SPOOL_DIR", str(tmp_path / node))
        files._run = files._run._replace(lock_text="another machine's")
        return files.on_worker(str(tmp_path / f"scratch-{os.urandom(4).hex()}"))


def two_files(folder):
    for name in "ab":
        Path(folder, name).write_text(name)


def test_report_does_not_wait_and_nothing_is_deleted_until_the_later_one_has_arrived(run, proxy, bucket, uri):
    released, seen = holding(proxy, "checkpoint_000002"), []

    def trainable(config):
        train(config)
        wait_until(lambda: bucket.read(f"{key_of(6)}/tuner_object.pkl"))
        seen.append([type(event).__name__ for event in tuner.load(uri)._results.events()])
        seen.append(bucket.under(key_of(1)))
        released.set()

    analysis = run(trainable, config={"x": 0.5}, keep_checkpoints_num=1)
    assert "CheckpointsDropped" not in seen[0] and seen[1]
    assert_finished(analysis, trials=1)
    assert {key for key in bucket.under("trials") if "attempt" in key} == {
        f"{key_of(6)}/tuner_object.pkl",
        "trials/t00000/attempt_1/.checkpoint_000006.json",
    }


def test_a_checkpoint_that_never_arrived_gives_way_to_the_one_before(run, monkeypatch, caplog):
    upload, restarts = transfers.upload, []
    monkeypatch.setattr(
        transfers, "upload", lambda bucket, key, folder: key == key_of(3) or upload(bucket, key, folder)
    )
    # As for one on another node, the driver learns of its arrival only from the bucket.
    monkeypatch.setattr("tuner.storage.bucket.files.Sender", lambda bucket, at, on_sent: staging.Sender(bucket, at))

    def dies_once(config):
        restarts.append((saved := tuner.get_checkpoint()) and saved.load()[0])
        train(config if saved else {**config, "steps": 3})
        if not saved:
            wait_until(lambda: not any(Path(os.environ["TUNER_SPOOL_DIR"]).glob("*/queue/*")))
            raise RuntimeError("the machine has gone")

    assert_finished(run(dies_once, **ONE, keep_checkpoints_num=1, max_failures=1), trials=1)
    assert restarts == [None, 2] and f"{key_of(3)} is missing" in caplog.text


def test_a_lower_limit_on_a_resume_waits_for_no_upload(run, bucket, proxy):
    run(train, **ONE)
    bucket.delete([f"{key_of(1)}/tuner_object.pkl", "trials/t00000/attempt_1/.checkpoint_000001.json"])
    run(train, resume=True, keep_checkpoints_num=1)
    assert not [each for each in proxy.requests if each.method == "GET" and "/.checkpoint" in each.path]
    assert sum(key.endswith(".pkl") for key in bucket.under("trials")) == 1


def test_checkpoints_that_no_line_names_are_removed_or_moved_once_they_arrive(run, bucket):
    def overruns(config):
        for step in range(1, 10):
            tuner.report({"loss": 1 / step if config["x"] else "bad"}, checkpoint=step)

    run(overruns, config={"x": tuner.grid_search([1, 0])}, stop={"training_iteration": 2})
    saved = {os.path.dirname(key) for key in bucket.under("trials") if key.endswith(".pkl")}
    assert saved == {key_of(1), key_of(2), "trials/t00001/refused_1"}


def test_a_damaged_checkpoint_is_set_aside(run, bucket, uri, caplog):
    def fails(config):
        train({**config, "steps": 3})
        raise RuntimeError

    run(fails, **ONE, raise_on_failed_trial=False)
    bucket.put(f"{key_of(3)}/tuner_object.pkl", b"cut")
    with pytest.raises(StorageError, match=r"is damaged: tuner_object\.pkl is truncated"):
        tuner.load(uri).trials[0].checkpoint.load()
    assert_finished(run(train, resume_errored=True), trials=1)
    assert "truncated" in caplog.text and not bucket.under(key_of(3))
    assert [bucket.read(key) for key in bucket.under("set_aside") if key.endswith(".pkl")] == [b"cut"]


def test_report_waits_once_too_much_is_staged(run, proxy, monkeypatch):
    monkeypatch.setattr(staging, "_MAX_COUNT", 2)
    released, counts, is_full = holding(proxy, "checkpoint_"), [], staging.Staging._is_full

    def watched(self):
        counts.append(len(self.queued()))
        if full := is_full(self):
            released.set()
        return full

    monkeypatch.setattr(staging.Staging, "_is_full", watched)
    assert_finished(run(train, **ONE), trials=1)
    assert max(counts) == 2


def test_the_loop_makes_no_request_for_a_result_or_a_start(run, monkeypatch):
    calls, request = [], Bucket._request

    def counted(*arguments, **keywords):
        calls.append(threading.current_thread() is threading.main_thread())
        return request(*arguments, **keywords)

    monkeypatch.setattr(Bucket, "_request", counted)
    counts = []
    run(lambda config: (counts.append(sum(calls)), train(config)), **SEARCH, keep_checkpoints_num=1)
    assert len(counts) == 3 and len(set(counts)) == 1


def test_another_node_waits_for_a_slow_upload(uri, proxy, bucket, tmp_path, monkeypatch):
    released = holding(proxy, "checkpoint_000001/b")
    with begun(uri) as store:
        donor, recipient = (remote_worker(store, tmp_path, monkeypatch, node) for node in "AB")
        donor.begin_attempt(0, 1)
        donor.put(key := donor.new_key(0, 1, 1), two_files)
        store.append(TrialReported(0, 1, {}, checkpoint=key, time=1.0))
        assert donor.has_unstored(0) and not store.files.has_settled(store.files.mark())
        wait_until(lambda: bucket.read(f"{key}/a"))
        assert TrialFiles(str(download(bucket, tmp_path / "copy"))).damage(key) == "it was never completely written"

        def release_late():  # after more signs than a waiter would do without
            wait_until(lambda: sum(each.method == "PUT" and "uploading" in each.path for each in proxy.requests) > 7)
            released.set()

        threading.Thread(target=release_late).start()
        assert recipient.damage(key) is None and files_of(recipient.get(key)) == {"a": "a", "b": "b"}
        assert recipient.damage(key_of(2)) == NOT_STORED
        donor.end_attempt(0)
        recipient.end_attempt(1)
        store.files.settle()
        assert store.files.exists(key) and not donor.has_unstored(0)
    assert [path.name for path in tmp_path.glob("[ABs]*/**/*") if path.is_file()] == ["attempts.lock"]
    assert not bucket.read(transfers.heartbeat_key(key))


def test_the_next_worker_on_a_node_sends_what_a_killed_one_had_staged(uri, tmp_path, monkeypatch):
    with begun(uri) as store:
        killed, following = (remote_worker(store, tmp_path, monkeypatch, "A") for _ in range(2))
        killed._staging.put(key_of(1), two_files, lambda: None)
        following.begin_attempt(1, 1)
        following.end_attempt(1)
    assert files_of(store.files.get(key_of(1))) == {"a": "a", "b": "b"}


def attempt(worker, number, write=(), remove=(), is_killed=False):
    """Gives the files that it found."""
    worker.begin_attempt(0, number)
    (folder := Path(worker.trial_dir(0))).mkdir(parents=True, exist_ok=True)
    found = files_of(tuner.Checkpoint(folder))
    for name in write:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(f"{name} of {number}")
    for name in remove:
        (folder / name).unlink()
    if not is_killed:
        worker.end_attempt(0)
    return found


def test_a_trials_own_files_follow_it_from_node_to_node(uri, tmp_path, monkeypatch):
    with begun(uri) as store:
        on_a, on_b = (remote_worker(store, tmp_path, monkeypatch, node) for node in "AB")
        attempt(on_a, 1, write=["model", "plots/1", "scratch"])
        assert set(attempt(on_b, 2, write=["model", "late"], is_killed=True)) == {"model", "plots/1", "scratch"}
        assert attempt(on_a, 3, write=["model"], remove=["scratch"])["model"] == "model of 1"
        expected = {"model": "model of 3", "plots/1": "plots/1 of 1", "late": "late of 2"}
        assert attempt(on_b, 4) == expected
    assert files_of(store.files.get("trials/t00000")) == expected


def test_a_worker_of_a_driver_that_lost_the_lease_overwrites_nothing(uri, tmp_path, monkeypatch, move):
    with begun(uri) as old:
        stale = remote_worker(old, tmp_path, monkeypatch, "A")
        old._committer.fail(StorageError("frozen"))
        old._committer.has_raised = True
        move()
        with begun(uri) as new:
            live = remote_worker(new, tmp_path, monkeypatch, "B")
            live.put(key := live.new_key(0, 1, 1), two_files)
            attempt(live, 1, write=["model"])
            stale.put(stale.new_key(0, 1, 1), lambda folder: Path(folder, "a").write_text("stale"))
            attempt(stale, 2, write=["model"])
        old._committer = None
    assert files_of(new.files.get(key)) == {"a": "a", "b": "b"}
    assert new._bucket.read("trials/t00000/model") == b"model of 1"
    with begun(uri) as later:  # it is remembered beyond a clean end
        assert later.files.new_key(0, 1, 1) == key


def test_files_that_a_trial_left_open_and_its_error_reach_the_bucket(run, bucket):
    def untidy(config):
        os.chdir(tuner.get_context().get_trial_dir())
        for name in ("log.txt", "error.txt"):
            left_open.enter_context(open(name, "a")).write("line\n")  # noqa: SIM115
        raise ValueError("bad data")

    with ExitStack() as left_open, pytest.raises(tuner.TunerError, match=r"see s3://.*/trials/t00000/error\.txt"):
        run(untidy, max_failures=1)
    assert bucket.read("trials/t00000/log.txt") == bucket.read("trials/t00000/own_error.txt") == b"line\nline\n"
    assert bucket.read("trials/t00000/error.txt").count(b"ValueError: bad data") == 2


def test_the_last_checkpoint_to_arrive_is_kept_while_later_ones_are_lost_or_on_their_way(run, proxy, monkeypatch):
    def trainable(config):
        train({**config, "steps": 1})
        wait_until(lambda: files[0].has_arrived(key_of(1)))
        released = holding(proxy, "checkpoint_")
        tuner.report({"loss": 0.1}, checkpoint=2)
        files[0].forget(key_of(2))  # as when its node has fallen silent
        tuner.report({"loss": 0.01}, checkpoint=3)
        kept.extend(tuner.load(files[0].root)._results.state.trials[0].checkpoints)
        released.set()

    files, kept, on_worker = [], [], BucketFiles.on_worker
    monkeypatch.setattr(BucketFiles, "on_worker", lambda self, at: files.append(self) or on_worker(self, at))
    (trial,) = run(trainable, config={"x": 0.5}, keep_checkpoints_num=1)._results.state.trials
    assert key_of(1) in kept and list(trial.checkpoints) == [key_of(3)]


def test_a_file_name_that_no_bucket_can_hold_fails_its_trial(run, tmp_path):
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved" / "a\nb").touch()
    with pytest.raises(tuner.TunerError, match="cannot hold a file named"):
        run(lambda config: tuner.report({"loss": 1}, checkpoint=tuner.Checkpoint(tmp_path / "saved")))


@pytest.mark.ray
@pytest.mark.parametrize("is_remote", [False, True])
def test_pbt_on_ray(run, bucket, monkeypatch, minio, request, is_remote):
    monkeypatch.setenv("AWS_ENDPOINT_URL", environment(minio)["AWS_ENDPOINT_URL"])  # Ray outlasts a test's proxy
    request.getfixturevalue("shared_ray")
    if is_remote:
        monkeypatch.setattr(
            BucketFiles, "__reduce__", lambda self: (BucketFiles, (self.root, self._run._replace(lock_text="other")))
        )

    def member(config):
        saved = tuner.get_checkpoint()
        assert saved is None or os.path.isdir(saved.path)
        start, loss = saved.load() if saved else (0, 1.0)
        for step in range(start + 1, 7):
            loss *= config["x"]
            tuner.report({"loss": loss, "done": step == 6}, checkpoint=(step, loss))

    scheduler = {"type": "pbt", "perturbation_interval": 2, "synch": True, "quantile_fraction": 0.5}
    analysis = run(member, **{**SEARCH, "num_samples": 2}, scheduler=scheduler, executor="ray", keep_checkpoints_num=1)
    assert [trial.error for trial in analysis.trials] == [None] * 2
    assert any(len({stint.trial_id for stint in analysis.ancestry(trial)}) > 1 for trial in analysis.trials)
    for trial in analysis.trials:
        loss = 1.0
        for stint in analysis.ancestry(trial):
            loss *= stint.config["x"] ** (stint.end - stint.start)
        assert trial.checkpoint.load() == (6, pytest.approx(loss))
    assert sum(key.endswith(".pkl") for key in bucket.under("trials")) == 2
