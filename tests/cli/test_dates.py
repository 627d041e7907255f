"""End dates as people type them."""

from datetime import UTC, datetime

import pytest

from covey.errors import InvalidArgument
from covey_node.cli.dates import end_at

NOW = datetime(2030, 1, 7, 12)
END_OF_MARCH = datetime(2030, 3, 31, 23, 59, 59)
DATES = {
    **dict.fromkeys(["2030-03-31", "2030/3/31", "20300331", "31.03.2030", "3/31/2030", "31/3/30"], END_OF_MARCH),
    **dict.fromkeys(["31 March 2030", " Mar 31,\u00a02030 ", "march 31st", "Sunday 31 Mar"], END_OF_MARCH),
    "2030-03-04": datetime(2030, 3, 4, 23, 59, 59),
    "4 March 2030": datetime(2030, 3, 4, 23, 59, 59),
    "Jan 2": datetime(2031, 1, 2, 23, 59, 59),
    "2030-03-31 18:30": datetime(2030, 3, 31, 18, 30),
    "31 March 6pm": datetime(2030, 3, 31, 18),
    "2030-03-31T00:00:00Z": datetime(2030, 3, 31, tzinfo=UTC),
    "2030-03-31 02:00 +02:00": datetime(2030, 3, 31, tzinfo=UTC),
    "Tomorrow": datetime(2030, 1, 8, 23, 59, 59),
    "90m": datetime(2030, 1, 7, 13, 30),
    "1d12h": datetime(2030, 1, 9),
    "1.5 days": datetime(2030, 1, 9),
    "in 2 Weeks": datetime(2030, 1, 21, 12),
    "3 months": datetime(2030, 4, 7, 12),
    "1y": datetime(2031, 1, 7, 12),
}


@pytest.mark.parametrize("typed", DATES)
def test_a_date_or_a_span_is_read(typed):
    assert end_at(typed, NOW) == DATES[typed].timestamp()


@pytest.mark.parametrize(
    "typed",
    [
        "",
        "soon",
        "30",
        "2031",
        "March 2031",
        "18:00",
        "-3d",
        "2030-02-30",
        "1 March 9:00 CST",
        "9" * 30 + "d",
        "x" * 999,
    ],
)
def test_what_would_have_to_be_guessed_is_refused(typed):
    with pytest.raises(InvalidArgument, match="is not an end date"):
        end_at(typed, NOW)


def test_a_date_that_reads_two_ways_is_refused_with_both():
    with pytest.raises(InvalidArgument, match="March 4 or April 3"):
        end_at("03/04/2030", NOW)
