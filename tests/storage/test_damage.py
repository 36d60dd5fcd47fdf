"""A torn last line is trimmed. Any other damage is refused, with the file, the line and the way out."""

import json
import pickle
import shutil
import subprocess
import sys

import pytest

import tuner
from tests.storage.conftest import train
from tuner.errors import InputError, StorageError


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != "lock"}


def lines_of(folder):
    return (folder / "journal.jsonl").read_bytes().splitlines(keepends=True)


def index_of(lines, text):
    return next(index for index, line in enumerate(lines) if text in line)


@pytest.fixture
def assert_refused(run_inline, folder):
    def check(message):
        before = contents(folder)
        for attempt in (lambda: tuner.load(folder), lambda: run_inline(train, resume="auto", num_samples=3)):
            with pytest.raises(StorageError, match=message):
                attempt()
        with pytest.raises(InputError, match="already holds an experiment"):
            run_inline(train)
        assert contents(folder) == before

    return check


@pytest.mark.parametrize(
    "tail",
    [b'{"event":"res', b"\0" * 200_000, b'{"event":"notice","text":"\xe2\x82', b'{"event":"finished","time":1}'],
    ids=["half a line", "zeros", "half a character", "no line end"],
)
def test_a_torn_tail_is_skipped_by_readers_and_trimmed_by_a_resume(run_inline, folder, caplog, tail):
    whole = b"".join(lines_of(folder))
    (folder / "journal.jsonl").write_bytes(whole + tail)
    assert len(tuner.load(folder).history()) == 6
    assert b"".join(lines_of(folder)) == whole + tail

    run_inline(train, resume=True, num_samples=3)
    assert f"Its {len(tail)} bytes were dropped" in caplog.text
    assert b"".join(lines_of(folder)).startswith(whole + b'{"event":"run"')
    assert len(tuner.load(folder).history()) == 9


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"metrics"', b'"metr'),
        (b'"loss"', b'"\xff\xfe"'),
        (b'{"event"', b'\0\0\0{"event"'),
        (b'{"event"', b'\n{"event"'),
        (b"}\n", b"}"),
        (b'"result"', b'"rumour"'),
        (b'"trial":0', b'"trial":7'),
        (b'"trial":0', b'"trial":-1'),
        (b'"trial":0', b'"trial":"0"'),
        (b'"iteration":2', b'"iteration":5'),
        (b'"loss":', b'"loss":NaN,"x":'),
        (b'"loss":', b'"loss":"low","x":'),
        (b'"loss":', b'"loss":{"$float":[]},"x":'),
        (b'"loss":', b'"loss":{"$object":"a"},"x":'),
        (b'"metrics":', b'"metrics":3,"x":'),
        pytest.param(b'"loss":', b'"loss":' + b"[" * 100_000, id="deep"),
        (b'"trials/', b'"../../trials/'),
        (b'"step_s"', b'"decision":{"action":"EXPLOIT","donor":0},"donated":"/etc","x"'),
    ],
)
def test_a_damaged_line_is_refused(folder, assert_refused, old, new):
    lines = lines_of(folder)
    index = index_of(lines, b'"checkpoint"')
    assert old in lines[index]
    lines[index] = lines[index].replace(old, new)
    (folder / "journal.jsonl").write_bytes(b"".join(lines))
    assert_refused(rf"(?s)journal.jsonl:{index + 1}: this line is damaged.*head -n {index}\)")


def test_no_line_about_a_trial_can_be_lost_or_doubled_unnoticed(folder, assert_refused):
    lines = lines_of(folder)
    indices = [index for index, line in enumerate(lines) if b'"trial"' in line]
    assert len(indices) == 12
    for index in indices:
        (folder / "journal.jsonl").write_bytes(b"".join(lines[:index] + lines[index + 1 :]))
        assert_refused(r"journal.jsonl:\d+: this line is damaged")
        (folder / "journal.jsonl").write_bytes(b"".join(lines[: index + 1] + lines[index:]))
        assert_refused(f"journal.jsonl:{index + 2}: this line is damaged")


def test_cutting_the_journal_as_the_error_says_works(run_inline, folder):
    expected, lines = list(tuner.load(folder).history()["loss"]), lines_of(folder)
    (folder / "journal.jsonl").write_bytes(b"".join(lines[: index_of(lines, b'"checkpoint"')]))
    assert list(run_inline(train, resume=True).history()["loss"]) == expected
    assert len(list(folder.glob("trials/*/*/checkpoint_*"))) == 2


