"""Agents' requests for permission, and the user's answers."""
