"""Arguments in, and results out, without any process."""

import itertools
import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuner.errors import InputError
from tuner.execution.command.arguments import check_placeholders, filled
from tuner.execution.command.command import split
from tuner.execution.command.output import MAX_LINE, Lines, result_in


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("p --a {on} --b {o.off} --c={o.off} {o.name}", ["p", "--a", "x y", "sgd"]),
        ("p --quiet --c={o.off}", ["p", "--quiet"]),
        ("""p '{"a": {"b": {n}}}' '${n}' '{ print $1 }'""", ["p", '{"a": {"b": 3}}', "${n}", "{ print $1 }"]),
        ("p {{n}} {{{n}}} '|' \\\n {n:03d}", ["p", "{n}", "{3}", "|", "003"]),
        ("p {n:+.2f} {on:s} '{n: 1}'", ["p", "+3.00", "x y", "{n: 1}"]),
        ("p --a {yes:flag} --b {no:flag} --c {off:flag} --d {list:each} z", ["p", "--a", "--d", "1", "a b", "z"]),
        (["p", {"n": None}, 5, True], ["p", "3", "5", "true"]),
    ],
)
def test_arguments(command, expected):
    config = {"on": "x y", "n": 3, "o": {"name": "sgd"}, "yes": True, "no": False, "list": [1, "a b"]}
    assert filled(split(command), config) == expected


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("p --a={x:flag}", "an argument of its own"),
        ("p {x:flag}", "must follow the flag"),
        ("p --a {x:flag}", "needs true or false, got 'no'"),
        ("p {x:each}", "needs a list"),
    ],
)
def test_a_misused_flag_or_list_is_an_error(command, message):
    with pytest.raises(InputError, match=message):
        check_placeholders(split(command), {"x": "no"})
        filled(split(command), {"x": "no"})


def test_an_ambiguous_name_is_an_error():
    with pytest.raises(InputError, match="ambiguous"):
        filled(["p", "{a.b}"], {"a.b": 1, "a": {"b": 2}})


@given(st.text().filter(lambda text: "\0" not in text))
def test_any_text_is_one_argument(text):
    assert filled(["p", "{x}"], {"x": text}) == ["p", text]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('{"loss": 0.5, "eval": {"acc": 1}}', {"loss": 0.5, "eval": {"acc": 1}}),
        ('{"loss": .5, "a": -inf, "b": Infinity}', {"loss": 0.5, "a": -math.inf, "b": math.inf}),
        ("{'loss': 1} loss=1e-3;", {"loss": 0.001}),
        ("(loss=7)", {"loss": 7}),
        ("[1, 2]", {}),
        ("{" + '"a":[' * 100_000 + "}", {}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_results_in_a_line(line, expected):
    assert result_in(line, {"loss": re.compile(r"loss=(\S+)")}) == expected


@given(st.lists(st.integers(0, 60), max_size=8))
def test_lines_do_not_depend_on_how_the_bytes_arrive(cuts):
    data = "\ufeffé=1\r\n\x1b[32mgreen\x1b[0m\n10%\r50%\rdone\r\n\nlast\n".encode()
    lines, edges = Lines(), [0, *sorted(cuts), len(data)]
    chunks = filter(None, (data[start:end] for start, end in itertools.pairwise(edges)))
    found = [line for chunk in chunks for line in lines.completed_by(lines.decode(chunk))]
    assert found == ["é=1", "green", "done", "", "last"]


def test_an_endless_line_is_dropped_and_the_next_is_read():
    lines = Lines()
    for _ in range(3):
        assert list(lines.completed_by("x" * MAX_LINE)) == []
    assert list(lines.completed_by("x\nnext\n")) == ["", "next"]
