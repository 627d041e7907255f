"""The variables of the node's own that toolchains go by, and the places that they name."""

import functools
import os
import re
import shutil
from collections.abc import Mapping

from covey_node.workspaces import redaction

AUTHORITIES = """SSL_CERT_FILE SSL_CERT_DIR NIX_SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS
    GIT_SSL_CAINFO GIT_SSL_CAPATH AWS_CA_BUNDLE HTTPLIB2_CA_CERTS GRPC_DEFAULT_SSL_ROOTS_FILE_PATH DENO_CERT PIP_CERT
    CARGO_HTTP_CAINFO NPM_CONFIG_CAFILE YARN_HTTPS_CA_FILE_PATH CONDA_SSL_VERIFY"""
_PASSED = re.compile(
    "|".join(
        rf"""{AUTHORITIES}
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
# The keys and their agents are out of reach, and a signature would vouch for work that nobody has read.
_UNSIGNED = (
    ("commit.gpgsign", "false"),
    ("tag.gpgsign", "false"),
    ("tag.forcesignannotated", "false"),
    ("push.gpgsign", "false"),
)
XDG = {"XDG_CONFIG_HOME": "~/.config", "XDG_DATA_HOME": "~/.local/share", "XDG_CACHE_HOME": "~/.cache"}


def variables() -> dict[str, str]:
    """Those of the node's own that toolchains go by, without their secrets."""
    return dict(_variables())


def search_path() -> list[str]:
    """The node's PATH. fnm selects a version by a link in /run/user, which no sandbox shows."""
    return [os.path.realpath(folder) if "fnm_multishells" in folder else folder for folder in os.get_exec_path()]


def overlay(*layers: Mapping[str, str]) -> dict[str, str]:
    """Later variables win. npm and pnpm take theirs in either case, so one spelling has to replace the other."""
    env: dict[str, str] = {}
    for layer in layers:
        for name in layer:
            if "npm_config_" in name.lower():
                env.pop(name.swapcase(), None)
        env |= layer
    return env


@functools.cache
def located(written: str) -> str:
    """Empty if it starts with a variable that is not set."""
    if not written.startswith("$"):
        return os.path.expanduser(written)
    name, slash, rest = written[1:].partition("/")
    start = places().get(name, "")
    return start + slash + rest if os.path.isabs(start) else ""


@functools.cache
def places() -> Mapping[str, str]:
    """The variables that paths are made of, with the values that they stand for when they are not set."""
    usual_places = {name: os.path.expanduser(usual) for name, usual in (XDG | {"CARGO_HOME": "~/.cargo"}).items()}
    if node := shutil.which("node"):
        usual_places["NPM_CONFIG_PREFIX"] = os.path.dirname(os.path.dirname(os.path.realpath(node)))
    usual_places["VIRTUAL_ENV"] = os.environ.get("VIRTUAL_ENV", "")
    if conda := os.environ.get("CONDA_EXE"):
        usual_places["CONDA_ROOT"] = os.path.dirname(os.path.dirname(conda))
    return usual_places | {name.upper(): text for name, text in os.environ.items() if text and _PASSED.fullmatch(name)}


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
