"""The built-in agent and the named models. What imports pydantic-ai is loaded at first use."""
