"""Tests of holidays.py."""

import unittest
from calendar import MONDAY, THURSDAY
from datetime import date

from ..holidays import nth_weekday


class HolidaysTest(unittest.TestCase):
    def test_it_finds_thanksgiving(self) -> None:
        self.assertEqual(nth_weekday(2024, 11, THURSDAY, 4), date(2024, 11, 28))

    def test_the_first_of_the_month_counts(self) -> None:
        self.assertEqual(nth_weekday(2024, 1, MONDAY, 1), date(2024, 1, 1))

    def test_a_missing_fifth_is_refused(self) -> None:
        self.assertRaises(ValueError, nth_weekday, 2024, 2, MONDAY, 5)
