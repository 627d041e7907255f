"""The ways in which a worker can be driven."""
