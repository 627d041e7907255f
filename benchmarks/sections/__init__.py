"""One module for each section. Its `measure(sizes)` yields the readings of all its rounds."""
