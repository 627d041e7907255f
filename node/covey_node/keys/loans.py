"""What a turn is lent of its owner's keys and logins. Working that out starts nothing, so it can also be foreseen."""

import json
import re
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from covey_node.keys.providers import Provider
from covey_node.keys.secrets import SHORTEST_SECRET_CHARS
from covey_node.workspaces import redaction

# In a loan that is only foreseen.
NO_FORWARDER = "http://forwarder.invalid"

_MARK = "covey-stand-in-"
# Claude Code tells its kinds of key apart by this.
_KIND = re.compile(r"sk-ant-[a-z]{3}\d\d-|")
_PLAIN_URL = re.compile(r"https?://(?:[\w.-]+|\[[\da-fA-F:.]+\])(?::\d{1,5})?(?:/[^\s?#{}]*)?", re.ASCII)
# These say where a secret is, and are none.
_POINTS_ELSEWHERE = re.compile(r"env_key|.*_env_var|env_http_headers")
_REFERENCE = re.compile(r"\{(?:env|file):[^}]*\}")


@dataclass(frozen=True, slots=True)
class Route:
    """What a stand-in stands for."""

    key: str = field(repr=False)
    # By the header that may carry the key: the only base URL to which it is sent.
    bases: Mapping[str, str]


@dataclass(slots=True, repr=False)
class Loan:
    """It begins with the real variables and login files, which are then changed in place."""

    # The worker's own variables.
    env: dict[str, str]
    # By their place in the session's folder. None for one that must not be there.
    files: dict[str, bytes | None]
    # The base URL that takes the stand-ins.
    forwarder: str = NO_FORWARDER
    routes: dict[str, Route] = field(default_factory=dict)
    # The variables and files in which the turn gets a real key or login.
    inside: list[str] = field(default_factory=list)
    # The variables that are for the worker's program alone, since their real values hold a model's key.
    withheld: set[str] = field(default_factory=set)
    # URLs that the program calls by itself.
    endpoints: list[str] = field(default_factory=list)
    # Files of the owner's from which a key was read.
    key_files: list[Path] = field(default_factory=list)

    def stand_in(self, key: str, provider: Provider, url: str) -> str:
        stand_in = f"{_KIND.findall(key)[0]}{_MARK}{secrets.token_hex(24)}"
        self.routes[stand_in] = Route(key.strip(), provider.bases(url))
        return stand_in

    def real(self, name: str) -> bool:
        """Whether the variable is set, and is no stand-in yet."""
        return bool(value := self.env.get(name)) and value not in self.routes

    def swap(self, name: str, provider: Provider, url: str) -> None:
        if self.real(name):
            self.env[name] = self.stand_in(self.env[name], provider, url)

    def swap_variables(self, provider: Provider) -> None:
        """For a program that goes by the provider's variable for the base URL."""
        url = self.url_of(provider)
        if is_plain_url(url) and any(map(self.real, provider.key_variables)):
            for name in provider.key_variables:
                self.swap(name, provider, url)
            self.env[provider.url_variable] = self.forwarder

    def url_of(self, provider: Provider) -> str:
        return self.env.get(provider.url_variable, "").strip() or provider.url

    def put(self, name: str, content: Mapping[str, Any]) -> None:
        self.files[name] = json.dumps(content).encode()


def is_plain_url(url: object) -> bool:
    """One to which the path of a call can be added."""
    return isinstance(url, str) and bool(_PLAIN_URL.fullmatch(url))


def parsed(content: bytes | str | None) -> dict[str, Any]:
    """Empty for what is no JSON object."""
    try:
        found = json.loads(content or "")
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def table(parent: Mapping[str, Any], *names: str) -> dict[str, Any]:
    """The object at this path of some settings, whatever their owner has written there."""
    for name in names:
        parent = child if isinstance(child := parent.get(name), dict) else {}
    return parent if isinstance(parent, dict) else {}


def merged(given: Any, over: Any) -> Any:
    if not (isinstance(given, dict) and isinstance(over, dict)):
        return over
    return given | {key: merged(given.get(key), value) for key, value in over.items()}


def holds_secret(settings: Any, name: str = "") -> bool:
    """Going by the names under which its values stand. When in doubt, it does."""
    for under, text in texts(settings, name):
        own = _REFERENCE.sub("", text)
        named = redaction.is_secret(under) and len(own) >= SHORTEST_SECRET_CHARS
        if _MARK not in own and (named or redaction.value(own) != own):
            return True
    return False


def texts(settings: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each text in some settings, with the name or the option that it is the value of."""
    match settings:
        case str():
            yield name, settings
        case dict():
            for key, part in settings.items():
                if not _POINTS_ELSEWHERE.fullmatch(key):
                    yield from texts(part, name if name.lower().endswith("headers") else key)
        case list():
            for before, part in zip(["", *settings], settings, strict=False):
                yield from texts(part, before if str(before).startswith("-") else name)
