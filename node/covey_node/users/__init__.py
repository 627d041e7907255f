"""Who is asking: the list of members and users, tokens, and what a peer may vouch for."""
