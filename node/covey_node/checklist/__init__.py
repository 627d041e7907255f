"""Items with owners, claimed atomically at the node that created them."""
