"""Shows a sandbox the toolchains' settings files where they always are, without their secrets."""

import functools
import hashlib
import os
import pwd
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from covey.shortage import raise_if_shortage, unless_shortage
from covey_node.workspaces import planting, redaction
from covey_node.workspaces.offers import Offer, gathered
from covey_node.workspaces.toolchains import mirrors
from covey_node.workspaces.toolchains.environment import AUTHORITIES, located

_CARGO_ELSEWHERE = re.compile(r"^\s*(?:build\.)?(?:target|build)-dir\s*=.*$", re.MULTILINE)
_RUSTUP_UPDATING = re.compile(r"^auto_self_update.*$", re.MULTILINE)
# Certificate authorities, and the files that git cannot do without.
_NEEDED_IN_FILE = re.compile(
    r"^\s*(?:cafile|cert|(?:ssl)?ca(?:info|path)|httpsCaFilePath|ssl_verify|(?:excludes|attributes)file|hookspath"
    r"""|template(?:dir)?)\s*[=: ]\s*["']?([/~][^"'\r\n]*)""",
    re.IGNORECASE | re.MULTILINE,
)
# A file whose variable is not set is passed over.
_SETTINGS_FILES: Mapping[redaction.Cleaner, str] = {
    redaction.lines: """~/.npmrc $NPM_CONFIG_USERCONFIG $NPM_CONFIG_GLOBALCONFIG $NPM_CONFIG_PREFIX/etc/npmrc /etc/npmrc
        ~/.yarnrc $XDG_CONFIG_HOME/pnpm/rc ~/.pip/pip.conf $XDG_CONFIG_HOME/pip/pip.conf $PIP_CONFIG_FILE /etc/pip.conf
        /etc/xdg/pip/pip.conf $VIRTUAL_ENV/pip.conf $XDG_CONFIG_HOME/go/env $GOENV ~/.gradle/gradle.properties""",
    redaction.toml: """$XDG_CONFIG_HOME/uv/uv.toml $UV_CONFIG_FILE /etc/uv/uv.toml $XDG_CONFIG_HOME/pypoetry/config.toml
        $POETRY_CONFIG_DIR/config.toml $XDG_CONFIG_HOME/pdm/config.toml ~/.bunfig.toml $XDG_CONFIG_HOME/mise/config.toml
        ~/.cargo/config.toml ~/.cargo/config $CARGO_HOME/config.toml $CARGO_HOME/config""",
    redaction.yaml: "~/.yarnrc.yml $XDG_CONFIG_HOME/pnpm/config.yaml ~/.condarc $CONDARC $CONDA_ROOT/.condarc",
    redaction.xml: "~/.m2/settings.xml /etc/maven/settings.xml",
    redaction.git: "~/.gitconfig $XDG_CONFIG_HOME/git/config $GIT_CONFIG_GLOBAL /etc/gitconfig $GIT_CONFIG_SYSTEM",
    redaction.nothing: """~/.cargo/credentials.toml ~/.cargo/credentials $CARGO_HOME/credentials.toml
        $CARGO_HOME/credentials $XDG_CONFIG_HOME/pypoetry/auth.toml $POETRY_CONFIG_DIR/auth.toml
        $XDG_CONFIG_HOME/pnpm/auth.ini $XDG_DATA_HOME/uv/credentials/credentials.toml""",
}
_MAX_SETTINGS_FILES = 200
_AUTHORITIES = frozenset(AUTHORITIES.split())


@dataclass(frozen=True, slots=True)
class _Settings:
    # None if it has nothing to take out.
    cleaned: str | None
    text: str
    # For the node alone.
    with_secrets: str = field(repr=False)
    includes: tuple[str, ...]
    needs: tuple[str, ...]
    mirrors: tuple[str, ...]
    is_gits: bool


def needed(
    copies: Path, env: Mapping[str, str], distrusted: tuple[str, ...]
) -> tuple[tuple[Offer, ...], dict[Path, Path]]:
    """What a sandbox with `env` must show; and the files for which it shows a copy, kept in `copies`."""
    settings = dict(_settings_files())
    texts = {path: found.cleaned for path, found in settings.items() if found.cleaned is not None} | _for_rustup()
    texts |= _for_a_directory_account()
    replaced = {Path(path): _stored(copies, text) for path, text in texts.items()}
    shown = (
        *(path for path, found in settings.items() if found.cleaned is None),
        *(path for found in settings.values() for path in found.needs),
        *(path for name, text in env.items() if name.upper() in _AUTHORITIES for path in text.split(os.pathsep)),
        *(located(f"$XDG_CONFIG_HOME/git/{name}") for name in ("ignore", "attributes")),
    )
    local = mirrors.of(env, (path for found in settings.values() for path in found.mirrors), distrusted)
    return (gathered(_show_all, shown, distrusted=distrusted), local), replaced


