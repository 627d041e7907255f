from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from covey_node.schedules.settings import ScheduleSettings
from covey_node.schedules.ticks import last_tick, next_tick

BERLIN = "Europe/Berlin"


def at(text):
    return datetime.fromisoformat(text).timestamp()


def between(cron, after, until):
    ticks = []
    while (after := next_tick(cron, BERLIN, after)) <= until:
        ticks.append(after)
    return ticks


@pytest.mark.parametrize(
    ("cron", "night", "expected"),
    [
        ("30 2 * * *", "2030-03-31", ["03:00+02:00"]),
        ("30 2 * * *", "2030-10-27", ["02:30+02:00"]),
        ("30 * * * *", "2030-03-31", ["01:30+01:00", "03:30+02:00", "04:30+02:00"]),
        ("30 * * * *", "2030-10-27", ["02:30+02:00", "02:30+01:00", "03:30+01:00"]),
    ],
)
def test_a_fixed_time_ticks_once_on_the_nights_that_summer_time_changes_and_hourly_stays_hourly(cron, night, expected):
    assert between(cron, at(f"{night}T00:00Z"), at(f"{night}T03:00Z")) == [at(f"{night}T{time}") for time in expected]


def test_the_second_pass_of_an_hour_does_not_bring_back_a_tick_of_the_first():
    assert next_tick("30 2 * * *", BERLIN, at("2030-10-27T02:15+01:00")) == at("2030-10-28T02:30+01:00")


@settings(derandomize=True, deadline=None, max_examples=120)
@given(
    st.sampled_from(["30 2 * * *", "15,45 1-3 * * *", "*/20 * * * *", "@daily", "0 30 2 * * *"]),
    st.sampled_from(["2030-03-31T01:00Z", "2030-10-27T01:00Z"]),
    st.integers(0, 3000),
    st.integers(-120, 120),
)
def test_the_last_tick_of_a_span_is_the_one_that_going_through_them_finds(cron, change, span_minutes, offset_minutes):
    until = at(change) + offset_minutes * 60
    after = until - span_minutes * 60
    assert last_tick(cron, BERLIN, after, until) == max(between(cron, after, until), default=None)


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "daily"}, "wrong number of fields"),
        ({"cron": "0 0 31 2 *"}, "bad day-of-month"),
        ({"timezone": "Berlin"}, "no time zone"),
        ({"timezone": "Europe"}, "no time zone"),
        ({"timezone": "../zone"}, "no time zone"),
        ({"timezone": ""}, "no time zone"),
        ({"type": "a\nb"}, "control character"),
    ],
)
def test_settings_that_cannot_work_are_refused_with_the_cause(wrong, said):
    with pytest.raises(ValidationError, match=said):
        ScheduleSettings(**{"cron": "@daily", "worker": "w", "prompt": "p"} | wrong)
