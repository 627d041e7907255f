"""Measures Covey beside other systems. docs/benchmarks.md has the method."""
