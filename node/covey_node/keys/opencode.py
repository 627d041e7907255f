"""opencode's keys. It has many providers, and takes the key of each from its settings, its login file or a variable."""

import functools
import json
import os
import re
from pathlib import Path
from typing import Any

from covey_node.keys.loans import Loan, holds_secret, is_plain_url, merged, parsed, table, texts
from covey_node.keys.providers import GATEWAY, PROVIDERS
from covey_node.keys.secrets import NoKey, read_key

LOGIN = "data/opencode/auth.json"
# Later ones win.
SETTINGS, CONTENT = ("config/opencode/opencode.json", "config/opencode/opencode.jsonc"), "OPENCODE_CONFIG_CONTENT"

# The libraries whose calls the forwarder knows.
_LIBRARIES = re.compile(
    r"@ai-sdk/(openai-compatible|openai|anthropic|google|cerebras|deepseek|groq|mistral|togetherai|xai)"
    r"|@openrouter/ai-sdk-provider"
)
_STRING = r'("(?:\\.|[^"\\])*")'
_COMMENT, _LAST_COMMA = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.S), re.compile(rf"{_STRING}|,(?=\s*[}}\]])")
_VARIABLE, _FILE = re.compile(r"\{env:([^}]+)\}"), re.compile(r"\{file:((?:~/|/)[^}]+)\}")
_CATALOG = "https://models.opencode.ai"
# Where it takes a login to an account.
_ACCOUNT_HOSTS = {
    "openai": ("chatgpt.com", "auth.openai.com"),
    "github-copilot": ("api.githubcopilot.com", "api.github.com"),
}


def swap(loan: Loan) -> list[str]:
    """Returns the files in which it has left no secret."""
    documents, login = _documents(loan), parsed(loan.files.get(LOGIN))
    # Settings that cannot be read here may name other servers.
    if documents is None or loan.env.keys() & {"OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR"}:
        return []
    providers = table(_together(documents), "provider")
    pointed: dict[str, Any] = {}
    stand_ins: dict[str, str] = {}
    needed: set[str] = set()
    for name in dict.fromkeys([*providers, *login, *PROVIDERS]):
        own, entry, provider = table(providers, name), table(login, name), PROVIDERS.get(name, GATEWAY)
        variables = [text for _, text in texts(own.get("env"))] or [*provider.key_variables]
        written, url = table(own, "options").get("apiKey"), _url(loan, name, own)
        key = _resolved(loan, written) if written else entry.get("key") or _first(loan, variables)
        variables += _VARIABLE.findall(str(written))
        if not (url and key and isinstance(key, str) and entry.get("type", "api") == "api"):
            needed.update(variables)
            continue
        stand_in = loan.stand_in(key, provider, url)
        pointed[name] = {"options": {"apiKey": stand_in, "baseURL": loan.forwarder}}
        stand_ins |= {variable: stand_in for variable in variables if loan.env.get(variable)}
        for document in documents.values():
            for setting in ("apiKey", "baseURL"):
                table(document, "provider", name, "options").pop(setting, None)
        if entry:
            login[name] = {"type": "api", "key": stand_in}
    # Something else reads these, such as an MCP server, and it would not know where to take a stand-in.
    needed.update(_VARIABLE.findall(json.dumps(documents)))
    loan.env |= {variable: stand_in for variable, stand_in in stand_ins.items() if variable not in needed}
    if pointed:
        loan.env[CONTENT] = json.dumps(merged(documents.get(CONTENT, {}), {"provider": pointed}))
    for name in documents.keys() - {CONTENT}:
        loan.put(name, documents[name])
    clean = [name for name, document in documents.items() if not holds_secret(document)]
    if login:
        loan.put(LOGIN, login)
    is_read = bool(login) or (loan.files.get(LOGIN) or b"").strip() == b"{}"
    return clean + [LOGIN] * (is_read and login.keys() <= pointed.keys())


def endpoints(loan: Loan) -> list[str]:
    """Its list of models, and the providers and the MCP servers that it calls by itself."""
    settings, login = _together(_documents(loan) or {}), parsed(loan.files.get(LOGIN))
    urls = [_expanded(loan, text) for name, text in texts(settings) if name in ("baseURL", "api", "url")]
    for name in {*login, *table(settings, "provider")}:
        if table(login, name).get("type") == "oauth":
            urls += [f"https://{host}" for host in _ACCOUNT_HOSTS.get(name, ())]
        if name in PROVIDERS and not table(settings, "provider", name, "options").get("baseURL"):
            urls.append(PROVIDERS[name].url)
    # With no provider at all it takes its makers' free models.
    return [*(urls or [PROVIDERS["opencode"].url]), _CATALOG]


def _documents(loan: Loan) -> dict[str, dict[str, Any]] | None:
    """None if one is not JSON with comments."""
    written = {name: (loan.files.get(name) or b"").decode("utf-8-sig", errors="replace") for name in SETTINGS}
    documents = {}
    for name, text in (written | {CONTENT: loan.env.get(CONTENT, "")}).items():
        if text.strip():
            plain = _LAST_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text))
            documents[name] = parsed(plain)
            if not documents[name] and "".join(plain.split()) != "{}":
                return None
    return documents


def _together(documents: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return functools.reduce(merged, documents.values(), {})


def _url(loan: Loan, name: str, own: dict[str, Any]) -> str:
    """Where all calls of this provider go. Empty if that is not known, or if their form is not."""
    provider, models = PROVIDERS.get(name, GATEWAY), table(own, "models")
    overrides = [table(models, model, "provider") for model in models]
    libraries = [part["npm"] for part in (own, *overrides) if "npm" in part]
    # Any other name may be one of its own catalog's, with a library of its own.
    if not (libraries or name in PROVIDERS) or not all(_LIBRARIES.fullmatch(str(one)) for one in libraries):
        return ""
    if not (url := table(own, "options").get("baseURL")):
        if any("api" in override for override in overrides):
            return ""
        url = own.get("api") or (loan.url_of(provider) if name in ("anthropic", "openai") else provider.url)
        url = f"{url}{provider.version}" if url == provider.url else url
    return url if is_plain_url(url := _expanded(loan, str(url))) else ""


def _first(loan: Loan, variables: list[str]) -> str:
    return next(filter(None, map(loan.env.get, variables)), "")


def _expanded(loan: Loan, text: str) -> str:
    return _VARIABLE.sub(lambda found: loan.env.get(found[1], ""), text)


def _resolved(loan: Loan, written: object) -> str:
    """Empty for a key that cannot be had here."""
    if not isinstance(written, str):
        return ""
    if not (found := _FILE.fullmatch(written)):
        return "" if "{file:" in written else _expanded(loan, written)
    loan.key_files.append(Path(os.path.expanduser(found[1])))
    try:
        return read_key(str(loan.key_files[-1]), "", Path)
    except NoKey:
        return ""
