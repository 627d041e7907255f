"""The variables that lead programs to a proxy, and the settings that name a model endpoint or a package mirror."""

import contextlib
import functools
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from covey_node.workspaces.network.rules import entry, host_of, written

_OWN_LOOPBACK = "localhost,.localhost,127.0.0.1,::1,0.0.0.0"
_PROXY = re.compile(r"(https?|all|no)_proxy", re.IGNORECASE)
_NAMES_A_PROXY = r"^[ \t]*(?:(https?)[-_]?)?proxy\b"
_URL = r"https?://[^\s\"'`,|;<>(){}\\]+"
# A worker is also given the addresses of its own development servers, and those must stay inside.
_MIRROR = r"index|registr|mirror|goproxy|gosumdb|find.links|dist.server|update.root|download|channel|repositor|hf_"
_MODEL = r"model|llm|(?<![a-z])ai(?![a-z])|openai|ollama|provider|gateway|endpoint|api.(base|url|host)"
_MODEL += r"|[-_]base.?url|(?-i:baseURL)"
_SITE = re.compile(r"(cypress|playwright|e2e|test|app|site|next_public|vite|react_app)_", re.IGNORECASE)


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
    found = re.findall(rf"(?im){_NAMES_A_PROXY}[ \t=:\"']*({_URL})", text)
    return {f"{scheme.lower() or 'all'}_proxy": url for scheme, url in found}


def endpoints_in_variables(env: Mapping[str, str], *, models: bool) -> list[str]:
    """As entries of `reach`. A value may also be a whole file of settings."""
    found: list[str] = []
    for name, value in env.items():
        if name.upper() == "OLLAMA_HOST" and "://" not in value and models:
            value = f"http://{value}" + ":11434" * (not re.search(r":[0-9]+$", value))
        if "://" in value and not _SITE.match(name):
            found += endpoints_in(value) if _naming(models).search(name) else endpoints_in_words(value, models=models)
    return found


@functools.lru_cache(256)
def endpoints_in_words(text: str, *, models: bool) -> tuple[str, ...]:
    """Of a command, in which an option or a variable says what the URL after it is."""
    given = re.findall(rf"(?<![\w-])([\w-]{{1,64}})[\"']?\s*[=: ]\s*[\"']?({_URL})", text)
    named = (url for name, url in given if name == "-i" or _naming(models).search(name))
    return endpoints_in(" ".join(named))


@functools.lru_cache(256)
def endpoints_in(text: str) -> tuple[str, ...]:
    """Of a settings file: each URL in it but those of comments and proxies."""
    found = []
    for url in re.findall(_URL, re.sub(rf"(?im)(^[ \t]*[#;]|{_NAMES_A_PROXY}).*$", "", text)):
        with contextlib.suppress(ValueError):
            parts = urlsplit(url)
            where = written(host_of(parts.hostname or ""), parts.port or (443 if parts.scheme == "https" else 80))
            found += [where] * bool(entry(where))
    return tuple(found)


@functools.cache
def _naming(models: bool) -> re.Pattern[str]:
    return re.compile(f"{_MIRROR}|{_MODEL}" if models else _MIRROR, re.IGNORECASE)
