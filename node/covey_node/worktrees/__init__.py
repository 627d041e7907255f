"""Tasks that work in a git checkout of their own, on any node."""
