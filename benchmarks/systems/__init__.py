"""One driver for each system. Each module without a leading `_` is found by itself, and lists its `SYSTEMS`."""
