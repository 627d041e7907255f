"""Turns a bearer token into a caller. Only digests of tokens are kept."""

import hashlib
import secrets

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
        if caller := self._local.get(token_digest(token)):
            return caller
        user = self._user(token)
        return Caller(user.name, in_person=True, admin=user.admin, home=user.node, token=token)

    def named_user(self, token: str) -> Caller:
        """For a call that has come to its user's home, and goes no further."""
        user = self._user(token)
        return Caller(user.name, in_person=True, admin=user.admin)

    def _user(self, token: str) -> User:
        if account := self._directory.account_by_token.get(token_digest(token)):
            return account.user
        raise Unauthenticated("the token is missing, unknown, or was good only for a turn that has ended")

    def bearer(self, authorization: str) -> Caller:
        scheme, _, token = authorization.partition(" ")
        return self.caller(token.strip() if scheme.lower() == "bearer" else "")

    def issue(self, caller: Caller) -> str:
        """A turn's token. It lives in memory, so none outlasts the node's process."""
        token = new_token()
        self._local[token_digest(token)] = caller
        return token

    def revoke(self, token: str) -> None:
        self._local.pop(token_digest(token), None)

    def any_issued(self) -> bool:
        return len(self._local) > 1
