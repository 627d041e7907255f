"""Links between members that cannot dial each other, through a third that carries their TLS as bytes."""
