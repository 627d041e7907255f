"""The variables that lead programs to a proxy, and those that name the machine's own."""

import functools
import os
import re
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

_OWN_LOOPBACK = "localhost,.localhost,127.0.0.1,127.0.0.0/8,::1,0.0.0.0"
_PROXY = re.compile(r"(https?|all|no)_proxy", re.IGNORECASE)
_PROXY_SETTING = re.compile(
    r"""(?im)^[ \t]*(?:npm_config_|pip_|cargo_|yarn_)?(?:(https?|no)[-_]?)?proxy[ \t=:][ \t=:"']*([\w.*][^\s"']*)"""
)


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


def machines_proxies(env: Mapping[str, str], settings_files: Iterable[str]) -> dict[str, str]:
    """Those of the node's variables and `env`, or else those that only a package manager is told of."""
    usual = proxies_in(os.environ, env)
    if any(url for scheme, url in usual.items() if scheme != "no"):
        return usual
    tools = (f"{name}={each[name]}" for each in (os.environ, env) for name in each if name[-5:].lower() == "proxy")
    return usual | proxies_in(*map(_as_variables, (*settings_files, *tools)))


@functools.lru_cache(256)
def _as_variables(settings: str) -> Mapping[str, str]:
    """`false` and `null` name none."""
    found = _PROXY_SETTING.findall(settings)
    return {f"{kind.lower() or 'all'}_proxy": value for kind, value in found if re.search("[.:]", value)}
