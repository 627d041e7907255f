"""Reads from a provider's or an agent's refusal when its usage limit ends."""

import re
from datetime import UTC, datetime, timedelta, tzinfo

from dateutil import parser, tz

# No plan's window is longer than a month.
_FARTHEST_S = 40 * 86_400
# A time of day is cut to the minute, and a provider may be late. Either must not make it tomorrow's.
_JUST_PASSED_S, _SOON_S = 900, 60
_UNIT_S = {"d": 86_400, "h": 3600, "m": 60, "s": 1}

_LEAD = r"(?:resets?|try again|retry|regain access)"
_PART = r"(\d+(?:\.\d+)?) ?(d(?:ays?)?|h(?:(?:ou)?rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)(?![a-z])"
_SPAN = re.compile(rf"{_LEAD} (?:in|after) ((?:{_PART}(?:,? (?:and )?)?)+)", re.IGNORECASE)
_EPOCH = re.compile(r"""(?:limit reached\||resets_?at["']?: ?)(\d{10})\b""", re.IGNORECASE)
_ISO = re.compile(
    rf"""(?:resets_?at["']?: ?["']|{_LEAD} (?:at|on) )(\d{{4}}-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]+))""", re.IGNORECASE
)
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_MOMENT = re.compile(
    rf"{_LEAD} (?:at |on )?"
    rf"(?P<day>\d{{4}}-\d\d-\d\d|{_MONTH} \d\d?(?:st|nd|rd|th)?\b(?P<year>,? \d{{4}})?)?,? ?(?:at )?"
    r"(?P<time>\d\d?(?::\d\d){0,2} ?[ap]m\b|\d\d?(?::\d\d){1,2})?"
    r"(?: \((?P<zone>[a-z]+(?:/[\w+-]+){0,2})\)| (?P<utc>UTC|GMT)\b(?![+-]))?",
    re.IGNORECASE,
)


def reset_in(said: str, now: float) -> float:
    """0 if it names no time that can be believed. One with no zone is this machine's, where the agent runs."""
    try:
        return believed(_named(" ".join(said.split()), now), now)
    except (ValueError, OverflowError):
        return 0


def believed(at: float, now: float) -> float:
    if not now - _JUST_PASSED_S < at < now + _FARTHEST_S:
        return 0
    return at if at > now else now + _SOON_S


def _named(said: str, now: float) -> float:
    if found := _ISO.search(said):
        return datetime.fromisoformat(found[1]).timestamp()
    if found := _EPOCH.search(said):
        return float(found[1])
    if found := _SPAN.search(said):
        return now + sum(float(count) * _UNIT_S[unit[0]] for count, unit in re.findall(_PART, found[1].lower()))
    return next((_moment(found, now) for found in _MOMENT.finditer(said) if found["day"] or found["time"]), 0)


def _moment(found: re.Match[str], now: float) -> float:
    zone: tzinfo | None = UTC if found["utc"] else tz.gettz(found["zone"])
    if zone is None:
        return 0
    today = datetime.fromtimestamp(now - _JUST_PASSED_S, zone).replace(hour=0, minute=0, second=0, microsecond=0)
    named: datetime = parser.parse(f"{found['day'] or ''} {found['time'] or ''}", default=today)
    if named.timestamp() <= now - _JUST_PASSED_S:
        if not found["day"]:
            named += timedelta(days=1)
        elif found["day"][0].isalpha() and not found["year"]:
            named = named.replace(year=named.year + 1)
    return named.timestamp()
