"""Waking workers for their turns."""
