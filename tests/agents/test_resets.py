"""The words are those of Claude Code, Codex, Gemini CLI and their providers."""

import time
from datetime import datetime

import pytest

from covey_node.agents.acp import faults
from covey_node.agents.resets import reset_in
from covey_node.workers.turn import CannotWork

NOW = datetime.fromisoformat("2026-12-31T10:00:30Z").timestamp()


@pytest.fixture(autouse=True)
def in_berlin(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Europe/Berlin")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ("You've hit your 5-hour limit · resets 11:05am (UTC)", "2026-12-31T11:05Z"),
        ("You've hit your session limit · resets 3pm (America/Bogota)", "2026-12-31T20:00Z"),
        ("Weekly limit reached · resets 10am (Asia/Seoul) · /upgrade", "2027-01-01T01:00Z"),
        ("Your limit will reset at 1pm (Etc/GMT+5).", "2026-12-31T18:00Z"),
        ("Your limit will reset at 12am.", "2026-12-31T23:00Z"),
        ("You've hit your weekly limit · resets Jan 3, 9:30am (Europe/London)", "2027-01-03T09:30Z"),
        ("You've hit your weekly limit · resets Jan 3 at 9am (UTC)", "2027-01-03T09:00Z"),
        ("You're out of extra usage · resets Jan 20", "2027-01-19T23:00Z"),
        ("Claude AI usage limit reached|1798718400", "2026-12-31T12:00Z"),
        ("purchase more credits or try again at 3:14 PM.", "2026-12-31T14:14Z"),
        ("or try again at 3:14\u202fPM.", "2026-12-31T14:14Z"),
        ("or try again at Jan 2nd, 2027 4:37 PM.", "2027-01-02T15:37Z"),
        ("or try again in 1 day 2 hours 5 minutes.", "2027-01-01T12:05:30Z"),
        ("Your quota will reset after 3h19m30s.", "2026-12-31T13:20Z"),
        ("You will regain access on 2027-02-01 at 00:00 UTC.", "2027-02-01T00:00Z"),
        ('resets 3pm {"resetsAt": "2027-01-02T11:05:23.000Z"}', "2027-01-02T11:05:23Z"),
        # It is 11:00:30 there, and the limit may end at 11:00:59.
        ("try again at 11:00 AM.", "2026-12-31T10:01:30Z"),
    ],
)
def test_the_end_of_a_limit_is_read_as_it_is_worded(said, expected):
    assert reset_in(said, NOW) == datetime.fromisoformat(expected).timestamp()


@pytest.mark.parametrize(
    "said",
    [
        "Try again later.",
        "try again in 20ms",
        "resets 3pm (Mars/Olympus)",
        "resets 27:80",
        "resets Feb 31",
        "regain access on 2020-01-01",
        f"try again in {'9' * 400} days",
    ],
)
def test_a_time_that_cannot_be_right_is_none(said):
    assert reset_in(said, NOW) == 0


@pytest.mark.parametrize(
    ("code", "words", "data", "cause"),
    [
        (-32603, "You've hit your 5-hour limit · resets 11:05am (UTC)", {"errorKind": "rate_limit"}, "usage_limit"),
        (-32603, "You've reached your Opus limit.", {"errorKind": "rate_limit"}, "usage_limit"),
        (-32603, "Credit balance is too low", {"errorKind": "billing_error"}, "usage_limit"),
        (-32603, "API Error: 400 You have reached your specified API usage limits.", None, "usage_limit"),
        (-32003, "Quota exceeded", None, "usage_limit"),
        (429, "You have exhausted your daily quota on this model.", None, "usage_limit"),
        (
            429,
            "You have exhausted your capacity on this model. Your quota will reset after 3h19m.",
            None,
            "usage_limit",
        ),
        (-32603, "You exceeded your current quota, please check your plan and billing details.", None, "usage_limit"),
        (-32000, "Authentication required", None, "not_logged_in"),
        (400, '{"error":{"message":"API key not valid. Please pass a valid API key."}}', None, "not_logged_in"),
        (-32603, "Internal error: Incorrect API key provided", {"errorName": "APIError"}, "not_logged_in"),
        (429, "You have exhausted your capacity on this model. Your quota will reset after 32s.", None, None),
        (429, "You exceeded your current quota, see your billing details.\nPlease retry in 20s.", None, None),
        (-32603, "Server is temporarily limiting requests (not your usage limit)", {"errorKind": "rate_limit"}, None),
        (-32603, "Prompt is too long", {"errorKind": "invalid_request"}, None),
    ],
)
def test_a_limit_and_a_lost_login_are_told_from_what_passes(code, words, data, cause):
    failure = faults.of_error("session/prompt", code, words, data)
    assert (failure.cause if isinstance(failure, CannotWork) else None) == cause
