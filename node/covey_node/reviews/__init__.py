"""Holding work back until a worker or its user approves it."""
