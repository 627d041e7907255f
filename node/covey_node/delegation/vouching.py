"""Whom a peer may act for here: as their home, under a grant, as their program, or on this node's owner's word."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple, Protocol

from google.protobuf.wrappers_pb2 import BoolValue

from covey.errors import CoveyError, Unavailable
from covey.v1.mesh_pb2 import GrantQuery
from covey_node.clock import Clock
from covey_node.delegation.grants import Hop, Seals, hops_of
from covey_node.delegation.issuing import Issuing
from covey_node.membership.links import Links
from covey_node.membership.settings import MeshSettings
from covey_node.membership.versions import Versions
from covey_node.users.callers import OWNER, OWNER_AT, acting_user
from covey_node.users.roster import Directory

_ASKING_S = 5
_NEWS_S = 30 * 86_400


class Claim(Protocol):
    """Any message with which a peer acts in a user's name."""

    acting_user: str
    acting_user_id: str
    grant: str


class Standing(NamedTuple):
    scope: str
    # If the scope is nobody's: why, and what would change that.
    objection: str = ""
    # It holds only if `confirm` finds that these all do.
    hops: tuple[Hop, ...] = ()

    @property
    def families(self) -> tuple[str, ...]:
        """If not empty, the only tasks that the peer may reach."""
        return tuple(hop.family for hop in self.hops[-1:])


