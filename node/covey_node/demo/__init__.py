"""`covey demo`: real nodes, real work and a real crash, with every claim checked."""
