"""Which peers still run the release that knows no grants. It is remembered, since it counts while they are away."""

from covey_node.membership.links import Links
from covey_node.store.database import Store
from covey_node.users.holders import Holders

_GRANTS_SINCE_PROTOCOL = 2


class Versions:
    def __init__(self, store: Store, links: Links, holders: Holders) -> None:
        self._store, self._links, self._key_of = store, links, holders.peer
        self._newest: dict[str, int] = dict(store.reader.all("SELECT peer, protocol FROM peer_protocols"))
        links.on_switched.append(self._switched)

    def knows_no_grants(self, peer: str) -> bool:
        return self._newest.get(self._key_of(peer), _GRANTS_SINCE_PROTOCOL) < _GRANTS_SINCE_PROTOCOL

    def _switched(self, peer: str) -> None:
        """It never goes down, or a member could get the leave of a released one by saying that it is one."""
        if (link := self._links.get(peer)) and link.protocol > self._newest.get(key := self._key_of(peer), 0):
            self._newest[key] = link.protocol
            self._store.post(lambda tx: tx.run("REPLACE INTO peer_protocols VALUES (?, ?)", key, link.protocol))
