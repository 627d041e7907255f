"""Tests of quarters.py."""

import unittest
from datetime import date

from ..quarters import quarter


class QuartersTest(unittest.TestCase):
    def test_april_opens_the_second(self) -> None:
        self.assertEqual([quarter(date(2024, month, 1)) for month in (3, 4)], [1, 2])

    def test_the_year_may_start_in_october(self) -> None:
        self.assertEqual([quarter(date(2024, month, 1), 10) for month in (9, 10)], [4, 1])
