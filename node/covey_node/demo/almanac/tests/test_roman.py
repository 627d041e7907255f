"""Tests of roman.py."""

import unittest

from ..roman import roman


class RomanTest(unittest.TestCase):
    def test_letters_add_up(self) -> None:
        self.assertEqual(roman(1666), "MDCLXVI")

    def test_fours_and_nines_subtract(self) -> None:
        self.assertEqual(roman(1994), "MCMXCIV")

    def test_no_two_years_are_alike(self) -> None:
        self.assertEqual(len(set(map(roman, range(1, 4000)))), 3999)

    def test_there_is_no_zero(self) -> None:
        self.assertRaises(ValueError, roman, 0)
