"""Tests of workdays.py."""

import unittest
from datetime import date

from ..workdays import workdays


class WorkdaysTest(unittest.TestCase):
    def test_a_week_has_five(self) -> None:
        self.assertEqual(workdays(date(2024, 1, 1), date(2024, 1, 7)), 5)

    def test_a_weekend_has_none(self) -> None:
        self.assertEqual(workdays(date(2024, 1, 6), date(2024, 1, 7)), 0)

    def test_a_leap_year_from_monday_has_262(self) -> None:
        self.assertEqual(workdays(date(2024, 1, 1), date(2024, 12, 31)), 262)
