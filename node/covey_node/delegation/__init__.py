"""Tasks between nodes: the outbox, placement, and what each peer message does."""
