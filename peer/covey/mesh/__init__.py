"""Being a member of a mesh: certificates, joining and links."""
