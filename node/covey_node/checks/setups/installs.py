"""Tells the installs at the start of a `setup` from the rest, and the files that govern an install from the code."""

import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass

_PYTHON = r"python[\d.]*"
# Each with the file or folder that shows it to have installed into the copy.
_INSTALLS = {
    re.compile(
        rf"({_PYTHON} -m venv|uv (sync|venv|pip install)|poetry (install|sync)"
        rf"|[\w.-]+/bin/(pip3?|{_PYTHON} -m pip) install)( .*)?"
    ): "pyvenv.cfg",
    re.compile(r"(corepack )?(npm ci|(npm|pnpm) (install|i)|yarn install)( .*)?|(corepack )?yarn"): "node_modules",
}
_ELSEWHERE = re.compile(r"(-g|--(global|user|system|target|prefix|root|location|active)(=.*)?|-t)|(.*=)?(/|~|\.\.).*")
_OPERATORS = set("();<>|&")
_MANIFEST = re.compile(
    r"pyproject\.toml|setup\.(py|cfg)|MANIFEST\.in|(uv|poetry)\.(lock|toml)|pylock.*\.toml|\.python-versions?"
    r"|.*(requirements|constraints).*\.(txt|in)|package(-lock)?\.json|npm-shrinkwrap\.json|pnpm-(lock|workspace)\.yaml"
    r"|yarn\.lock|\.npmrc|\.yarnrc(\.yml)?|\.pnpmfile\.[cm]js|binding\.gyp|\.nvmrc|\.node-version|\.tool-versions"
    r"|\.?mise\.toml|.*\.patch"
)
_PAPERWORK = re.compile(r"(README|LICEN[CS]E|COPYING|NOTICE|AUTHORS|CHANGE|HISTORY).*|\.git(ignore|attributes|modules)")


@dataclass(frozen=True, slots=True)
class Parts:
    installs: str
    rest: str
    signs: frozenset[str]

    def are_in(self, made: Collection[str]) -> bool:
        """Whether the files and folders with these names hold it all. Yarn's Plug'n'Play leads to its cache."""
        return self.signs.issubset(made) and ".pnp.cjs" not in made


def parts_of(setup: str) -> Parts | None:
    """None unless it begins with an install, and is a chain of `&&` that means the same when it is cut."""
    steps, signs = setup.strip().split("&&"), list[str]()
    while len(signs) < len(steps) and (sign := _sign_of(steps[len(signs)])):
        signs.append(sign)
    rest = "&&".join(steps[len(signs) :]).strip()
    if not signs or re.search(r"\|\||[;\n]|(?<![&>])&(?!&)", rest):
        return None
    return Parts("&&".join(steps[: len(signs)]).strip(), rest, frozenset(signs))


def is_manifest(path: str) -> bool:
    """It can change an install just by being there, so each one counts, read or not."""
    return bool(_MANIFEST.fullmatch(path.rpartition("/")[2]))


def is_code(path: str) -> bool:
    return not (is_manifest(path) or _PAPERWORK.fullmatch(path.rpartition("/")[2]))


def _sign_of(step: str) -> str:
    lexer = shlex.shlex(step, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:
        return ""
    if re.search(r"[$`#\n]", step) or any(_OPERATORS.issuperset(word) or _ELSEWHERE.fullmatch(word) for word in words):
        return ""
    return next((sign for pattern, sign in _INSTALLS.items() if pattern.fullmatch(" ".join(words))), "")
