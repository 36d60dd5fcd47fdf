"""What cannot work is refused before any trial runs, and credentials stay where they are."""

import multiprocessing
import pickle
import sys
import traceback
from pathlib import Path

import pytest

import tuner
from benchmarks.bucket_server import KEY_ID, SECRET, free_port
from tests.storage.bucket.helpers import SEARCH, assert_finished, train
from tuner.errors import InputError, TunerError
from tuner.storage.bucket.providers import explained


def never(config):
    pytest.fail("a trial ran")


def refusal(run, match, **settings):
    with pytest.raises(TunerError, match=match) as caught:
        run(never, **settings)
    return "".join(traceback.format_exception(caught.value, chain=True, limit=0))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("s3://key:hunter2@runs/a", "holds credentials"),
        ("s3://key:hunter2/x@runs/a", "holds credentials"),
        ("az://runs/a?sig=hunter2", "holds credentials"),
        ("https://key:hunter2@127.0.0.1/runs", "not https://"),
        ("gcs://runs/a", "Write gs://"),
        ("s3://", "bucket's name"),
        ("s3:///a", "bucket's name"),
        ("s3://127.0.0.1:9000/runs", "AWS_ENDPOINT_URL"),
        ("s3://runs/../a", r"holds '\.', '\.\.'"),
        (Path("s3://runs/a"), "pathlib.Path drops one"),
        ("s3://no-such-bucket/a", "there is no bucket 'no-such-bucket'"),
    ],
)
def test_a_wrong_uri(run, given, message):
    assert "hunter2" not in refusal(run, message, storage_path=given)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda request: "drop", "does not answer. Check the network, and AWS_ENDPOINT_URL"),
        (lambda request: 403, "Cannot read .* permission denied"),
        (lambda request: 403 if request.method == "PUT" else None, "Cannot write .* get, list, put and delete"),
        (lambda request: 403 if request.method in ("POST", "DELETE") else None, "Cannot write .* permission denied"),
        (lambda request: "approve", "does not honour conditional writes"),
        (lambda request: 501 if request.method == "PUT" else None, "does not honour conditional writes"),
    ],
)
def test_a_server_that_will_not_do(run, proxy, bucket, tmp_path, rule, message):
    proxy.rule = rule
    refusal(run, message)
    proxy.rule = lambda request: None
    assert not bucket.children()[0] and not list(tmp_path.glob("spool/*"))


def test_wrong_and_missing_credentials(run, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    shown = refusal(run, r"credentials were refused \(403 SignatureDoesNotMatch\)")
    assert "hunter2" not in shown and KEY_ID not in shown
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "/nonexistent")
    refusal(run, "no credentials were found. Set AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_PROFILE", "absent")
    refusal(run, "ProfileNotFound")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://key:hunter2@127.0.0.1:{free_port()}")
    assert "hunter2" not in refusal(run, "AWS_ENDPOINT_URL must be like")


def test_the_librarys_own_text_is_not_passed_on():
    error = OSError("GET http://127.0.0.1/a?sig=hunter2 - status code: 400: <Code>Odd</Code><Token>hunter2</Token>")
    message = str(explained(error, "az://runs/a", "read"))
    assert "400 Odd" in message and "hunter2" not in message


def test_a_profile_gives_the_credentials_and_the_endpoint_and_none_is_pickled(run, proxy, tmp_path, monkeypatch):
    (tmp_path / "config").write_text(f"[profile lab]\nregion = us-east-1\nendpoint_url = http://127.0.0.1:{proxy.port}")
    (tmp_path / "keys").write_text(f"[lab]\naws_access_key_id = {KEY_ID}\naws_secret_access_key = {SECRET}")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_PROFILE", "lab")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    analysis = run(train, **{**SEARCH, "num_samples": 1})
    pickled = pickle.dumps([analysis._results.files, analysis.best_checkpoint])
    assert SECRET.encode() not in pickled and KEY_ID.encode() not in pickled
    assert pickle.loads(pickled)[1].load()[0] == 6


def test_a_reader_needs_only_to_read(run, proxy, uri):
    run(train, **SEARCH)
    proxy.rule = lambda request: None if request.method in ("GET", "HEAD") else 403
    assert_finished(tuner.load(uri))


def test_a_missing_package_names_the_extra(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore", None)
    refusal(run, r"needs obstore.*pip install '\.\[buckets\]'")


def test_a_spool_that_cannot_be_made(run, monkeypatch):
    monkeypatch.setenv("TUNER_SPOOL_DIR", "/dev/null/spool")
    refusal(run, "Set TUNER_SPOOL_DIR")


def test_a_fork_is_refused_where_it_would_hang(run, uri):
    def load():
        with pytest.raises(InputError, match="from a fork"):
            tuner.load(uri)

    run(lambda config: {"loss": 1})
    child = multiprocessing.get_context("fork").Process(target=load, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
