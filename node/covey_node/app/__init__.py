"""Builds a node's parts, wires them, and starts and stops them."""
