"""One file of unittest cases for each module."""
