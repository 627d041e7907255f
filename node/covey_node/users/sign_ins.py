"""Secrets that stand for a token for a while: sign-in links and browsers' sessions. None outlasts the process."""

import secrets
from dataclasses import dataclass, field

from covey_node.clock import Clock
from covey_node.users.tokens import token_digest

LINK_S = 5 * 60
SESSION_S = 7 * 24 * 3600
MAX_PER_USER = 20


@dataclass(frozen=True, slots=True)
class SignIn:
    token: str = field(repr=False)
    expires_at: float


class SignIns:
    """Bounded for each user, so that no one's sign-ins push out another's."""

    def __init__(self, clock: Clock, lifetime_s: float) -> None:
        self._clock, self._lifetime_s = clock, lifetime_s
        self._by_digest: dict[bytes, SignIn] = {}

    def open(self, token: str) -> str:
        now = self._clock.now()
        self._by_digest = {digest: held for digest, held in self._by_digest.items() if held.expires_at > now}
        own = [digest for digest, held in self._by_digest.items() if held.token == token]
        if len(own) == MAX_PER_USER:
            del self._by_digest[own[0]]
        secret = secrets.token_urlsafe(32)
        self._by_digest[token_digest(secret)] = SignIn(token, now + self._lifetime_s)
        return secret

    def find(self, secret: str) -> SignIn | None:
        held = self._by_digest.get(token_digest(secret))
        return held if held and held.expires_at > self._clock.now() else None

    def close(self, secret: str) -> SignIn | None:
        held = self.find(secret)
        self._by_digest.pop(token_digest(secret), None)
        return held
