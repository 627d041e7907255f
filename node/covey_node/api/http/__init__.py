"""The HTTP door. `listener` and `tls` are all that is imported before the first connection."""
