"""Quarters of a financial year."""

from datetime import date


def quarter(day: date, first_month: int = 1) -> int:
    return (day.month - first_month) % 12 // 3 + 1
