"""What a toolchain needs in order to behave as in the node's shell: variables, settings files, and room to write.

In a sandbox the home folder is read-only. So each tool is pointed at folders of the user's own, into which the
versions that the node has installed are linked, and finds its settings where they always are, without their secrets.
"""

import functools
import glob
import hashlib
import os
import re
import shutil
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from covey_node.workspaces import editables, planting, redaction

_AUTHORITIES = """SSL_CERT_FILE SSL_CERT_DIR NIX_SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS
    GIT_SSL_CAINFO GIT_SSL_CAPATH AWS_CA_BUNDLE HTTPLIB2_CA_CERTS GRPC_DEFAULT_SSL_ROOTS_FILE_PATH DENO_CERT PIP_CERT
    CARGO_HTTP_CAINFO NPM_CONFIG_CAFILE YARN_HTTPS_CA_FILE_PATH CONDA_SSL_VERIFY"""
_PASSED = re.compile(
    "|".join(
        rf"""{_AUTHORITIES}
        (HTTPS?|ALL|FTP|NO)_PROXY USER LOGNAME SHELL TZ TZDIR EMAIL LOCALE_ARCHIVE XDG_(CONFIG|DATA|CACHE)_(HOME|DIRS)
        GIT_(CONFIG_(GLOBAL|SYSTEM|NOSYSTEM)|EXEC_PATH|SSL_NO_VERIFY|(AUTHOR|COMMITTER)_(NAME|EMAIL))
        (PIP|UV|POETRY|PDM|PIPENV|PYENV)_.* PYTHON(USERBASE|UTF8|DONTWRITEBYTECODE)
        CONDA_(EXE|ENVS_PATH|CHANNELS|CHANNEL_ALIAS) CONDARC MAMBA_(EXE|ROOT_PREFIX) HF_(HOME|ENDPOINT|HUB_.*)
        (NPM_CONFIG|PNPM|YARN|COREPACK|NVM|FNM|VOLTA|NODENV|PLAYWRIGHT|CYPRESS_DOWNLOAD)_.* BUN_INSTALL
        NODE_(OPTIONS|PATH|USE_ENV_PROXY|USE_SYSTEM_CA) CYPRESS_CACHE_FOLDER
        (CARGO|RUSTUP)_.* RUST(C|DOC|FLAGS|DOCFLAGS|_BACKTRACE|_MIN_STACK)
        GO(ROOT|PATH|BIN|ENV|FLAGS|CACHE|MODCACHE|PROXY|NOPROXY|PRIVATE|SUMDB|NOSUMDB|INSECURE|VCS|TOOLCHAIN|EXPERIMENT)
        (CGO|GOENV|ASDF|MISE|RBENV|JENV|SDKMAN|HOMEBREW)_.* GEM_(HOME|PATH) DOTNET_ROOT ANDROID_(HOME|SDK_ROOT)
        (JAVA|JDK|MAVEN|M2|GRADLE|GRADLE_USER)_HOME (JAVA_TOOL|JDK_JAVA)_OPTIONS (JAVA|MAVEN|GRADLE)_OPTS
        CC CXX FC AR (C|CXX|CPP|LD)FLAGS CPATH (C|CPLUS)_INCLUDE_PATH (LD_)?LIBRARY_PATH PKG_CONFIG_(PATH|LIBDIR)
        CMAKE_PREFIX_PATH LIBCLANG_PATH OPENSSL_(DIR|CONF) CUDA_(HOME|PATH|VISIBLE_DEVICES) SDKROOT DEVELOPER_DIR
        NIX_(CC|BINTOOLS|CFLAGS|LDFLAGS).*""".split()
    ),
    re.IGNORECASE,
)
# These would have a checkout built into, or run from, a folder that belongs to another.
_ELSEWHERE = re.compile(
    r"CARGO_(BUILD_)?(TARGET|BUILD)_DIR|CARGO_(PKG|MANIFEST)_.*|UV_(PROJECT|PROJECT_ENVIRONMENT|ENV_FILE)"
    r"|PYENV_(DIR|VIRTUAL_ENV)|(POETRY|PIPENV)_ACTIVE|NPM_CONFIG_LOCAL_PREFIX|MISE_AGE_.*",
    re.IGNORECASE,
)
_CARGO_ELSEWHERE = re.compile(r"^\s*(?:build\.)?(?:target|build)-dir\s*=.*$", re.MULTILINE)
_RUSTUP_UPDATING = re.compile(r"^auto_self_update.*$", re.MULTILINE)
# The keys and their agents are out of reach, and a signature would vouch for work that nobody has read.
_UNSIGNED = (
    ("commit.gpgsign", "false"),
    ("tag.gpgsign", "false"),
    ("tag.forcesignannotated", "false"),
    ("push.gpgsign", "false"),
)
_AUTHORITY_IN_FILE = re.compile(
    r"""^\s*(?:cafile|cert|(?:ssl)?cainfo|httpsCaFilePath|ssl_verify)\s*[=: ]\s*["']?([/~][^"'\r\n]*)""",
    re.IGNORECASE | re.MULTILINE,
)

