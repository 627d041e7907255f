"""What one user can do to a node within its limits, while another user measures how long it takes to answer."""
