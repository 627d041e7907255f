"""Counting Mondays to Fridays."""

from datetime import date, timedelta


def workdays(first: date, last: date) -> int:
    return sum((first + timedelta(offset)).weekday() < 5 for offset in range((last - first).days + 1))