_XDG = {"XDG_CONFIG_HOME": "~/.config", "XDG_DATA_HOME": "~/.local/share", "XDG_CACHE_HOME": "~/.cache"}
# What toolchains keep in each of them, for an agent that is given others.
_XDG_TOOLS = {
    "XDG_CONFIG_HOME": ("git", "pip", "uv", "pypoetry", "pdm", "pnpm", "go", "mise", "conda"),
    "XDG_DATA_HOME": ("mise", "fnm"),
    "XDG_CACHE_HOME": (),
}
# A file whose variable is not set is passed over.
_SETTINGS_FILES: Mapping[redaction.Cleaner, str] = {
    redaction.lines: """~/.npmrc $NPM_CONFIG_USERCONFIG $NPM_CONFIG_GLOBALCONFIG $NPM_CONFIG_PREFIX/etc/npmrc /etc/npmrc
        ~/.yarnrc $XDG_CONFIG_HOME/pnpm/rc ~/.pip/pip.conf $XDG_CONFIG_HOME/pip/pip.conf $PIP_CONFIG_FILE /etc/pip.conf
        /etc/xdg/pip/pip.conf $XDG_CONFIG_HOME/go/env $GOENV ~/.gradle/gradle.properties""",
    redaction.toml: """$XDG_CONFIG_HOME/uv/uv.toml $UV_CONFIG_FILE /etc/uv/uv.toml $XDG_CONFIG_HOME/pypoetry/config.toml
        $POETRY_CONFIG_DIR/config.toml $XDG_CONFIG_HOME/pdm/config.toml ~/.bunfig.toml $XDG_CONFIG_HOME/mise/config.toml
        ~/.cargo/config.toml ~/.cargo/config $CARGO_HOME/config.toml $CARGO_HOME/config""",
    redaction.yaml: "~/.yarnrc.yml $XDG_CONFIG_HOME/pnpm/config.yaml ~/.condarc $CONDARC",
    redaction.git: "~/.gitconfig $XDG_CONFIG_HOME/git/config $GIT_CONFIG_GLOBAL /etc/gitconfig $GIT_CONFIG_SYSTEM",
    redaction.nothing: """~/.cargo/credentials.toml ~/.cargo/credentials $CARGO_HOME/credentials.toml
        $CARGO_HOME/credentials $XDG_CONFIG_HOME/pypoetry/auth.toml $POETRY_CONFIG_DIR/auth.toml
        $XDG_CONFIG_HOME/pnpm/auth.ini $XDG_DATA_HOME/uv/credentials/credentials.toml""",
}
_MAX_SETTINGS_FILES = 200

