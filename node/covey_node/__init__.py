"""Being a Covey node. Internal: nothing here is promised to other programs."""
