"""Tests of spans.py."""

import unittest

from ..spans import seconds


class SpansTest(unittest.TestCase):
    def test_units_add_up(self) -> None:
        self.assertEqual(seconds("1h30m5s"), 5405)

    def test_units_may_be_left_out(self) -> None:
        self.assertEqual(seconds("90m"), 5400)

    def test_a_bare_number_is_refused(self) -> None:
        self.assertRaises(ValueError, seconds, "90")
