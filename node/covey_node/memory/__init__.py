"""What is remembered for each user, and the turns in which a worker tends it."""
