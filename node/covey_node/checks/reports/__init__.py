"""Reads test reports, a piece at a time. The candidate chooses their size and shape, so little of them is kept."""