_CACHES = {
    "XDG_CACHE_HOME": "xdg",
    "npm_config_cache": "npm",
    "YARN_GLOBAL_FOLDER": "yarn",
    "PNPM_HOME": "pnpm",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "POETRY_CACHE_DIR": "poetry",
    "GOCACHE": "go-build",
    "GOMODCACHE": "go-modules",
}
# Where a tool downloads whole versions to: the variable, the folder without it, and what is linked from there.
_VERSIONS = (
    ("RUSTUP_HOME", "~/.rustup", "toolchains/* settings.toml"),
    # It passes over a version that is itself a link.
    ("UV_PYTHON_INSTALL_DIR", "$XDG_DATA_HOME/uv/python", "*/*"),
    ("COREPACK_HOME", "$XDG_CACHE_HOME/node/corepack", "v1/*/* lastKnownGood.json"),
    ("POETRY_VIRTUALENVS_PATH", "$XDG_CACHE_HOME/pypoetry/virtualenvs", "*/"),
    ("PLAYWRIGHT_BROWSERS_PATH", "$XDG_CACHE_HOME/ms-playwright", "*"),
    ("CYPRESS_CACHE_FOLDER", "$XDG_CACHE_HOME/Cypress", "*"),
    ("HF_HOME", "$XDG_CACHE_HOME/huggingface", "hub/*"),
)
_INSTALLS = {
    "PYTHONUSERBASE": "",
    "CARGO_INSTALL_ROOT": "",
    "GOPATH": "",
    "GOBIN": "bin",
    "UV_TOOL_DIR": "uv-tools",
    "UV_TOOL_BIN_DIR": "bin",
    "UV_PYTHON_BIN_DIR": "bin",
}
_PYENV_HOOKS = str(Path(__file__).with_name("pyenv-hooks"))
_INSTALLED = "installed"


@dataclass(frozen=True, slots=True)
class Room:
    """Where toolchains write in a sandbox. No process in it can replace either folder."""

    # For downloads and what is built from them.
    caches: Path
    # For programs and packages that are installed outside a project, which must not leak into other work.
    session: Path


@dataclass(frozen=True, slots=True)
class _Settings:
    # None if it has nothing to take out.
    cleaned: str | None
    text: str
    includes: tuple[str, ...]
    authorities: tuple[str, ...]


def variables() -> dict[str, str]:
    """Those of the node's own that toolchains go by, without their secrets."""
    return dict(_variables())


def search_path() -> list[str]:
    """The node's PATH. fnm selects a version by a link in /run/user, which no sandbox shows."""
    return [os.path.realpath(folder) if "fnm_multishells" in folder else folder for folder in os.get_exec_path()]


def furnish(room: Room, cwd: Path) -> dict[str, str]:
    """Makes the room ready, and returns the variables that lead there."""
    for folder in (room.caches, room.session):
        folder.mkdir(parents=True, exist_ok=True)
    env = {name: os.path.join(room.caches, own) for name, own in _CACHES.items()}
    env |= {name: os.path.normpath(f"{room.session}/{_INSTALLED}/{own}") for name, own in _INSTALLS.items()}
    # No hard link leads from one mount to another. pnpm would answer that by putting its store into the checkout.
    env |= {"UV_LINK_MODE": "copy", "pnpm_config_store_dir": f"{room.caches}/pnpm/store"}
    # Up to version 10 it goes by npm's variables, and npm warns of one that it does not know.
    if shutil.which("pnpm") or any(os.path.exists(folder / "pnpm-lock.yaml") for folder in (cwd, *cwd.parents)):
        env["npm_config_store_dir"] = env["pnpm_config_store_dir"]
    if os.geteuid() == 0:
        # Root's tar gives files to the archive's owners, and fails where that is forbidden.
        env["TAR_OPTIONS"] = "--no-same-owner"
    if "YARN_CACHE_FOLDER" in os.environ:
        env["YARN_CACHE_FOLDER"] = f"{room.caches}/yarn/cache"
    return env | _link_versions(room.caches) | _cargo_home(room.caches, cwd) | _keep_installs(room.session)


def programs(room: Room) -> str:
    """For the end of PATH: what a worker installs does not take the place of its own program."""
    return os.path.join(room.session, _INSTALLED, "bin")


def overlay(*layers: Mapping[str, str]) -> dict[str, str]:
    """Later variables win. npm and pnpm take theirs in either case, so one spelling has to replace the other."""
    env: dict[str, str] = {}
    for layer in layers:
        for name in layer:
            if "npm_config_" in name.lower():
                env.pop(name.swapcase(), None)
        env |= layer
    return env


def follow_xdg(env: Mapping[str, str], room: Room, *, sandboxed: bool) -> None:
    """Where an agent's XDG folders were moved into its session, toolchains find their own things there too."""
    for name in _XDG:
        if not (moved := Path(os.path.normpath(env.get(name, "/")))).is_relative_to(room.session):
            continue
        targets = {tool: path for tool in _XDG_TOOLS[name] if os.path.isdir(path := _located(f"${name}/{tool}"))}
        if name == "XDG_CACHE_HOME" and sandboxed:
            # The variable for Yarn 1's cache would take a later Yarn's out of a project that commits it.
            planting.links(room.caches, "xdg/yarn", {})
            targets["yarn"] = f"{room.caches}/xdg/yarn"
        planting.links(room.session, str(moved.relative_to(room.session)), targets)


