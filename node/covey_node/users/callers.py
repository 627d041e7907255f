"""Who a call acts for.

Records are kept by *scope*: a user's name, `owner@NODE` for another node's owner, `owner` for this
node's, or `nobody:SENDER:NAME` for a name that a peer gave and this node did not accept. All but `owner` also say which
holder of the name is meant, so only holders.py makes one, and only the functions here turn one into a name.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from covey.errors import PermissionDenied
from covey.v1.node_pb2 import Worker
from covey.words import OWNERS, how_to_list

OWNER = "owner"
OWNER_AT = "owner@"
NOBODY = "nobody"
NOBODYS = "nobody:"


@dataclass(frozen=True, slots=True)
class Caller:
    scope: str
    # The user's own token made the call. Only then may it waive or approve.
    in_person: bool = False
    admin: bool = False
    # The task whose turn made the call.
    turn_of: int | None = None
    # The call, or the work that made it, came from a peer.
    via_peer: bool = False
    # The peer that passed the call on.
    forwarded_by: str = ""
    # What the tasks that it starts hand on: see delegation/grants.py.
    grant: str = ""
    # Under a grant: the only tasks that it reaches. See tasks/kin.py.
    families: tuple[str, ...] = ()
    # Of a named user who called this node: their home, and the token with which the call goes there.
    home: str = ""
    token: str = field(default="", repr=False)

    @property
    def is_owner(self) -> bool:
        """This node's, in person."""
        return self.admin and self.scope == OWNER

    def require_admin(self, action: str) -> None:
        if not self.admin:
            raise PermissionDenied(f"only an admin, with their own credential, may {action}")

    def require_owner(self, action: str) -> None:
        if not self.is_owner:
            raise PermissionDenied(f"only this node's owner, with their own credential, may {action}")


def is_nobody(scope: str) -> bool:
    return scope.startswith(NOBODYS)


def acting_user(scope: str, node: str) -> str:
    """The name under which a scope's work goes to a peer. No peer accepts that of nobody."""
    if scope == OWNER:
        return OWNER_AT + node
    return scope if is_nobody(scope) else scope.partition(".")[0]


def claimed_name(scope: str, node: str) -> str:
    """The name under which a peer's task came here."""
    return scope.split(":", 2)[2] if is_nobody(scope) else acting_user(scope, node)


@functools.lru_cache(maxsize=256)
def user_name(scope: str, node: str) -> str:
    return "" if is_nobody(scope) else acting_user(scope, node)


def may_use(worker: Worker, user: str, *, via_peer: bool) -> bool:
    if via_peer and not worker.peers:
        return False
    users = worker.users[:]
    return "*" in users or user in users if user else NOBODY in users


def why_only_owners(worker: str, logins_inside: Sequence[str]) -> str:
    return f", whose turns can read a real login ({', '.join(logins_inside)}). {how_to_list(worker)}"


def require_use(worker: Worker, user: str, *, via_peer: bool) -> None:
    if not may_use(worker, user, via_peer=via_peer):
        peers = via_peer and not worker.peers
        if not (user or peers):
            raise PermissionDenied(
                f"{worker.handle} takes no work for nobody, since `workers.{worker.name}.users` does not list `nobody`",
                f"The owner of {worker.node} decides that.",
            )
        # In the message, since a task that a peer refuses keeps no remedy.
        bare = ", which has no sandbox (see `covey doctor` on its node)" if worker.sandbox == "none" else ""
        bare += ", whose sandbox is partial (see `covey doctor` on its node)" * (worker.sandbox == "partial")
        if worker.logins_inside and OWNERS in worker.users:
            bare = why_only_owners(worker.name, worker.logins_inside)
        raise PermissionDenied(
            f"{worker.handle} takes no work that comes through a peer"
            if peers
            else f"{user} may not use {worker.handle}{bare}",
            f"The owner of {worker.node} decides that with `workers.{worker.name}.{'peers' if peers else 'users'}`.",
        )
