"""The `a2a` runner: a remote A2A agent as a worker."""