def needed(copies: Path) -> tuple[list[Path], dict[Path, Path]]:
    """What a sandbox must show, wherever it lies; and the files for which it shows a copy, kept in `copies`."""
    settings = dict(_settings_files())
    texts = {path: found.cleaned for path, found in settings.items() if found.cleaned is not None} | _for_rustup()
    replaced = {Path(path): _stored(copies, text) for path, text in texts.items()}
    env = _places()
    shown = [
        *(path for path, found in settings.items() if found.cleaned is None),
        *(path for found in settings.values() for path in found.authorities),
        *(path for name in _AUTHORITIES.split() if name in env for path in env[name].split(os.pathsep)),
        *(_located(f"$XDG_CONFIG_HOME/git/{name}") for name in ("ignore", "attributes")),
        *(
            prefix
            for folder in os.get_exec_path()
            if os.path.isfile(f"{(prefix := os.path.dirname(folder))}/pyvenv.cfg")
        ),
    ]
    return [Path(path) for path in dict.fromkeys(shown) if os.path.isabs(path)], replaced


def with_secrets() -> list[Path]:
    return [Path(path) for path, found in _settings_files() if found.cleaned is not None]


def import_path(checkout: Path, path: str, originals: list[Path]) -> list[str]:
    """What must come first in PYTHONPATH, if an editable install is not to have another copy's code tested."""
    beside = [original / name for original in originals for name in (".venv", "venv")]
    return [str(folder) for folder in editables.counterparts(checkout, [*editables.prefixes_on(path), *beside])]


@functools.cache
def _variables() -> Mapping[str, str]:
    own = os.environ
    env = {
        name: redaction.value(text)
        for name, text in own.items()
        if _PASSED.fullmatch(name) and not _ELSEWHERE.fullmatch(name) and not redaction.is_secret(name)
    }
    count = own.get("GIT_CONFIG_COUNT", "")
    numbers = range(min(int(count), len(own)) if count.isdecimal() else 0)
    given = ((own.get(f"GIT_CONFIG_KEY_{n}", ""), own.get(f"GIT_CONFIG_VALUE_{n}", "")) for n in numbers)
    # As `git -c` hands them on. Some agents keep any variable with KEY in its name from their commands.
    settings = (*redaction.without_git_secrets(given), *_UNSIGNED)
    return env | {"GIT_CONFIG_PARAMETERS": " ".join("=".join(map(_for_git, pair)) for pair in settings if pair[0])}


def _for_git(text: str) -> str:
    return "'" + text.replace("'", r"'\''") + "'"


@functools.cache
def _places() -> Mapping[str, str]:
    """The variables that paths are made of, with the values that they stand for when they are not set."""
    places = {name: os.path.expanduser(usual) for name, usual in (_XDG | {"CARGO_HOME": "~/.cargo"}).items()}
    if node := shutil.which("node"):
        places["NPM_CONFIG_PREFIX"] = os.path.dirname(os.path.dirname(os.path.realpath(node)))
    return places | {name.upper(): text for name, text in os.environ.items() if text and _PASSED.fullmatch(name)}


@functools.cache
def _located(written: str) -> str:
    """Empty if it starts with a variable that is not set."""
    if not written.startswith("$"):
        return os.path.expanduser(written)
    name, slash, rest = written[1:].partition("/")
    start = _places().get(name, "")
    return start + slash + rest if os.path.isabs(start) else ""


def _settings_files() -> Iterator[tuple[str, _Settings]]:
    waiting = [(_located(path), clean) for clean, paths in _SETTINGS_FILES.items() for path in paths.split()]
    seen: set[str] = set()
    for path, clean in waiting:
        if path in seen or len(seen) > _MAX_SETTINGS_FILES or not os.path.isfile(path):
            continue
        seen.add(path)
        try:
            found = _read(path, clean)
        except OSError:
            continue
        waiting += ((included, clean) for included in found.includes)
        yield path, found


