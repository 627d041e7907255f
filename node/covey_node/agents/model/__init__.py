"""The built-in agent and the named models. What imports pydantic-ai is loaded by `models.load_library`."""
