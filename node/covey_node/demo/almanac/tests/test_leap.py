"""Tests of leap.py."""

import unittest

from ..leap import is_leap


class LeapTest(unittest.TestCase):
    def test_every_fourth_year_is_one(self) -> None:
        self.assertEqual([year for year in range(2021, 2030) if is_leap(year)], [2024, 2028])

    def test_most_centuries_are_not(self) -> None:
        self.assertFalse(is_leap(1900))

    def test_four_centuries_have_97(self) -> None:
        self.assertEqual(sum(map(is_leap, range(2000, 2400))), 97)
