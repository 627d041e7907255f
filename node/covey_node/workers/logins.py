"""What a turn gets of the owner's login.

Most providers retire a refresh token once it is used, so a copy that renewed itself would log its owner out. A turn
therefore gets only the short-lived token, and `agents/acp/renewing.py` keeps the owner's own file fresh.
"""

import base64
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from covey_node.keys import opencode
from covey_node.keys.loans import parsed
from covey_node.keys.programs import CLAUDE_LOGIN, CODEX_LOGIN, GEMINI_LOGIN
from covey_node.workers.folders import Folders
from covey_node.workers.presets import preset_of
from covey_node.workers.settings import WorkerSettings

_GEMINI_KEY, _GEMINI_ACCOUNT = "gemini-api-key", "oauth-personal"


@dataclass(frozen=True, slots=True)
class Format:
    """A login file is a JSON object. Each object in it that has a refresh token is a grant."""

    refresh_key: str
    ends_at: Callable[[Mapping[str, Any]], float]
    # Changes a file and one of its grants so that the agent renews that grant at once.
    age: Callable[[dict[str, Any], dict[str, Any]], None]
    # The variables that make the whole file needless, or by name one of its entries.
    keys: tuple[str, ...] = ()
    entry_key: str = ""

    def grants(self, login: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
        for name, entry in login.items():
            if isinstance(entry, dict) and entry.get(self.refresh_key) and self.ends_at(entry):
                yield name, entry


def _from_ms(key: str) -> Callable[[Mapping[str, Any]], float]:
    return lambda grant: grant[key] / 1000 if isinstance(grant.get(key), int | float) else math.inf


def _from_jwt(grant: Mapping[str, Any]) -> float:
    try:
        return float(json.loads(base64.urlsafe_b64decode(grant["access_token"].split(".")[1] + "=="))["exp"])
    except (LookupError, ValueError, TypeError, AttributeError):
        return math.inf


def _age_codex(login: dict[str, Any], grant: dict[str, Any]) -> None:
    login["last_refresh"], grant["access_token"] = "2001-01-01T00:00:00Z", "spent"


FORMATS = {
    CLAUDE_LOGIN: Format(
        "refreshToken",
        _from_ms("expiresAt"),
        lambda _, grant: grant.update(expiresAt=1),
        keys=("CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    ),
    CODEX_LOGIN: Format("refresh_token", _from_jwt, _age_codex, keys=("CODEX_API_KEY", "OPENAI_API_KEY")),
    # A grant that ends at 0, as Copilot's does, is used as it is and never renewed.
    opencode.LOGIN: Format(
        "refresh", _from_ms("expires"), lambda _, grant: grant.update(expires=1), entry_key="{}_API_KEY"
    ),
    # Google's refresh tokens may be used again, and are under no key of this name.
    GEMINI_LOGIN: Format("", lambda _: 0, lambda _, __: None, keys=("GEMINI_API_KEY", "GOOGLE_API_KEY")),
}


def variables(worker: WorkerSettings) -> dict[str, str]:
    return {name: os.environ.get(name, "") for name in worker.pass_env} | worker.env


def originals(worker: WorkerSettings, folders: Folders) -> dict[str, Path]:
    """The owner's files that the worker needs, by their place in a session's folder."""
    env = variables(worker)
    return {
        name: path
        for name, written in worker.login.items()
        if (path := folders.path(written)).is_file() and not (name in FORMATS and any(map(env.get, FORMATS[name].keys)))
    }


def auth_method(worker: WorkerSettings, folders: Folders) -> str:
    """Gemini's depends on what there is now, not on what there was when the worker was added."""
    chosen = worker.auth_method
    if preset_of(worker.command, worker.env) != "gemini" or chosen not in (_GEMINI_KEY, _GEMINI_ACCOUNT):
        return chosen
    return _GEMINI_ACCOUNT if GEMINI_LOGIN in originals(worker, folders) else _GEMINI_KEY


def needed(name: str, content: bytes, worker: WorkerSettings) -> dict[str, Any]:
    """Without the entries that a key stands in for, and without Claude's logins to the owner's MCP servers."""
    env, entry_key = variables(worker), FORMATS[name].entry_key
    login = parsed(content).items()
    return {key: entry for key, entry in login if key != "mcpOAuth" and not env.get(entry_key.format(key.upper()))}


def lent(worker: WorkerSettings, folders: Folders) -> dict[str, bytes | None]:
    """What each of the session's login files is to hold. None for one that must not be there."""
    files: dict[str, bytes | None] = dict.fromkeys(worker.login)
    for name, original in originals(worker, folders).items():
        files[name] = content = original.read_bytes()
        if (form := FORMATS.get(name)) and parsed(content):
            login = needed(name, content, worker)
            for _, grant in form.grants(login):
                grant[form.refresh_key] = ""
            files[name] = json.dumps(login).encode()
    return files
