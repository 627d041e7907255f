"""The rules of tasks, whichever node runs them."""