class Vouching:
    def __init__(
        self,
        directory: Directory,
        links: Links,
        versions: Versions,
        seals: Seals,
        issuing: Issuing,
        clock: Clock,
        settings: Callable[[], MeshSettings],
    ) -> None:
        self.holders, self.seals, self.versions = directory.holders, seals, versions
        self._node, self._directory, self._links = directory.holders.node, directory, links
        self._issuing, self._clock, self._settings = issuing, clock, settings

    def decide(self, peer: str, claim: Claim) -> Standing:
        """As far as this node can without asking another."""
        claimed = claim.acting_user
        scope = self.holders.scope_of(claimed, claim.acting_user_id)
        vouch = self._settings().vouch
        listed = vouch.get(peer, vouch.get("*")) if vouch else None
        if listed is not None and not ("*" in listed or claimed in listed or (scope == OWNER and OWNER in listed)):
            return self.refuse(peer, claim, f"{peer} may not vouch for {claimed[:80]!r} (mesh.vouch on {self._node})")
        if (home := self.seals.home_of(scope)) == peer:
            return Standing(scope)
        if not self.holders.is_current(scope):
            return self.refuse(peer, claim, f"{claimed[:80]!r} is no user of the mesh (see `covey user list`)")
        # No entry gives this node's owner away: `*` would.
        if listed is not None and scope != OWNER:
            return Standing(scope)
        if not (member := self._directory.members.get(peer)) or member.external:
            return self._as_program(peer, claim, scope)
        # It can issue no grant, and itself believes any member.
        if home and self.versions.knows_no_grants(home):
            return Standing(scope)
        if hops := self._hops(peer, scope, home, claim.grant):
            return Standing(scope, hops=hops)
        return self.refuse(peer, claim, self._no_grant(peer, scope))

    async def confirm(self, peer: str, standing: Standing) -> str:
        """Why its grant does not hold, or nothing. It raises `Unavailable` if only an absent issuer could tell."""
        asked = [hop for hop in standing.hops if not self.versions.knows_no_grants(hop.issuer)]
        answers = await asyncio.gather(*(self._ask(standing.scope, hop) for hop in asked))
        user = acting_user(standing.scope, self._node)
        for hop, holds in zip(asked, answers, strict=True):
            if not (holds or hop.seal):
                return self._no_grant(peer, standing.scope)
            if holds is False:
                return (
                    f"the task {hop.task_id}, for which {hop.issuer} let {hop.holder} act for {user}, has ended or was "
                    f"stopped. {user} can send or retry the work themselves"
                )
        for hop, holds in zip(asked, answers, strict=True):
            if holds is None and hop.sealed_until < self._clock.now():
                raise Unavailable(
                    f"{self._node} cannot reach {hop.issuer}, which is to confirm that {peer} still acts for {user}",
                    f"Start {hop.issuer}, or link it to {self._node}.",
                    node=hop.issuer,
                )
        return ""

    async def settle(self, peer: str, claim: Claim) -> Standing:
        """`decide` and `confirm`, for a direct call."""
        standing = self.decide(peer, claim)
        if standing.hops and (objection := await self.confirm(peer, standing)):
            return self.refuse(peer, claim, objection)
        return standing

    def for_news(self, peer: str, claim: Claim) -> Standing:
        """For what only informs the user, and may well come when the task has ended."""
        standing = self.decide(peer, claim)
        for hop in standing.hops:
            is_own = hop.issuer == self._node
            if self._clock.now() > hop.sealed_until + _NEWS_S and not (
                is_own and self._issuing.holds(standing.scope, hop)
            ):
                return self.refuse(peer, claim, self._no_grant(peer, standing.scope))
        return standing

    def refuse(self, peer: str, claim: Claim, objection: str) -> Standing:
        return Standing(self.holders.nobody_scope(peer, claim.acting_user, claim.acting_user_id), objection)

    def _as_program(self, peer: str, claim: Claim, scope: str) -> Standing:
        """Whatever the list says, the founder can give away no other node's owner."""
        user, founder, member = claim.acting_user, self._directory.founder, self._directory.members.get(peer)
        may_be_given = not user.startswith(OWNER_AT) or user == OWNER_AT + founder
        if member and user in member.acts_for and (may_be_given or self._directory.was_given(user, member)):
            return Standing(scope)
        if may_be_given and not self.versions.knows_no_grants(founder):
            users = "".join(f" --for {name}" for name in [*(member.acts_for if member else ()), user])
            remedy = f"An admin allows it on {founder}, with `covey peer enroll {peer}{users}`"
        else:
            remedy = self._vouch_remedy(peer, scope)
        return self.refuse(peer, claim, f"{peer} is not enrolled for {user}. {remedy}")

    def _hops(self, peer: str, scope: str, home: str, grant: str) -> tuple[Hop, ...]:
        """From the home to the peer, or none if they are not all there and genuine."""
        if "\t" not in grant:
            # The home may have sent it the task before it could issue grants.
            return (Hop(home, peer, ""),) if home else ()
        hops = hops_of(grant)
        if hops and hops[-1].issuer == peer:
            hops.pop()  # The one that it makes for this node.
        start = max((at for at, hop in enumerate(hops) if hop.issuer == home), default=len(hops))
        hops = hops[start:]
        for hop, passer in zip(hops, [*(later.issuer for later in hops[1:]), peer], strict=False):
            # A released holder adds no hop of its own, and itself believes any member.
            is_handed_on = hop.holder == passer or self.versions.knows_no_grants(hop.holder)
            if not (is_handed_on and self.seals.is_genuine(scope, hop)):
                return ()
        return tuple(hops)

    async def _ask(self, scope: str, hop: Hop) -> bool | None:
        if hop.issuer == self._node:
            return self._issuing.holds(scope, hop)
        query = GrantQuery(acting_user=acting_user(scope, self._node), hop=str(hop))
        query.acting_user_id = self.holders.id_of(scope)
        try:
            return (await self._links.call(hop.issuer, "ConfirmGrant", query, BoolValue, _ASKING_S)).value
        except CoveyError:
            return None

    def _no_grant(self, peer: str, scope: str) -> str:
        user = acting_user(scope, self._node)
        return f"{peer} is not the home of {user}, and holds no grant of theirs. {self._vouch_remedy(peer, scope)}"

    def _vouch_remedy(self, peer: str, scope: str) -> str:
        if scope == OWNER:
            return f"Send the work from {self._node}"
        return (
            f"Send the work through their home, or have the owner of {self._node} list them in `mesh.vouch.{peer}`, "
            f"which must name all that {peer} acts for"
        )
