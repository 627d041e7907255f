"""What a caller can ask, each with its permission check."""
