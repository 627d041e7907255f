"""Adding and removing users, and replacing their tokens."""

import math
import time

from google.protobuf.empty_pb2 import Empty

from covey.errors import InvalidArgument, PermissionDenied, WrongState
from covey.v1 import node_pb2 as wire
from covey_node.audit.entries import Action, append
from covey_node.membership.mesh import Mesh
from covey_node.operations.mentions import Mentions
from covey_node.operations.registry import Where, operation
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.users.callers import Caller, acting_user
from covey_node.users.holders import user_id
from covey_node.users.tokens import new_token

_LONGEST_S = 100 * 366 * 86_400
_SPREAD_S = 5


class Accounts:
    def __init__(self, store: Store, mesh: Mesh, mentions: Mentions) -> None:
        self._store, self._mesh, self._mentions = store, mesh, mentions
        self._founder, self._node = mesh.founder, mesh.identity.name

    @operation("AddUser", at=Where.FOUNDER)
    async def add(self, caller: Caller, request: wire.AddUserRequest) -> wire.NewUser:
        caller.require_admin("add users")
        user = wire.User(name=request.name, admin=request.admin, node=request.node, token_expires_at=request.expires_at)
        token = new_token()

        def add(tx: Tx) -> None:
            _check_end(request.expires_at, tx.now)
            self._founder.add_user(tx, user, token)
            self._audit(tx, caller, Action.USER_ADDED, user, role="admin" if user.admin else "user")

        await self._store.write(add)
        answer = self._with_secrets(user, token, await self._mesh.catch_up_peers())
        answer.named_in.extend(await self._mentions.of(user.name))
        return answer

    @operation("ListUsers", at=Where.HERE)
    async def list(self, caller: Caller, request: Empty) -> wire.UserList:
        caller.require_admin("list users")
        found = wire.UserList(users=[account.user for _, account in sorted(self._mesh.directory.accounts.items())])
        for user in found.users:
            user.id = user_id(user)
        return found

    @operation("RemoveUser", at=Where.FOUNDER)
    async def remove(self, caller: Caller, request: wire.NameRequest) -> wire.User:
        caller.require_admin("remove users")

        def remove(tx: Tx) -> wire.User:
            self._audit(tx, caller, Action.USER_REMOVED, user := self._founder.remove_user(tx, request.name))
            return user

        user = await self._store.write(remove)
        await self._mesh.catch_up_peers()
        user.id = user_id(user)
        user.named_in.extend(await self._mentions.of(user.name))
        return user

    @operation("ReplaceToken", at=Where.FOUNDER)
    async def replace_token(self, caller: Caller, request: wire.ReplaceTokenRequest) -> wire.NewUser:
        if not (caller.token and caller.in_person and acting_user(caller.scope, self._node) == request.name):
            caller.require_admin("replace another's token")
        if request.expires_at and request.never_expires:
            raise InvalidArgument("a token cannot both have an end date and never expire")
        token = new_token()

        def replace(tx: Tx) -> wire.User:
            _check_end(request.expires_at, tx.now)
            with self._founder.replacing_token(tx, request.name, token, asked_with=caller.token) as user:
                user.token_expires_at = _new_end(caller, request, user.token_expires_at, tx.now)
            self._audit(tx, caller, Action.TOKEN_REPLACED, user)
            return user

        user = await self._store.write(replace)
        return self._with_secrets(user, token, await self._mesh.catch_up_peers(_SPREAD_S))

    def _with_secrets(self, user: wire.User, token: str, reached: set[str]) -> wire.NewUser:
        return wire.NewUser(
            name=user.name,
            id=user_id(user),
            admin=user.admin,
            node=user.node,
            token=token,
            credential=self._mesh.reach.credential(token),
            token_expires_at=user.token_expires_at,
            not_reached=sorted(set(self._mesh.links.peers()) - reached),
        )

    def _audit(self, tx: Tx, caller: Caller, action: Action, user: wire.User, **details: str) -> None:
        if user.token_expires_at and action != Action.USER_REMOVED:
            details["expires"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(user.token_expires_at))
        append(tx, acting_user(caller.scope, self._node), action, user.name, id=user_id(user), **details)


def _check_end(expires_at: float, now: float) -> None:
    if expires_at and not now < expires_at <= now + _LONGEST_S:
        raise InvalidArgument("a token's end must lie in the future, and within 100 years")


def _new_end(caller: Caller, request: wire.ReplaceTokenRequest, before: float, now: float) -> float:
    """It stays unless another is asked for, so that no one lifts it by accident."""
    wanted = 0 if request.never_expires else request.expires_at or before
    if wanted and wanted <= now:
        raise WrongState(
            f"the token of {request.name} has expired, so a new one needs an end of its own",
            "Give --expires WHEN, or --expires never.",
        )
    if not caller.admin and (wanted or math.inf) > (before or math.inf):
        raise PermissionDenied("only an admin may put off a token's end", "Leave out --expires, or ask an admin.")
    return wanted
