"""Reading and editing covey.toml, whatever its sections are."""
