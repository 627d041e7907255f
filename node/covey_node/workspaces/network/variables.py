"""The variables that lead programs to a proxy, and those that name the machine's own."""

import functools
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

_OWN_LOOPBACK = "localhost,.localhost,127.0.0.1,::1,0.0.0.0"
_PROXY = re.compile(r"(https?|all|no)_proxy", re.IGNORECASE)
URL = r"https?://[^\s\"'`,|;<>(){}\\]+"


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
    found = re.findall(rf"(?im)^[ \t]*(?:(https?)[-_]?)?proxy[ \t=:\"']*({URL})", text)
    return {f"{scheme.lower() or 'all'}_proxy": url for scheme, url in found}
