"""Turns a bearer token into a caller, for as long as it is good. Only digests of tokens are kept."""

import asyncio
import hashlib
import secrets
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from covey.errors import Unauthenticated
from covey.v1.node_pb2 import User
from covey_node.clock import Alarm, Clock
from covey_node.users.callers import OWNER, Caller
from covey_node.users.roster import Directory

T = TypeVar("T")


def new_token() -> str:
    return f"cvy_{secrets.token_urlsafe(32)}"


def token_digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


def unknown_token() -> Unauthenticated:
    return Unauthenticated("the token is missing, unknown, replaced, or was good only for a turn that has ended")


def _ended(user: User) -> Unauthenticated:
    when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(user.token_expires_at))
    return Unauthenticated(
        f"the token of {user.name} expired on {when}",
        f"An admin makes a new one with `covey user token {user.name} --expires WHEN`. Nothing is lost.",
        expired_at=user.token_expires_at,
    )


class Tokens:
    def __init__(self, directory: Directory, clock: Clock, owner_token: str) -> None:
        self._directory, self._clock = directory, clock
        self._local = {token_digest(owner_token): Caller(OWNER, in_person=True, admin=True)}
        # What waits under a named user's token, and which of that has been cancelled because the token ended.
        self._waiting: dict[asyncio.Task[Any], str] = {}
        self._cut_off: dict[asyncio.Task[Any], Unauthenticated] = {}
        self._next_end = Alarm(clock, self.review)
        # Told when the end date has passed of a token whose digest the roster still has.
        self.on_overdue: list[Callable[[], None]] = []
        directory.on_changed.append(self.review)

    def caller(self, token: str) -> Caller:
        return self._caller(token, token_digest(token))

    def named_user(self, token: str) -> Caller:
        """For a call that has come to its user's home, and goes no further."""
        user = self._user(token_digest(token))
        return Caller(self._directory.holders.scope_of(user.name), in_person=True, admin=user.admin, token=token)

    def bearer(self, authorization: str) -> Caller:
        return self.bearer_check(authorization)()

    def bearer_check(self, authorization: str) -> Callable[[], Caller]:
        """For a stream, which can outlast a turn or a user, and so must ask anew for each call."""
        scheme, _, token = authorization.partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        return partial(self._caller, token, token_digest(token))

    async def while_good(self, token: str, work: Callable[[], Awaitable[T]]) -> T:
        """Ends a wait or a stream with a refusal as soon as a named user's token ends. Others have no `token`."""
        task = asyncio.current_task()
        if not token or not task or task in self._waiting:
            return await work()
        self._user(token_digest(token))
        self._waiting[task] = token
        try:
            return await work()
        except asyncio.CancelledError:
            if task in self._cut_off and not task.uncancel():
                raise self._cut_off[task] from None
            raise
        finally:
            del self._waiting[task]
            self._cut_off.pop(task, None)

    def review(self) -> None:
        """At the start, when the roster has changed, and when an end date has come."""
        for token in set(self._waiting.values()):
            try:
                self._user(token_digest(token))
            except Unauthenticated:
                asyncio.get_running_loop().call_soon(self._cut, token)
        now, accounts = self._clock.now(), self._directory.accounts.values()
        ends = [each.user.token_expires_at for each in accounts if each.token_sha256 and each.user.token_expires_at]
        self._next_end.cancel()
        self._next_end.set(min((at for at in ends if at > now), default=float("inf")))
        if any(at <= now for at in ends):
            for listener in self.on_overdue:
                listener()

    def stop(self) -> None:
        self._next_end.cancel()

    def _cut(self, token: str) -> None:
        try:
            self._user(token_digest(token))
        except Unauthenticated as refusal:
            for task in [task for task, held in self._waiting.items() if held == token and task not in self._cut_off]:
                self._cut_off[task] = refusal
                task.cancel()

    def _caller(self, token: str, digest: bytes) -> Caller:
        if caller := self._local.get(digest):
            return caller
        user = self._user(digest)
        scope = self._directory.holders.scope_of(user.name)
        return Caller(scope, in_person=True, admin=user.admin, home=user.node, token=token)

    def _user(self, digest: bytes) -> User:
        if not (account := self._directory.account_by_token.get(digest)):
            raise unknown_token()
        user = account.user
        if (ends_at := user.token_expires_at) and (ends_at <= self._clock.now() or not account.token_sha256):
            raise _ended(user)
        return user

    def issue(self, caller: Caller) -> str:
        """A turn's token. It lives in memory, so none outlasts the node's process."""
        token = new_token()
        self._local[token_digest(token)] = caller
        return token

    def revoke(self, token: str) -> None:
        self._local.pop(token_digest(token), None)

    def any_issued(self) -> bool:
        return len(self._local) > 1
