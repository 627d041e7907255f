"""An end date as people type it."""

import re
from datetime import datetime, time, timedelta

from dateutil import parser
from dateutil.relativedelta import relativedelta

from covey.errors import InvalidArgument

_UNITS = {
    "seconds": "s sec secs second",
    "minutes": "m min mins minute",
    "hours": "h hr hrs hour",
    "days": "d day",
    "weeks": "w wk wks week",
    "months": "mo month",
    "years": "y yr yrs year",
}
_UNIT_OF = {word: unit for unit, words in _UNITS.items() for word in (unit, *words.split())}
_PART = re.compile(rf"(\d+(?:\.\d+)?) ?({'|'.join(_UNIT_OF)})(?![a-z])[ ,]*")
_DAYS_AHEAD = {"today": 0, "tomorrow": 1}
_HOW = "Give a date such as 2031-03-31 or '31 March 2031 18:00', a span such as 12h or '2 weeks', or never."
_MAX_CHARS = 100


def end_at(typed: str, now: datetime) -> float:
    """0 for `never`. A day lasts to its end, and a time with no zone is local."""
    text = " ".join(typed.lower().split()).removeprefix("in ").removeprefix("+")
    if text == "never":
        return 0
    try:
        if not 0 < len(text) <= _MAX_CHARS:
            raise ValueError(text)
        if text in _DAYS_AHEAD:
            return datetime.combine(now + timedelta(_DAYS_AHEAD[text]), time(23, 59, 59)).timestamp()
        if not _PART.sub("", text):
            return _after(text, now)
        return _date(text.upper(), now).timestamp()
    except (ValueError, OverflowError, TypeError):
        raise InvalidArgument(f"{typed[:_MAX_CHARS]!r} is not an end date", _HOW) from None


def _after(span: str, now: datetime) -> float:
    """Hours are as long as they are, whatever the clocks do meanwhile. Days and longer go by the calendar."""
    parts = (relativedelta(**{_UNIT_OF[word]: float(count)}) for count, word in _PART.findall(span))
    whole = sum(parts, relativedelta())
    rest = timedelta(hours=whole.hours, minutes=whole.minutes, seconds=whole.seconds)
    day: datetime = now + whole - rest
    return day.timestamp() + rest.total_seconds()


def _date(text: str, now: datetime) -> datetime:
    def read(default: datetime, dayfirst: bool = False) -> datetime:
        found: datetime = parser.parse(text, default=default, dayfirst=dayfirst, tzinfos=_zone)
        return found

    # What differs between two defaults was not typed. Both years have a 29 February.
    date, other = read(datetime(2000, 1, 1)), read(datetime(2004, 3, 3, 1))
    if (date.month, date.day) != (other.month, other.day):
        raise ValueError(text)
    if not re.match(r"\d{4}", text) and (swapped := read(datetime(2000, 1, 1), dayfirst=True)) != date:
        raise InvalidArgument(f"{text} may be {date:%B} {date.day} or {swapped:%B} {swapped.day}", _HOW)
    if date.hour != other.hour:
        date = date.replace(hour=23, minute=59, second=59)
    if date.year != other.year:
        date = date.replace(year=now.year + ((date.month, date.day) < (now.month, now.day)))
    return date


def _zone(name: str | None, offset_s: int | None) -> int | None:
    """A name such as CST means different zones in different places."""
    if name and offset_s is None:
        raise ValueError(name)
    return offset_s