@pytest.mark.parametrize("left", [b"", b'{"event":"ru', b"\0" * 5_000], ids=["empty", "cut", "zeros"])
def test_a_journal_without_a_whole_line_is_no_fresh_start(folder, assert_refused, left):
    (folder / "journal.jsonl").write_bytes(left)
    assert_refused("journal.jsonl:1: there is no whole line.*backup")


@pytest.mark.parametrize("name", ["journal.jsonl", "experiment.json"])
def test_a_missing_file_is_refused(folder, assert_refused, name):
    shutil.rmtree(folder / "trials")
    (folder / name).unlink()
    assert_refused(f"{name}: .*No such file.*backup")


def test_a_start_that_never_completed_does_not_block_the_name(run_inline, folder):
    first = lines_of(folder)[0]
    shutil.rmtree(folder / "trials")
    (folder / "experiment.json").rename(folder / "experiment.json.new")
    (folder / "journal.jsonl").write_bytes(first)
    assert len(run_inline(train, config={"x": 1}).history()) == 3


@pytest.mark.parametrize("text", [b"", b'{"seed": 1,\n', b"[]", b"null", b"{}", b"\xff\0\xfe"])
def test_an_unreadable_record_is_refused(folder, assert_refused, text):
    (folder / "experiment.json").write_bytes(text)
    assert_refused(r"experiment.json(:\d+)?: cannot be read.*backup")


def edit_record(folder, **changes):
    record = json.loads((folder / "experiment.json").read_text())
    changes["settings"] = {**record["settings"], **changes.get("settings", {})}
    (folder / "experiment.json").write_text(json.dumps({**record, **changes}))


@pytest.mark.parametrize(
    "change",
    [
        {"seed": "one"},
        {"mode": []},
        {"mode": ["sideways"]},
        {"repeats": 0},
        {"space": {"x": {"$constant": {"$tuple": 1}}}},
    ],
)
def test_a_record_with_a_wrong_value_is_refused(folder, assert_refused, change):
    edit_record(folder, **change)
    assert_refused("experiment.json: cannot be read")


@pytest.mark.parametrize(
    ("name", "change"),
    [
        (r"cannot be read \(its space", {"space": {"x": {"$domain": "normal", "arguments": []}}}),
        (r"cannot be read \(its space", {"space": {"x": {"$domain": "uniform", "arguments": [1, 0]}}}),
        ("the setting num_samples", {"settings": {"num_samples": "two"}}),
    ],
)
def test_a_damaged_setting_is_named(run_inline, folder, name, change):
    edit_record(folder, **change)
    with pytest.raises(StorageError, match=f"experiment.json: {name} is damaged"):
        run_inline(train, resume=True)
    with pytest.raises(tuner.TunerError, match="config.x: was|is damaged"):
        run_inline(train, resume=True, config={"x": tuner.uniform(0, 1)})


def test_a_newer_format_is_refused_whatever_else_it_holds(folder, assert_refused):
    (folder / "experiment.json").write_text('{"format_version": 2, "seed": {"of": "another shape"}}')
    assert_refused("format version 2.*up to version 1.*Upgrade")


def test_fields_from_a_later_release_are_passed_over(run_inline, folder):
    edit_record(folder, novelty=1, settings={"novelty": 1})
    (folder / "journal.jsonl").write_bytes(b"".join(line[:-2] + b',"novelty":1}\r\n' for line in lines_of(folder)))
    assert len(run_inline(train, resume=True, num_samples=3).trials) == 3


READER = """
import sys, tuner
from tuner.cli import main
analysis = tuner.load(sys.argv[1])
analysis.dataframe(), analysis.history(), analysis.best_config, repr(analysis.best_checkpoint)
for command in ("status", "best"):
    main([command, sys.argv[1], "--json"], standalone_mode=False)
"""


def test_reading_runs_no_code(folder, tmp_path):
    marker = tmp_path / "ran"

    class Tripwire:
        def __reduce__(self):
            return marker.touch, ()

    (tmp_path / "tripwire.py").write_text(f"open({str(marker)!r}, 'w').close()")
    named = dict.fromkeys(("trainable", "stop", "constraint"), f"{tmp_path}/tripwire.py:f")
    plugins = {name: {"type": "tripwire:Class"} for name in ("search_alg", "scheduler")}
    edit_record(folder, settings={**named, **plugins, "callbacks": ["tripwire:Class"]})
    for file in folder.rglob("*.pkl"):
        file.write_bytes(pickle.dumps(Tripwire()))

    subprocess.run([sys.executable, "-c", READER, folder], cwd=tmp_path, check=True)
    assert not marker.exists()
    tuner.load(folder).best_checkpoint.load()
    assert marker.exists()
