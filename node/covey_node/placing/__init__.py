"""Late placement: a task that any of several workers may take waits at its origin until one of them has room."""
