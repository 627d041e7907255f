"""Finds the package mirrors and model endpoints that settings name, as entries of `reach`.

Only the names that a known tool reads count. Any other URL may be that of a server which the task itself starts, and
the machine's service at that port must not answer in its place.
"""

import contextlib
import functools
import re
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from covey_node.workspaces.network.rules import entry, host_of, written

_URL = r"https?://[^\s\"'`,|;<>(){}\\]+"
_MIRROR_VARIABLE = r"""(?i:
    (?:pip|pipenv|uv|poetry|pdm|npm_config|pnpm|yarn|bun_config|corepack|cargo|conda|nvm|fnm|mise)_
    \w{0,64}(?:index|find_links|pypi|repositories|registry|mirror|channel|dist_?url|binary_(?:host|site))\w*+
    |goproxy|gosumdb|rustup_(?:dist_server|update_root)|hf_endpoint
    |playwright_\w*download_host|(?:cypress_download|electron)_mirror)"""
_MODEL_VARIABLE = r"""(?i:
    (?:aider_|azure_|google_)?
    (?:openai|anthropic|gemini|openrouter|cerebras|deepseek|groq|mistral|together|xai|ollama|lm_studio|litellm|llm)_
    (?:bedrock_|vertex_|foundry_|proxy_)?(?:base_url|api_base|endpoint|host))"""
# Each is an option too.
_MIRROR_SETTING = r"(?:extra-)?index[-_]url|default-index|find[-_]links|(?:@[\w.-]+:)?registry"
_MIRROR_IN_COMMAND = rf"""{_MIRROR_VARIABLE}=|(?:--|set\s+(?:global\.)?)(?:{_MIRROR_SETTING})"""
_MODEL_IN_COMMAND = rf"{_MODEL_VARIABLE}=|--openai-api-base|model_providers\.[\w-]+\.base_url"
# Other programs, such as curl, have these options too.
_WHILE_INSTALLING = re.compile(
    rf"\b(?:install|add|sync)\s[^\n;&|]{{0,500}}?(?<=\s)(?:-i|--index|--channel)[\s\"'=]+({_URL})"
)
# A value may go on in deeper lines, or as a list.
_IN_FILE = re.compile(
    rf"""^(?P<depth>[ \t]*+)(?:.*[{{,][ \t]*+)?["']?(?:(?:registries|source)\.[\w-]+\.)?
    (?:{_MIRROR_SETTING}|{_MIRROR_VARIABLE}|index|url|@[\w.-]+|npmRegistryServer|(?:\w+_)?channels|channel_alias
    |disturl|[a-z\d_.-]{{0,64}}(?:mirror|binary[-_](?:host|site))[a-z_-]*+)["']?[ \t=:]
    (?P<value>.*(?:\n(?P=depth)[ \t-](?![ \t]*[\w.-]+[ \t]*=).*)*)|<url>(?P<element>[^<]*)""",
    re.MULTILINE | re.VERBOSE,
)
_COMMENT = re.compile(r"(?m)(?:^|[ \t])[#;].*|<!--[\s\S]*?-->")


def in_variables(env: Mapping[str, str], *, models: bool) -> list[str]:
    values = []
    for name, value in env.items():
        if models and name == "OLLAMA_HOST" and "://" not in value:
            values.append(f"http://{value}" + ":11434" * (not re.search(r":[0-9]+$", value)))
        elif models and name in ("CODEX_CONFIG", "OPENCODE_CONFIG_CONTENT"):
            values += re.findall(rf'(?:baseURL|base_url)"\s*:\s*"({_URL})', value)
        elif "://" in value and re.fullmatch(_MIRROR_VARIABLE + f"|{_MODEL_VARIABLE}" * models, name, re.VERBOSE):
            values.append(value)
    return of_urls(values)


@functools.lru_cache(256)
def in_command(text: str, *, models: bool) -> tuple[str, ...]:
    text, names = text.replace("\\\n", " "), _MIRROR_IN_COMMAND + f"|{_MODEL_IN_COMMAND}" * models
    given = re.findall(rf"""(?<![\w-])(?:{names})[\s"'=]*({_URL})""", text, re.VERBOSE)
    return tuple(of_urls([*_WHILE_INSTALLING.findall(text), *given]))


@functools.lru_cache(256)
def in_settings_file(text: str) -> tuple[str, ...]:
    """A toolchain's, which may also name the machine's proxy and the owner's other services."""
    return tuple(
        of_urls(found["value"] or found["element"] or "" for found in _IN_FILE.finditer(_COMMENT.sub("", text)))
    )


def of_urls(texts: Iterable[str]) -> list[str]:
    found = []
    for url in re.findall(_URL, " ".join(texts)):
        with contextlib.suppress(ValueError):
            parts = urlsplit(url)
            where = written(host_of(parts.hostname or ""), parts.port or (443 if parts.scheme == "https" else 80))
            found += [where] * bool(entry(where))
    return found
