"""Holding work back until a worker or its user approves it, and choosing the best of several candidates."""
