"""Where workers' processes run, and what they can reach."""