def _read(path: str, clean: redaction.Cleaner) -> _Settings:
    facts = os.stat(path)
    return _read_version(path, clean, (facts.st_ino, facts.st_size, facts.st_ctime_ns))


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
    authorities = (os.path.expanduser(found.strip()) for found in _AUTHORITY_IN_FILE.findall(text))
    return _Settings(cleaned, text if cleaned is None else cleaned, tuple(includes), tuple(authorities))


def _for_rustup() -> dict[str, str]:
    """After it has installed a toolchain it tries to update itself, and fails if it cannot."""
    file = os.path.join(_located("$RUSTUP_HOME") or _located("~/.rustup"), "settings.toml")
    try:
        others = _RUSTUP_UPDATING.sub("", _read(file, redaction.toml).text)
    except OSError:
        return {}
    return {file: f'auto_self_update = "disable"\n{others}'}


def _stored(copies: Path, text: str) -> Path:
    name = hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
    if not os.path.exists(copy := copies / name):
        copies.mkdir(parents=True, exist_ok=True)
        planting.file(copies, name, text)
    return copy


def _link_versions(caches: Path) -> dict[str, str]:
    env = {}
    for name, usual, patterns in _VERSIONS:
        theirs, own = _located(f"${name}") or _located(usual), name.lower()
        if os.environ.get(name) == "0":
            continue  # Playwright then keeps its browsers in the project.
        env[name] = os.path.join(caches, own)
        if not os.path.isdir(theirs):
            continue
        by_folder = defaultdict[str, dict[str, str]](dict)
        for version in (found for pattern in patterns.split() for found in glob.glob(pattern, root_dir=theirs)):
            folder, entry = os.path.split(version.rstrip("/"))
            by_folder[folder][entry] = os.path.join(theirs, folder, entry)
        for folder, targets in by_folder.items():
            planting.links(caches, os.path.join(own, folder), targets)
    return env


def _cargo_home(caches: Path, cwd: Path) -> dict[str, str]:
    """Cargo also reads `.cargo` in each folder above a project, and joins the lists of a file that it meets twice."""
    theirs = Path(_located("$CARGO_HOME"))
    names = ("config.toml", "config", "credentials.toml", "credentials", "bin")
    targets = {name: str(theirs / name) for name in names if os.path.exists(theirs / name)}
    is_below = theirs.name == ".cargo" and cwd.resolve().is_relative_to(theirs.parent.resolve())
    own = "cargo-below" if is_below else "cargo"
    for name in names[:2] if is_below else ():
        if targets.pop(name, None):
            found = _read(str(theirs / name), redaction.toml)
            planting.file(caches, f"{own}/{name}", _without_lists(found.text))
    if targets:
        planting.links(caches, own, targets)
    return {"CARGO_HOME": os.path.join(caches, own)}


@functools.lru_cache(4)
def _without_lists(text: str) -> str:
    import tomlkit

    def pruned(table: dict[str, object]) -> dict[str, object]:
        return {k: pruned(v) if isinstance(v, dict) else v for k, v in table.items() if not isinstance(v, list)}

    try:
        return tomlkit.dumps(pruned(tomllib.loads(text)))
    except ValueError:
        return ""


def _keep_installs(session: Path) -> dict[str, str]:
    """What the node's account has installed for itself stays in reach, beside what a worker installs."""
    env, installed = {}, os.path.join(session, _INSTALLED)
    user_base = _located("$PYTHONUSERBASE") or _located("~/.local")
    for packages in glob.glob("lib/python*/site-packages", root_dir=user_base):
        line = f"import site; site.addsitedir({os.path.join(user_base, packages)!a})\n"
        planting.file(session, f"{_INSTALLED}/{packages}/node.pth", line)
    if os.path.isdir(_located("$PYENV_ROOT") or _located("~/.pyenv")):
        env["PYENV_HOOK_PATH"] = _PYENV_HOOKS
    # nvm refuses to work while npm has a prefix.
    if not os.path.isdir(_located("$NVM_DIR") or _located("~/.nvm")):
        env["npm_config_prefix"] = installed
        if settings := _located("$NPM_CONFIG_GLOBALCONFIG") or _located("$NPM_CONFIG_PREFIX/etc/npmrc"):
            env["npm_config_globalconfig"] = settings
    return env
