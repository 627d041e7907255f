"""Tasks that a node sends by itself, at set times."""
