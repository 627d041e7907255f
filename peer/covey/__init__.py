"""Talking to a Covey node."""
