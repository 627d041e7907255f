"""One driver for each system. A module with a leading `_` is a server process, and imports none of the harness."""
