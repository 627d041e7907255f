"""`covey demo`: real nodes, a real backlog and real crashes, with every claim checked."""
