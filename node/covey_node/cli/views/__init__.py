"""How each kind of record looks to people. A view makes lines, and prints nothing."""
