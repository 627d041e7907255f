"""Tests of ages.py."""

import unittest
from datetime import date

from ..ages import age


class AgesTest(unittest.TestCase):
    def test_it_rises_on_the_birthday(self) -> None:
        self.assertEqual([age(date(2000, 6, 2), date(2020, 6, day)) for day in (1, 2)], [19, 20])

    def test_a_leap_birthday_falls_in_march(self) -> None:
        self.assertEqual(age(date(2000, 2, 29), date(2001, 2, 28)), 0)
        self.assertEqual(age(date(2000, 2, 29), date(2001, 3, 1)), 1)
