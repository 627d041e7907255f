"""Replacing the founder, and naming its standby."""

from covey.errors import Unavailable, WrongState
from covey.v1 import node_pb2 as wire
from covey_node.membership.mesh import Mesh
from covey_node.operations.registry import Operations, Where, operation
from covey_node.users import lineage
from covey_node.users.callers import Caller, acting_user

_SPREAD_S = 5


class Promoting:
    def __init__(self, mesh: Mesh, operations: Operations) -> None:
        self._mesh, self._operations = mesh, operations
        self._node, self._directory, self._promotion = mesh.identity.name, mesh.directory, mesh.promotion

    @operation("PromotePeer", at=Where.HERE)
    async def promote(self, caller: Caller, request: wire.NameRequest) -> wire.Founding:
        caller.require_admin("replace the founder")
        directory, name, actor = self._directory, request.name, acting_user(caller.scope, self._node)
        self._promotion.require_possible(name)
        if name == self._node != directory.founder:
            await self._mesh.hear_all()
        if name == self._node == directory.standby:
            await self._promotion.promote_standby(actor)
        elif directory.founder == self._node:
            await self._promotion.promote(name, actor)
        elif directory.founder != name:
            if not (caller.home and self._mesh.links.get(directory.founder)):
                raise self._not_here(caller, name)
            answer = await self._operations.at_founder(caller, "PromotePeer", request)
            assert isinstance(answer, wire.Founding)
            return answer
        steps = directory.roster.successions
        answer = await self._answer(name, lineage.mandate_of(steps[-1]).predecessor if steps else "")
        at_home = (user for user, account in directory.accounts.items() if account.user.node == answer.replaced)
        answer.users_at_replaced.extend(sorted(at_home))
        return answer

    @operation("SetStandby", at=Where.FOUNDER)
    async def set_standby(self, caller: Caller, request: wire.NameRequest) -> wire.Founding:
        caller.require_admin("name a standby")
        before, actor = self._directory.standby, acting_user(caller.scope, self._node)
        if request.name:
            self._promotion.require_possible(request.name)
            await self._promotion.name_standby(request.name, actor)
        else:
            await self._promotion.drop_standby(actor)
        return await self._answer(request.name, before)

    def _not_here(self, caller: Caller, name: str) -> Unavailable | WrongState:
        founder, standby = self._directory.founder, self._directory.standby
        if_lost = f"run `covey peer promote {standby}` on {standby}" if standby else "restore its backup"
        kind = Unavailable if caller.home else WrongState
        return kind(
            f"only the founder can promote {name}, and that is {founder}"
            if name != standby
            else f"{name} is promoted on the founder, {founder}, or on {name} itself",
            f"Run this on {founder}. If that is lost for good, {if_lost}.",
        )

    async def _answer(self, named: str, before: str) -> wire.Founding:
        reached, directory, links = await self._mesh.catch_up_peers(_SPREAD_S), self._directory, self._mesh.links
        return wire.Founding(
            founder=directory.founder,
            standby=directory.standby,
            replaced=before if before != named and before in directory.members else "",
            not_reached=sorted(set(links.peers()) - reached),
            listens=bool(links.address if named == self._node else links.address_of(named)),
        )
