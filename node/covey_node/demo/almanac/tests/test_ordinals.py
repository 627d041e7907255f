"""Tests of ordinals.py."""

import unittest

from ..ordinals import ordinal


class OrdinalsTest(unittest.TestCase):
    def test_the_first_three_are_special(self) -> None:
        self.assertEqual(list(map(ordinal, (1, 2, 3, 4))), ["1st", "2nd", "3rd", "4th"])

    def test_the_teens_are_not(self) -> None:
        self.assertEqual(list(map(ordinal, (11, 12, 13))), ["11th", "12th", "13th"])

    def test_the_twenties_start_over(self) -> None:
        self.assertEqual(ordinal(21), "21st")
