"""The variables that lead programs to a proxy, and the settings that name a model endpoint or a package mirror."""

import contextlib
import functools
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from covey_node.workspaces.network.rules import entry, host_of, written

_OWN_LOOPBACK = "localhost,.localhost,127.0.0.1,::1,0.0.0.0"
_PROXY = re.compile(r"(https?|all|no)_proxy", re.IGNORECASE)
_URL = r"https?://[^\s\"'`,|;<>(){}\\]+"
# A worker is also given the addresses of its own development servers, and those must stay inside.
_MIRROR = r"(?<![a-z][-_])index|(?:pip|uv|extra|default|package).index|pypi|(?<!schema.)registr(?:y|ies)|mirror"
_MIRROR += r"|goproxy|gosumdb|find.links|dist.?(?:server|url)|update.root|download.(?:host|base)|binary.(?:host|site)"
_MIRROR += r"|(?:^--|conda.)channel|(?:poetry|maven).*repo(?!rt)|^hf_"
_MODEL = r"model|llm(?![a-z])|llama|(?<![a-z])x?ai(?![a-z])|openai|anthropic|claude|gemini|openrouter|cerebras|deepseek"
_MODEL += r"|groq|mistral|together|api.base$|(?-i:baseURL)"
# Under such a name, only the path tells a model's API from a project's own.
_PERHAPS_A_MODEL = re.compile(r"(?i)(?:base.?url|endpoint|gateway|provider)\S* https?://[^/]+/v1/?$")
_SITE = re.compile(r"(?i)(?:(?:cypress|playwright)(?!_download)|e2e|test|app|site|next_public|vite|react_app)_")
# What stands ahead of a mirror in a line of a settings file: its name, a scope, or the mark of a list or a map.
_AHEAD_OF_A_MIRROR = re.compile(
    rf"(?i){_MIRROR}|channel|repo(?!rt)|nexus|artifactory|^\W*(?:url\W*)?$|^\W*@|^\s+[\w-]+:\s\W*$"
)
_NO_SETTING = re.compile(r"(?m)(?:^|[ \t])[#;].*|<!--[\s\S]*?-->|<settings[^>]*>")


def leading_to(proxy: str, env: Mapping[str, str], *, behind_another: bool) -> dict[str, str]:
    """`env` with this proxy in the place of any other, also of one that a tool's settings file names."""
    both_cases = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), proxy) | {"no_proxy": _OWN_LOOPBACK}
    both_cases |= {"npm_config_proxy": proxy, "npm_config_https_proxy": proxy, "npm_config_noproxy": _OWN_LOOPBACK}
    ours = both_cases | {name.upper(): value for name, value in both_cases.items() if _PROXY.fullmatch(name)}
    ours |= dict.fromkeys(("CARGO_HTTP_PROXY", "YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"), proxy)
    # pip then takes no exception for its own loopback, so only where its settings may name the other.
    ours |= {"PIP_PROXY": proxy} if behind_another else {}
    ours["NODE_USE_ENV_PROXY"] = "1"
    ours["GIT_CONFIG_PARAMETERS"] = f"{env.get('GIT_CONFIG_PARAMETERS', '')} 'http.proxy'='{proxy}'".lstrip()
    # Java reads none of the usual variables.
    parts = urlsplit(proxy)
    keys = {"Host": parts.hostname, "Port": parts.port, "User": parts.username, "Password": parts.password}
    java = " ".join(f"-D{scheme}.proxy{k}={v}" for scheme in ("http", "https") for k, v in keys.items() if v)
    java += " -Djdk.http.auth.tunneling.disabledSchemes=" * bool(parts.password)
    ours["MAVEN_OPTS"] = f"{env.get('MAVEN_OPTS', '')} {java} -Daether.connector.http.useSystemProperties=true".lstrip()
    ours["GRADLE_OPTS"] = f"{env.get('GRADLE_OPTS', '')} {java}".lstrip()
    return {name: value for name, value in env.items() if name.lower() not in both_cases} | ours


def proxies_in(*layers: Mapping[str, str]) -> dict[str, str]:
    """By scheme. A later layer wins, and within one, lower case."""
    return {
        name.lower().removesuffix("_proxy"): layer[name]
        for layer in layers
        for name in sorted(filter(_PROXY.fullmatch, layer))
    }


@functools.lru_cache(256)
def proxy_variables_in(text: str) -> Mapping[str, str]:
    """What a settings file says of a proxy, as variables would say it."""
    found = re.findall(rf"(?im)^[ \t]*(?:(https?)[-_]?)?proxy[ \t=:\"']*({_URL})", text)
    return {f"{scheme.lower() or 'all'}_proxy": url for scheme, url in found}


def endpoints_in_variables(env: Mapping[str, str], *, models: bool) -> list[str]:
    """As entries of `reach`. A value may also be a whole file of settings."""
    found: list[str] = []
    for name, value in env.items():
        if name.upper() == "OLLAMA_HOST" and "://" not in value and models:
            value = f"http://{value}" + ":11434" * (not re.search(r":[0-9]+$", value))
        if "://" in value and not _SITE.match(name):
            is_named = _names_one(name, value, models=models)
            found += endpoints_in(value) if is_named else endpoints_in_words(value, models=models)
    return found


@functools.lru_cache(256)
def endpoints_in_words(text: str, *, models: bool) -> tuple[str, ...]:
    """Of a command, in which an option or a variable says what the URL after it is."""
    text = re.sub(r"(\b(?:pip[\d.]*|uv)\s[^\n;&|]{0,500}\s)-i\b", r"\1--index", text.replace("\\\n", " "))
    text = re.sub(r"\bset\s+", "--", text)
    given = re.findall(rf"(?<![\w-])(-[\w.@:-]{{1,64}}|[\w-]{{1,64}}(?=[\"']?\s*[=:]))[\s\"'=:]+({_URL})", text)
    return endpoints_in(" ".join(url for name, url in given if _names_one(name, url, models=models)))


@functools.lru_cache(256)
def mirrors_in(text: str) -> tuple[str, ...]:
    """Of a toolchain's settings file, which may also name the owner's other services."""
    lines = _NO_SETTING.sub("", text).splitlines()
    return endpoints_in(" ".join(line for line in lines if _AHEAD_OF_A_MIRROR.search(re.split(_URL, line)[0])))


@functools.lru_cache(256)
def endpoints_in(text: str) -> tuple[str, ...]:
    """Of each URL."""
    found = []
    for url in re.findall(_URL, text):
        with contextlib.suppress(ValueError):
            parts = urlsplit(url)
            where = written(host_of(parts.hostname or ""), parts.port or (443 if parts.scheme == "https" else 80))
            found += [where] * bool(entry(where))
    return tuple(found)


def _names_one(name: str, url: str, *, models: bool) -> bool:
    if re.search(_MIRROR, name, re.IGNORECASE):
        return True
    return models and bool(re.search(_MODEL, name, re.IGNORECASE) or _PERHAPS_A_MODEL.search(f"{name} {url}"))
