"""Changes who the founder is, and who stands by.

The founder only names its successor, in the list. The successor takes its place by writing the next list: at once if it
was promoted, and when a person says so if it is the standby. A founder that has named one to follow at once writes
nothing more, so a kill at any point leaves at most one that writes.
"""

import asyncio
import contextlib
from collections.abc import Callable
from typing import NamedTuple

from google.protobuf.empty_pb2 import Empty

from covey.errors import InvalidArgument, LimitExceeded, NotFound, PermissionDenied, Unavailable, WrongState
from covey.limits import MAX_PROMOTIONS
from covey.mesh import certificates
from covey.v1.mesh_pb2 import Roster, SigningKey
from covey_node.audit.entries import Action, append
from covey_node.membership.cluster import Cluster
from covey_node.membership.founder import Founder, next_term, successor_of
from covey_node.membership.identity import Identity
from covey_node.membership.links import Links
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.users import lineage
from covey_node.users.callers import OWNER_AT
from covey_node.users.roster import Directory

_ANSWER_S = 5


class _Naming(NamedTuple):
    name: str
    at_once: bool
    actor: str


class Promotion:
    def __init__(
        self,
        identity: Identity,
        directory: Directory,
        founder: Founder,
        links: Links,
        store: Store,
        cluster: Cluster | None,
    ) -> None:
        self._identity, self._directory, self._founder = identity, directory, founder
        self._links, self._store, self._cluster = links, store, cluster
        links.answer("OfferSigningKey", SigningKey, self._offer_key)
        links.answer("PromoteStandby", Empty, self._asked_by_standby)

    def require_possible(self, name: str) -> None:
        if self._cluster:
            raise WrongState(
                f"a cluster's founder is the node named in `cluster.founder`, {self._cluster.founder}",
                "It needs no standby. To replace it, start a node with that name, the cluster's secret and an empty "
                "home at `cluster.founder_address`: it gets the members and users back from its peers.",
            )
        if not (member := self._directory.members.get(name)):
            raise NotFound(f"there is no peer {name[:80]!r}", "`covey peer list` shows the peers.")
        if member.external:
            raise InvalidArgument(f"{name} is an enrolled program, and a founder must be a Covey node")

    async def name_standby(self, name: str, actor: str) -> None:
        self._founder.require_here()
        if name == self._identity.name:
            raise InvalidArgument(f"{name} is the founder", "Name another member.")
        if name != self._directory.standby:
            await self._name(_Naming(name, False, actor))

    async def drop_standby(self, actor: str) -> None:
        def drop(tx: Tx) -> None:
            if name := self._founder.drop_standby(tx):
                append(tx, actor, Action.STANDBY_DROPPED, name)

        await self._store.write(drop)

    async def promote(self, name: str, actor: str) -> None:
        """On the founder. Again with the same name, it only waits."""
        named = successor_of(self._directory.roster)
        if named.at_once and named.founder != name:
            # Only the founder's own name takes it back, and only from a successor that may be lost.
            if name != self._identity.name or self._links.get(named.founder):
                self._founder.require_here()
            await self._name(_Naming(name, True, actor))
        elif not named.at_once and name != self._identity.name:
            await self._name(_Naming(name, True, actor))
        await self._await_founder(name)

    async def promote_standby(self, actor: str) -> None:
        """On the standby, once it has the newest list that its peers have."""
        own, founder = self._identity.name, self._directory.founder
        if founder != own and self._links.get(founder):
            await self._links.call(founder, "PromoteStandby", Empty(), Empty)
            await self._await_founder(own)
            return

        def take(tx: Tx) -> None:
            if self._founder.succeed(tx, at_once=False):
                append(tx, actor, Action.FOUNDER_PROMOTED, own, instead_of=founder)

        await self._store.write(take)
        if self._directory.founder != own:
            raise WrongState(f"{own} is no longer the standby", "`covey peer list` shows which node is.")

    def learned(self, tx: Tx, old: Roster, new: Roster) -> None:
        """In the transaction that stores the list, so that no kill comes between."""
        if successor_of(new).at_once and self._founder.succeed(tx, at_once=True):
            append(tx, OWNER_AT + new.founder, Action.FOUNDER_PROMOTED, self._identity.name, instead_of=new.founder)

    async def _name(self, naming: _Naming) -> None:
        name, own, roster = naming.name, self._identity.name, self._directory.roster
        if not self._links.get(name) and name != own:
            raise Unavailable(
                f"{name} is not reachable from {own}, and must make its own key",
                "Start it, and try again when `covey peer list` shows it connected.",
                node=name,
            )
        self._require_followable(roster)
        asked = SigningKey(term=next_term(roster))
        offered = await (
            self._offer_key(own, asked) if name == own else self._links.call(name, "OfferSigningKey", asked, SigningKey)
        )
        try:
            key = certificates.load_public(offered.public_key)
        except ValueError:
            raise InvalidArgument(f"{name} did not answer with a key") from None
        member_key_id = next(member.key_id for member in roster.members if member.name == name)

        def write(tx: Tx) -> None:
            with self._founder.naming_successor(tx, name, key, at_once=naming.at_once) as current:
                self._require_followable(current)
                is_member = any(each.name == name and each.key_id == member_key_id for each in current.members)
                if next_term(current) != asked.term or not is_member:
                    raise WrongState("the founder, the standby or that member has just changed", "Try again.")
            if naming.at_once:
                append(tx, naming.actor, Action.FOUNDER_PROMOTED, name, instead_of=own)
                self._founder.succeed(tx, at_once=True)
            else:
                append(tx, naming.actor, Action.STANDBY_NAMED, name)

        await self._store.write(write)

    def _require_followable(self, roster: Roster) -> None:
        nodes = (each for each in roster.members if not each.external and each.name != roster.founder)
        if released := [each.name for each in nodes if not each.public_key]:
            raise WrongState(
                f"the earlier release cannot follow a change of founder, and {roster.founder} has seen no later one "
                f"on {', '.join(released)}",
                f"Upgrade each and let it link to {roster.founder}, or take it out with `covey peer remove NAME`.",
            )
        if len(roster.successions) >= MAX_PROMOTIONS:
            raise LimitExceeded(f"a mesh may change its founder {MAX_PROMOTIONS} times", limit="max_promotions")
        if next_term(roster) >= lineage.MAX_TERM:
            raise LimitExceeded("this mesh has changed its standby too often", limit="max_term")

    async def _offer_key(self, peer: str, asked: SigningKey) -> SigningKey:
        if peer != self._directory.founder:
            raise PermissionDenied(f"only the founder names its successor, and that is {self._directory.founder}")
        key = self._identity.signing_key(asked.term).public_key()
        return SigningKey(term=asked.term, public_key=certificates.public_bytes(key))

    async def _asked_by_standby(self, peer: str, request: Empty) -> Empty:
        if self._directory.founder != peer:
            if self._directory.founder != self._identity.name or successor_of(self._directory.roster).founder != peer:
                raise WrongState(f"{peer} is no longer the standby", "`covey peer list` shows which node is.")
            await self.promote(peer, OWNER_AT + peer)
        return request

    async def _await_founder(self, name: str) -> None:
        if not await _comes_true(self._directory, lambda: self._directory.founder == name):
            founder = self._directory.founder
            raise Unavailable(
                f"{name} has not yet said that it is the founder, and the list cannot change until it has",
                f"It does so when it next links. If it is lost for good, run `covey peer promote {founder}` on "
                f"{founder}.",
                node=name,
            )
        await self._directory.on_disk()


async def _comes_true(directory: Directory, condition: Callable[[], bool]) -> bool:
    changed = asyncio.Event()
    directory.on_changed.append(changed.set)
    try:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_ANSWER_S):
                while not condition():
                    await changed.wait()
                    changed.clear()
    finally:
        directory.on_changed.remove(changed.set)
    return condition()
