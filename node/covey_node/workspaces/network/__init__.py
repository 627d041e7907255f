"""Each sandbox has a network of its own, whose one way out is a proxy in the node."""
