"""Turns a bearer token into a caller. Only digests of tokens are kept."""

import hashlib
import secrets
from collections.abc import Callable
from functools import partial

from covey.errors import Unauthenticated
from covey.v1.node_pb2 import User
from covey_node.users.callers import OWNER, Caller
from covey_node.users.roster import Directory


def new_token() -> str:
    return f"cvy_{secrets.token_urlsafe(32)}"


def token_digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


class Tokens:
    def __init__(self, directory: Directory, owner_token: str) -> None:
        self._directory = directory
        self._local = {token_digest(owner_token): Caller(OWNER, in_person=True, admin=True)}

    def caller(self, token: str) -> Caller:
        return self._caller(token, token_digest(token))

    def named_user(self, token: str) -> Caller:
        """For a call that has come to its user's home, and goes no further."""
        user = self._user(token_digest(token))
        return Caller(self._directory.holders.scope_of(user.name), in_person=True, admin=user.admin)

    def bearer(self, authorization: str) -> Caller:
        return self.bearer_check(authorization)()

    def bearer_check(self, authorization: str) -> Callable[[], Caller]:
        """For a stream, which can outlast a turn or a user, and so must ask anew for each call."""
        scheme, _, token = authorization.partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        return partial(self._caller, token, token_digest(token))

    def _caller(self, token: str, digest: bytes) -> Caller:
        if caller := self._local.get(digest):
            return caller
        user = self._user(digest)
        scope = self._directory.holders.scope_of(user.name)
        return Caller(scope, in_person=True, admin=user.admin, home=user.node, token=token)

    def _user(self, digest: bytes) -> User:
        if account := self._directory.account_by_token.get(digest):
            return account.user
        raise Unauthenticated("the token is missing, unknown, or was good only for a turn that has ended")

    def issue(self, caller: Caller) -> str:
        """A turn's token. It lives in memory, so none outlasts the node's process."""
        token = new_token()
        self._local[token_digest(token)] = caller
        return token

    def revoke(self, token: str) -> None:
        self._local.pop(token_digest(token), None)

    def any_issued(self) -> bool:
        return len(self._local) > 1