def _show_all(offer: Offer, paths: Iterable[str]) -> None:
    for path in paths:
        offer.show(path)


def package_settings() -> list[str]:
    """The texts that may name a mirror or a proxy, with its login. Git's and Gradle's name other hosts."""
    return [file.with_secrets for path, file in _settings_files() if not (file.is_gits or path.endswith(".properties"))]


def with_secrets() -> list[Path]:
    return [Path(path) for path, found in _settings_files() if found.cleaned is not None]


def read(path: str, clean: redaction.Cleaner) -> _Settings:
    facts = os.stat(path)
    return _read_version(path, clean, (facts.st_ino, facts.st_size, facts.st_ctime_ns))


def _settings_files() -> Iterator[tuple[str, _Settings]]:
    waiting = [(located(path), clean) for clean, paths in _SETTINGS_FILES.items() for path in paths.split()]
    seen: set[str] = set()
    for path, clean in waiting:
        if path in seen or len(seen) > _MAX_SETTINGS_FILES or not os.path.isfile(path):
            continue
        seen.add(path)
        try:
            found = read(path, clean)
        except OSError as error:
            raise_if_shortage(error)
            continue
        waiting += ((included, clean) for included in found.includes)
        yield path, found


@functools.lru_cache(256)
def _read_version(path: str, clean: redaction.Cleaner, version: object) -> _Settings:
    text = Path(path).read_text("utf-8-sig", "surrogateescape")
    usable = _CARGO_ELSEWHERE.sub("", text) if clean is redaction.toml else text
    # A login may be added to an npmrc at any time, also while a turn runs.
    is_plain = usable == text and not (redaction.may_hold_secret(text) or path.endswith(".npmrc"))
    try:
        cleaned = None if is_plain and clean is not redaction.nothing else clean(usable)
        settings = list(redaction.git_settings(text)) if clean is redaction.git and "include" in text.lower() else []
    except ValueError:
        # Its secrets cannot be told from the rest, and its tool cannot read it either.
        cleaned, settings = "", []
    includes = (
        os.path.normpath(os.path.join(os.path.dirname(path), os.path.expanduser(included)))
        for name, included in settings
        if re.fullmatch(r"include(if\..*)?\.path", name)
    )
    needs = (os.path.expanduser(found.strip()) for found in _NEEDED_IN_FILE.findall(text))
    seen = text if cleaned is None else cleaned
    # What git's settings name are the owner's repositories.
    local = () if clean is redaction.git else mirrors.named_in(seen)
    return _Settings(cleaned, seen, text, tuple(includes), tuple(needs), tuple(local), clean is redaction.git)


def _for_rustup() -> dict[str, str]:
    """After it has installed a toolchain it tries to update itself, and fails if it cannot."""
    file = os.path.join(located("$RUSTUP_HOME") or located("~/.rustup"), "settings.toml")
    try:
        others = _RUSTUP_UPDATING.sub("", read(file, redaction.toml).text)
    except OSError as error:
        raise_if_shortage(error)
        return {}
    return {file: f'auto_self_update = "disable"\n{others}'}


@functools.cache
def _for_a_directory_account() -> dict[str, str]:
    """An account from LDAP or the like is looked up through a socket, which no sandbox shows."""
    with unless_shortage(KeyError, OSError):
        own, known = pwd.getpwuid(os.geteuid()), Path("/etc/passwd").read_text(errors="replace")
        if f"\n{own.pw_name}:" not in f"\n{known}":
            return {"/etc/passwd": ":".join(map(str, (own.pw_name, "x", *own[2:]))) + f"\n{known}"}
    return {}


def _stored(copies: Path, text: str) -> Path:
    name = hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
    if not os.path.exists(copy := copies / name):
        copies.mkdir(parents=True, exist_ok=True)
        planting.file(copies, name, text)
    return copy
