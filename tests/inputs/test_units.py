import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.core import units
from orchestrator.core.errors import UsageError
from tests.inputs.fuzzing import seeded, soup


@pytest.mark.parametrize(
    ("parse", "text", "expected"),
    [
        *((units.parse_time_limit, text, 5400) for text in ("90m", "1h30m", " 1 H 30 min", "01:30:00", "1.5h")),
        (units.parse_time_limit, "1-12:00:00", 129_600),
        (units.parse_time_limit, "1.1h", 3960),
        (units.parse_time_limit, "1ms", 1),
        *((units.parse_mib, text, 2048) for text in ("2G", "2 GB", "2gib", "2048M")),
        (units.parse_mib, "1025K", 2),
        (units.parse_mhz, "2.4GHz", 2400),
        (units.parse_count, "4.0", 4),
    ],
)
def test_units(parse, text, expected):
    assert parse(text) == expected


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (units.parse_time_limit, "90", "no unit"),
        (units.parse_time_limit, "1:30", "not a time"),
        (units.parse_time_limit, "0s", "more than zero"),
        (units.parse_seconds, "99999999d", "limit"),
        (units.parse_mib, "4", "no unit"),
        (units.parse_mib, "1,5G", "not a size"),
        (units.parse_mib, "4294967296M", "too large"),
        (units.parse_count, "1.5", "whole"),
        (units.parse_count, "4294967296", "too large"),
    ],
)
def test_bad_amounts_are_named(parse, text, message):
    with pytest.raises(UsageError, match=message):
        parse(text)


@seeded
@given(st.integers(1, units.MAX_AMOUNT))
def test_what_is_shown_is_read_back(amount):
    assert units.parse_time_limit(units.show_seconds(amount)) == amount
    assert units.parse_time_limit(units.clock_time(amount)) == amount
    assert units.parse_mib(units.show_mib(amount)) == amount


@seeded
@given(soup("0", "1", "9" * 19, ".", ":", "-", " ", "h", "ms", "G", "iB", "Hz", "²", "٣", "e", most=5))
@pytest.mark.parametrize("parse", [units.parse_time_limit, units.parse_mib, units.parse_mhz, units.parse_count])
def test_any_text_gives_a_usable_amount_or_an_error(parse, text):
    try:
        amount = parse(text)
    except UsageError:
        return
    assert isinstance(amount, int)
    assert 0 < amount <= units.MAX_AMOUNT
