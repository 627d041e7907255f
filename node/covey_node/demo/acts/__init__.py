"""The acts of the demo. Each has a `TITLE`, and a `play` that starts where the one before left off."""
