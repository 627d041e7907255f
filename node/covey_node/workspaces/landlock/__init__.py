"""The sandbox of a machine that allows no namespaces: Landlock, and a keeper that judges what Landlock cannot.

`planning.py` runs in the node. All else runs in a keeper, and imports only the standard library and this package.
"""
