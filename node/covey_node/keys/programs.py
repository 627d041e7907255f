"""Where each known program looks for its key, and how it is pointed at another base URL."""

import json
import re
from collections.abc import Callable, Mapping

from covey_node.keys import opencode
from covey_node.keys.loans import Loan, holds_secret, is_plain_url, parsed, table, texts
from covey_node.keys.providers import GATEWAY, KEY_VARIABLES, PROVIDERS
from covey_node.keys.secrets import SHORTEST_SECRET_CHARS

CLAUDE_LOGIN, CODEX_LOGIN = "claude/.credentials.json", "codex/auth.json"
GEMINI_LOGIN, GEMINI_VARIABLES = "gemini/.gemini/oauth_creds.json", "gemini/.gemini/.env"
LOGIN_FILES = (CLAUDE_LOGIN, CODEX_LOGIN, GEMINI_LOGIN, GEMINI_VARIABLES, opencode.LOGIN, *opencode.SETTINGS)

CODEX_SETTINGS = "codex/config.toml"
_JSON_VARIABLES = ("CODEX_CONFIG", opencode.CONTENT)
_DOTENV = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?([\w.-]+)(?:[ \t]*=|:[ \t])[ \t]*('[^']*'|"(?:\\.|[^"\\])*"|`[^`]*`|[^#\r\n]*)""", re.M
)
# Where each calls its models, and renews its login, when it holds the real one.
_OWN_HOSTS = {
    "claude": ("api.anthropic.com", "platform.claude.com"),
    "codex": ("api.openai.com", "chatgpt.com", "auth.openai.com"),
    "gemini": (
        *("generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "aiplatform.googleapis.com"),
        *("oauth2.googleapis.com", "www.googleapis.com"),
    ),
}


def lend(loan: Loan, program: str, *, agent: bool, swap: bool) -> Loan:
    """Puts stand-ins in the place of what can stay outside, and says what cannot.

    `program` is a preset's name, or nothing. Any secret of an `agent` may be its login.
    """
    given = dict(loan.env)
    if program == "codex":
        # Both may be left from the last turn, and would win over what this one is given.
        loan.files = dict.fromkeys((CODEX_LOGIN, CODEX_SETTINGS)) | loan.files
    present = [name for name, content in loan.files.items() if content and not name.endswith(".md")]
    # A file of unknown form may name another server, and the key must not go to the wrong one.
    clean = _SWAPS.get(program, _other)(loan) if swap and set(present) <= set(LOGIN_FILES) else []
    keys = [route.key for route in loan.routes.values() if len(route.key) >= SHORTEST_SECRET_CHARS]
    for name, value in loan.env.items():
        known = name in KEY_VARIABLES or name in _JSON_VARIABLES
        copied = any(key in value for key in keys)
        if copied or ((known or agent) and _variable_holds_secret(name, value)):
            loan.inside.append(name)
            loan.withheld.update([name] * (known or copied))
    loan.withheld.update(name for name, value in given.items() if loan.env[name] not in (value, loan.forwarder))
    for name in present:
        if (content := loan.files[name]) and (name not in clean or any(key.encode() in content for key in keys)):
            loan.inside.append(name)
    loan.endpoints = [url for url in _endpoints(loan, program) if url != loan.forwarder]
    return loan


def _variable_holds_secret(name: str, value: str) -> bool:
    if name in _JSON_VARIABLES:
        return holds_secret(parsed(value) or value)
    # Whoever passes a proxy or a mirror with its password has chosen to, and it is no login to a model.
    return "://" not in value and holds_secret(value, name)


def _endpoints(loan: Loan, program: str) -> list[str]:
    urls = [loan.url_of(provider) for provider in PROVIDERS.values() if any(map(loan.real, provider.key_variables))]
    if loan.inside:
        urls += [f"https://{host}" for host in _OWN_HOSTS.get(program, ())]
    if program == "opencode":
        urls += opencode.endpoints(loan)
    named = [*texts(parsed(loan.env.get("CODEX_CONFIG"))), *_dotenv(loan.files.get(GEMINI_VARIABLES)).items()]
    return urls + [text for name, text in named if name.lower().endswith("url")]


# Each of these returns the login files in which it has left no secret.


def _other(loan: Loan) -> list[str]:
    """A program that ignores the base URL would take the stand-in to the provider. Its owner says that it does not
    by giving it that variable."""
    for provider in PROVIDERS.values():
        if loan.env.get(provider.url_variable):
            loan.swap_variables(provider)
    return []


def _claude(loan: Loan) -> list[str]:
    provider, clean = PROVIDERS["anthropic"], []
    url, grant = loan.url_of(provider), table(parsed(loan.files.get(CLAUDE_LOGIN)), "claudeAiOauth")
    _other(loan)
    loan.swap_variables(provider)
    # Only a renewal is given the refresh token, and it needs the real login.
    if is_plain_url(url) and isinstance(token := grant.get("accessToken"), str) and not grant.get("refreshToken"):
        loan.put(CLAUDE_LOGIN, {"claudeAiOauth": grant | {"accessToken": loan.stand_in(token, provider, url)}})
        loan.env[provider.url_variable] = loan.forwarder
        clean.append(CLAUDE_LOGIN)
    if loan.env.get(provider.url_variable) == loan.forwarder:
        # Those calls go to Anthropic whatever the base URL is, where a stand-in is worth nothing.
        loan.env.setdefault("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
    return clean


def _codex(loan: Loan) -> list[str]:
    openai, written = PROVIDERS["openai"], loan.env.get("CODEX_CONFIG") or "{}"
    config, login = parsed(written), parsed(loan.files.get(CODEX_LOGIN))
    if (not config and written.strip() != "{}") or any(re.match(r"profile|model_providers\.", key) for key in config):
        return []
    chosen = str(loan.env.get("MODEL_PROVIDER") or config.get("model_provider") or "openai")
    own = table(config, "model_providers", chosen)
    place, setting, provider = (own, "base_url", GATEWAY) if own else (config, "openai_base_url", openai)
    url, clean = place.get(setting) or loan.url_of(openai), []
    if not is_plain_url(url) or not (own or chosen == "openai"):
        return []
    loan.swap(str(own.get("env_key", "")), provider, url)
    if isinstance(token := own.get("experimental_bearer_token"), str):
        own["experimental_bearer_token"] = loan.stand_in(token, provider, url)
    if not own or own.get("requires_openai_auth"):
        for name in openai.key_variables:
            loan.swap(name, provider, url)
        by_key = login.get("auth_mode") == "apikey" or not login.get("tokens")
        if by_key and isinstance(key := login.get("OPENAI_API_KEY"), str):
            loan.put(CODEX_LOGIN, {"auth_mode": "apikey", "OPENAI_API_KEY": loan.stand_in(key, provider, url)})
            clean.append(CODEX_LOGIN)
    if loan.routes:
        place[setting] = loan.forwarder
        loan.env["CODEX_CONFIG"] = json.dumps(config)
        if not own:
            loan.env[openai.url_variable] = loan.forwarder
            # Its list of models is fetched before any session, and so without CODEX_CONFIG.
            loan.files[CODEX_SETTINGS] = f'openai_base_url = "{loan.forwarder}"\n'.encode()
    if own:
        loan.swap_variables(openai)
    _other(loan)
    return clean


def _gemini(loan: Loan) -> list[str]:
    provider, in_file = PROVIDERS["google"], _dotenv(loan.files.get(GEMINI_VARIABLES))
    if (in_file | loan.env).get("GOOGLE_GENAI_USE_VERTEXAI") == "true":
        return []
    for name in (*provider.key_variables, provider.url_variable):
        if value := in_file.pop(name, ""):
            loan.env[name] = loan.env.get(name) or value
    if content := loan.files.get(GEMINI_VARIABLES):
        # Without its comments, in which an old key is often left.
        kept = [found[0] for found in _DOTENV.finditer(content.decode(errors="replace")) if found[1] in in_file]
        loan.files[GEMINI_VARIABLES] = "".join(f"{line}\n" for line in kept).encode()
    _other(loan)
    loan.swap_variables(provider)
    return [] if holds_secret(in_file) else [GEMINI_VARIABLES]


def _dotenv(content: bytes | None) -> dict[str, str]:
    found = _DOTENV.findall((content or b"").decode("utf-8-sig", errors="replace"))
    return {name: value.strip().strip("'\"`") for name, value in found}


_SWAPS: Mapping[str, Callable[[Loan], list[str]]] = {
    "claude": _claude,
    "codex": _codex,
    "gemini": _gemini,
    "opencode": opencode.swap,
}
