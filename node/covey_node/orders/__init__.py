"""Work orders: reading a `Task.md`, keeping it, and running it."""
