"""Puts the worker's token where the agent's card asks for it."""

import base64
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import quote, quote_plus

import httpx
from a2a.types import a2a_pb2 as a2a

TURNED_AWAY = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_MOST_WAYS = 4


@dataclass(frozen=True, slots=True)
class _Way:
    location: str
    name: str
    value: str

    def applied(self, request: httpx.Request) -> httpx.Request:
        url, headers = request.url, request.headers.copy()
        if self.location == "query":
            url = url.copy_set_param(self.name, self.value)
        elif self.location == "cookie":
            headers["Cookie"] = "; ".join(filter(None, (headers.get("Cookie"), f"{self.name}={self.value}")))
        else:
            headers[self.name] = self.value
        return httpx.Request(request.method, url, headers=headers, stream=request.stream, extensions=request.extensions)


class Credentials(httpx.Auth):
    """A token does not say which of a card's schemes it is for, so each is tried while the agent turns it away."""

    def __init__(self, token: str, card: a2a.AgentCard) -> None:
        choices = _choices(card)
        # One token cannot meet several schemes at once, but a proxy on the way may see to the others.
        ways = [way for names in choices for name in names for way in _ways(card.security_schemes.get(name), token)]
        self._ways = list(dict.fromkeys(ways))[:_MOST_WAYS] or [_bearer(token)]

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        for way in list(self._ways):
            if (yield way.applied(request)).status_code not in TURNED_AWAY:
                self._ways = [way]
                return


def spellings(token: str) -> list[str]:
    """All the forms in which it may be sent, and so come back."""
    return [token, quote(token, safe=""), quote_plus(token), _basic(token)]


def demands(card: a2a.AgentCard) -> str:
    """What the card asks for, in words."""
    return ", or ".join(" with ".join(_named(card.security_schemes.get(n)) for n in names) for names in _choices(card))


def _choices(card: a2a.AgentCard) -> list[list[str]]:
    required = [sorted(requirement.schemes) for requirement in card.security_requirements if requirement.schemes]
    return required or [[name] for name in sorted(card.security_schemes)]


def _ways(scheme: a2a.SecurityScheme | None, token: str) -> Iterator[_Way]:
    if scheme is None or scheme.HasField("mtls_security_scheme"):
        return
    key, http = scheme.api_key_security_scheme, scheme.http_auth_security_scheme.scheme
    if key.name:
        yield _Way(key.location.lower(), key.name, token)
        # Cards often declare a bearer token in this way.
        if key.name.lower() == "authorization":
            yield _bearer(token)
    elif http.lower() == "basic":
        yield _Way("header", "Authorization", f"Basic {_basic(token)}")
    elif http.lower() in ("", "bearer"):
        yield _bearer(token)
    else:
        yield _Way("header", "Authorization", f"{http} {token}")


def _bearer(token: str) -> _Way:
    return _Way("header", "Authorization", f"Bearer {token}")


def _basic(token: str) -> str:
    """From `user:password`. Without a colon it is encoded already."""
    return base64.b64encode(token.encode()).decode() if ":" in token else token


def _named(scheme: a2a.SecurityScheme | None) -> str:
    if scheme is None:
        return "a scheme that it does not declare"
    match scheme.WhichOneof("scheme"):
        case "api_key_security_scheme":
            return f"a key in the {scheme.api_key_security_scheme.location} {scheme.api_key_security_scheme.name}"
        case "http_auth_security_scheme":
            return f"HTTP {scheme.http_auth_security_scheme.scheme} authentication"
        case "mtls_security_scheme":
            return "a client certificate, which Covey cannot present"
    return "an OAuth access token"
