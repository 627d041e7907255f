"""All work on folders that a worker, a check or an upload can fill: at any depth, and through no link.

`walking`, `reaching` and `copying` block and import little, so that the file tools' own process can use them too.
"""
