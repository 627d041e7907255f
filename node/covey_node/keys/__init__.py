"""Keeps the keys of model providers out of sandboxes. A turn holds stand-ins, and the node adds the real key."""
