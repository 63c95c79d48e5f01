import pytest
from hypothesis import given

from orchestrator.core.errors import UsageError
from orchestrator.inputs.indices import parse_array
from tests.inputs.fuzzing import seeded, soup


def indices(text):
    return [index for part in parse_array(text) for index in range(*part)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("0-2", [0, 1, 2]), ("7", [7]), ("5-6, 1,3", [1, 3, 5, 6]), ("0-5:2,5", [0, 2, 4, 5]), ("08-09", [8, 9])],
)
def test_indices(text, expected):
    assert indices(text) == expected


def test_the_limit_itself_is_allowed():
    assert parse_array("1-10000000") == ((1, 10_000_001, 1),)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0-9%2", "--max-running"), ("1,1", "overlap"), ("0-5,5-9", "overlap"), ("9-1", "backwards"), ("0-9:0", "step"),
        ("0-10000000", "limit"), ("", "not an index"), ("-1", "not an index"), ("1..5", "not an index"),
    ],
)  # fmt: skip
def test_bad_indices_are_named(text, message):
    with pytest.raises(UsageError, match=message):
        parse_array(text)


@seeded
@given(soup("0", "3", "12", "-", ",", ":", " ", "²", "1-5", most=6))
def test_whatever_is_accepted_ascends(text):
    try:
        parts = [range(*part) for part in parse_array(text)]
    except UsageError:
        return
    ends = [end for part in parts for end in dict.fromkeys((part[0], part[-1]))]
    assert ends == sorted(set(ends))
