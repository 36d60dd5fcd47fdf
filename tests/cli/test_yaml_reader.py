import codecs
import itertools
import json
import math

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tuner.cli.yaml_reader import MAX_BYTES, YamlError, decode, parse


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[("1e-3", 0.001), ("1E3", 1000.0), ("-.5", -0.5), ("1.", 1.0), ("-.inf", -math.inf), (".nan", math.nan)],
        *[("010", 10), ("1_000", 1000), ("0x1F", 31), ("!!float 1", 1.0), ("!!str 1", "1")],
        *[("true", True), ("False", False), ("null", None), ("~", None), ("", None)],
        *[('"1e-3"', "1e-3"), ("'true'", "true"), ('"\u22121\u00a0"', "\u22121\u00a0")],
        *[(word, word) for word in ("no", "off", "on", "y", "None", "nan", "2024-01-02", "1:30", "1.2.3")],
    ],
    ids=ascii,
)
def test_scalars(text, expected):
    assert repr(parse(f"key: {text}").value["key"]) == repr(expected)


CLEAN = "name: café\nconfig:\n  lr: 1e-3\n"


@pytest.mark.parametrize(
    "data",
    [
        *(
            CLEAN.encode(name)
            for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
        ),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        f"%YAML 1.2\n---\n{CLEAN}...\n---\n\x1a".encode(),
        json.dumps({"name": "café", "config": {"lr": 1e-3}}, indent="\t").encode(),
    ],
    ids=range(12),
)
def test_however_it_was_saved_it_reads_as_the_clean_file(data):
    assert parse(decode(data)).value == {"name": "café", "config": {"lr": 0.001}}


UNICODE_FORMS = list(itertools.product(["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"], ["", "\ufeff"]))
# What misleads a detector that scores content.
WESTERN_PIECES = [
    *"a \n\xe9\xdf\u20ac\u2026\x07",
    "\x1b[0m",
    r"'^\[\d+/\d+\]\s*([-+]?\d*\.\d+)%$'",
    "coding: cp1252",
]
OTHER_PIECES = ["\u5b66\u4e60\u7387", "\u4e00", "\u03bb", "\U0001f680"]


def texts_of(pieces):
    return st.lists(st.sampled_from(pieces), max_size=12).map(lambda chosen: "#" + "".join(chosen))


@settings(max_examples=100, derandomize=True)
@given(texts_of(WESTERN_PIECES + OTHER_PIECES), st.sampled_from(["", "\x1a"]))
def test_any_text_comes_back_from_every_unicode_encoding(text, ending):
    for encoding, mark in UNICODE_FORMS:
        assert decode((mark + text + ending).encode(encoding)) == text, encoding


@settings(max_examples=100, derandomize=True)
@given(texts_of(WESTERN_PIECES), st.sampled_from(["", "\x1a"]))
def test_western_text_comes_back_from_windows_1252(text, ending):
    data = (text + ending).encode("cp1252")
    assume(data.isascii() or "\ufffd" in data.decode("utf-8", "replace"))  # valid UTF-8 is read as that
    assert decode(data) == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_accent_at_the_end_of_the_largest_file_is_read(encoding):
    text = "#" * (MAX_BYTES - 2) + "\xe9"
    assert decode(text.encode(encoding))[-2:] == "#\xe9"


def test_in_a_merge_own_keys_win_and_then_the_earlier_source():
    text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}\nd: *b"
    assert [parse(text).value[key] for key in "cd"] == [{"x": 3, "y": 1, "z": 2}, {"y": 2, "z": 2}]


BOMB = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("a: 1\nb: 2\na: 3", 3, "duplicate key 'a'; it is also on line 1"),
        ("a:\n\tb: 1", 2, "Indent with spaces"),
        ("a: 1\nb: [1, 2\nc: 3", 2, "not closed"),
        ("a: 1\nb: 'open\nc: 3", 2, "not closed"),
        ("a: {uniform:[0,1]}", 1, "Write `uniform: "),
        ("a: 1\nb:2\nc: 3", 2, "Put a colon and a space"),
        ("a: 1\n  b: 2", 2, "Check the indentation"),
        ("a: 1\nb: !!python/object/apply:os.getcwd []", 2, "never run as code"),
        ("a: !!int x", 1, "not a valid int"),
        ("a: *b", 1, "Define &b"),
        ("a: &a [*a]", 1, "no finished anchor"),
        ("a: {<<: 1}", 1, "merges mappings only"),
        ("a: {{b: 1}}", 1, "doubled brackets"),
        ("a: 1\n---\nb: 2", 3, "second YAML document"),
        ("a: 1\nb: \x07", 2, "U+0007"),
        ("```yaml\na: 1\n```", 1, "Markdown"),
        ("a:\u00a01\nb: 2", 1, "no-break space"),
        ("a:\n\u00a0\u00a0b: 2", 2, "no-break space"),
        ("a: 1\nb\u200b: 2", 2, "zero width space"),
        ("a: \u201cadam\u201d", 1, 'straight ones: "adam"'),
        ("a: 1e\u22123", 1, "Write 1e-3"),
        ("a: " + "[" * 200 + "]" * 200, 1, "nested more than 50"),
        ("a: " + "9" * 5000, 1, "too long"),
        (BOMB, 7, "aliases expand"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_fault_has_its_line_and_its_fix(text, line, message):
    with pytest.raises(YamlError) as caught:
        parse(text)
    assert message in str(caught.value)
    assert caught.value.line == line


@pytest.mark.parametrize(
    ("data", "line", "message"),
    [
        (b"#" * (MAX_BYTES + 1), 1, "larger than"),
        (b"a\n\x81", 2, "UTF-8"),
        (codecs.BOM_UTF8 + b"a\n\xe9", 2, "UTF-8"),
        ("a\nb".encode("utf-16")[:-1], 2, "UTF-8"),
    ],
    ids=["too large", "no encoding", "damaged UTF-8", "truncated UTF-16"],
)
def test_what_is_not_a_small_text_file_is_refused(data, line, message):
    with pytest.raises(YamlError, match=message) as caught:
        decode(data)
    assert caught.value.line == line


PIECES = [
    *"a1:-[]{},\"'\n\t#?|>%!\\\u2028\x85\u00a0",
    ": ",
    "- ",
    "  ",
    "&a ",
    "*a",
    "<<: ",
    "---\n",
    "!!int ",
    "%YAML 9",
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_is_read_or_refused_at_one_of_its_lines(text):
    try:
        line = parse(text).line
    except YamlError as error:
        line = error.line
    assert 1 <= line <= len(text.splitlines()) + 1
