"""The agents' tool set. Each tool only calls operations, which check the permissions."""
