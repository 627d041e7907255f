"""Almanac, a small calendar library: the project whose tests the demo runs."""
