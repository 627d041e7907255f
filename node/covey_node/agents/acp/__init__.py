"""Agents that speak the Agent Client Protocol. Only `files` and `presets` can be imported without its slow SDK."""
