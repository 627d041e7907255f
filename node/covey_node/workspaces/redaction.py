"""Takes the secrets out of a toolchain's variables and settings files, and leaves what they mean."""

import re
import subprocess
import tomllib
from collections.abc import Callable, Iterator
from typing import Any

from covey.shortage import raise_if_shortage

_SECRET_NAME = re.compile(
    r"token|pass(?:word|wd|phrase)|pass$|secret|auth(?!or)|authorization|credential|username|header|cookie"
    r"|(?:api|access|private|oauth).?key|(?:^|[^a-z])(?:key|otp|pwd)$",
    re.IGNORECASE,
)
# The name of a scope or an index may be any word, as in `@auth0:registry`.
_NAMES_A_PLACE = re.compile(r":registry$|^CARGO_REGISTRIES_.*_INDEX$", re.IGNORECASE)
# The user goes with the password, since a token is often given as one. For ssh it is only an account.
_LOGIN_IN_URL = re.compile(r"(?<!ssh)://[^\s/]*@|://[^\s/:\[]*:(?!//|\d+(?:[/,|\s]|$))(?:(?!://)\S)*@")
_CONDA_TOKEN = re.compile(r"(://[^\s/]+)/t/[\w-]+(?=/)")
# A proxy may be written with no scheme.
_LOGIN_BEFORE_HOST = re.compile(r"""(?<![^\s="'])[^\s/:="']+:[^\s/]*@(?=[\w.-]+:\d)""")
_PARAMETER = re.compile(r"""(?:(?<=[?&\s"'])|^)([\w.-]+)=("[^"]*"|'[^']*'|[^\s&"']*)""")
_SETTING = re.compile(r"""\s*(?:export\s+)?["']?([^\s="']*)""")
_XML_SECRET = re.compile(
    r"<!--.*?-->|<([\w.-]*(?:token|password|passphrase|secret|username|headers|key))>.*?</\1>",
    re.IGNORECASE | re.DOTALL,
)
_GIT_TIMEOUT_S = 10


def is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _NAMES_A_PLACE.search(name)


def value(text: str) -> str:
    """Without the logins in its URLs, and without such parts as `?token=…` or `-Dhttp.proxyPassword=…`."""
    text = _LOGIN_BEFORE_HOST.sub("", _CONDA_TOKEN.sub(r"\1", _LOGIN_IN_URL.sub("://", text)))
    return _PARAMETER.sub(lambda part: "" if is_secret(part[1]) else part[0], text)


def may_hold_secret(text: str) -> bool:
    """Comments count: an old token is often left in one."""
    return value(text) != text or any(map(_SECRET_NAME.search, re.findall(r"[\w-]+", text)))


def lines(text: str) -> str:
    """One setting a line, which may go on in lines that are indented further: npmrc, pip.conf, go's env."""
    kept, dropped_at = [], None
    for line in text.splitlines():
        depth = len(line) - len(line.lstrip())
        if line.lstrip().startswith(("#", ";")) or (dropped_at is not None and depth > dropped_at):
            continue
        name = _SETTING.findall(line)[0].rstrip(":")
        if "://" in name or not is_secret(name):
            dropped_at = None
            kept.append(value(re.sub(r"\s[#;].*", "", line)))
        else:
            dropped_at = depth if line.rstrip().endswith(("=", ":", "\\")) else None
    return "".join(f"{line}\n" for line in kept)


def toml(text: str) -> str:
    import tomlkit  # Only a file with a secret needs it.

    return tomlkit.dumps(_tree(tomllib.loads(text)))


def yaml(text: str) -> str:
    import yaml

    try:
        return yaml.safe_dump(_tree(yaml.safe_load(text) or {}))
    except yaml.YAMLError as error:
        raise_if_shortage(error)
        raise ValueError from error


def xml(text: str) -> str:
    """Maven's settings, where logins have elements of their own."""
    return _LOGIN_IN_URL.sub("://", _XML_SECRET.sub("", text))


def nothing(text: str) -> str:
    """For a file that holds only logins."""
    return ""


def git(text: str) -> str:
    kept = []
    for name, setting in without_git_secrets(git_settings(text)):
        section, _, rest = name.partition(".")
        subsection, _, key = rest.rpartition(".")
        kept.append(f"[{section} {_quoted(subsection)}]" if subsection else f"[{section}]")
        kept.append(f"\t{key} = {_quoted(setting)}")
    return "".join(f"{line}\n" for line in kept)


def git_settings(text: str) -> Iterator[tuple[str, str]]:
    """As git itself reads them, without following includes."""
    argv = ["git", "config", "--file", "-", "--no-includes", "--list", "--null"]
    try:
        listed = subprocess.run(
            argv,
            input=text,
            cwd="/",
            capture_output=True,
            check=True,
            errors="surrogateescape",
            timeout=_GIT_TIMEOUT_S,
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise_if_shortage(error)
        raise ValueError from error
    for entry in listed.stdout.split("\0")[:-1]:
        name, has_value, setting = entry.partition("\n")
        yield name, setting if has_value else "true"


def without_git_secrets(settings: Iterator[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    for name, setting in settings:
        if not (name.startswith("credential.") or is_secret(name.rpartition(".")[2])):
            yield value(name), value(setting)


Cleaner = Callable[[str], str]


def _tree(data: Any) -> Any:
    match data:
        case dict():
            return {
                value(str(name)): _tree(part)
                for name, part in data.items()
                if not is_secret(str(name)) or _is_a_section(str(name), part)
            }
        case list():
            return [_tree(part) for part in data]
        case str():
            return value(data)
    return data


def _is_a_section(name: str, part: object) -> bool:
    """A registry, a scope or a crate can have any name, such as `auth0`."""
    return isinstance(part, dict) and "value" not in part and not re.search("pypi-token|header", name, re.IGNORECASE)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
