"""Tests of months.py."""

import unittest
from datetime import date

from ..months import add_months


class MonthsTest(unittest.TestCase):
    def test_the_year_rolls_over(self) -> None:
        self.assertEqual(add_months(date(2023, 11, 5), 3), date(2024, 2, 5))

    def test_a_short_month_ends_early(self) -> None:
        self.assertEqual(add_months(date(2024, 1, 31), 1), date(2024, 2, 29))

    def test_it_counts_backwards(self) -> None:
        self.assertEqual(add_months(date(2024, 1, 15), -1), date(2023, 12, 15))
