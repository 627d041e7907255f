"""This node's place in its mesh: its keys, invites, joining and links."""
