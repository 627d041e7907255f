"""Finds the package mirrors on this machine that toolchains' settings and variables name."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import unquote

from covey.shortage import unless_shortage
from covey_node.workspaces.offers import Offer, gathered, names_in

_FILE_URL = re.compile(r"""file://(?:localhost)?(/[^\s"',|\]#<]+)""")
_KEYS = r"find.links|(?:extra.)?index(?:.url)?|default.index|(?:build.)?constraint|local-registry|yarn.offline.mirror"
# A value may go on in indented lines.
_SETTING = re.compile(
    rf"(?im)^[ \t]*(?:(?:PIP|UV)_)?(?:{_KEYS}|directory|url)[ \t]*[=: ](.*(?:\n[ \t]+[\"'/~].*)*)",
)
_PATH = re.compile(r"""(?<![^\s"',\[=])~?/[^\s"',\]]+""")
_TOOLS = ("PIP_", "UV_", "POETRY_", "PDM_", "GOPROXY", "NPM_CONFIG_", "YARN_", "CARGO_", "CONDA_", "RUSTUP_")
_LINK = re.compile(r"""href=["'](?:file://)?([^"'#:]+)["'#]""")
_SAMPLED_PROJECTS = 5
_MAX_PAGE_BYTES = 64 * 1024


def named_in(text: str) -> Iterator[str]:
    yield from map(unquote, _FILE_URL.findall(text))
    for value in _SETTING.findall(text):
        yield from map(os.path.expanduser, _PATH.findall(value))


def of(env: Mapping[str, str], in_files: Iterable[str], distrusted: tuple[str, ...]) -> Offer:
    settings = (f"{name}={text}" for name, text in env.items() if name.upper().startswith(_TOOLS))
    return gathered(_gather, "\n".join(settings), tuple(in_files), distrusted=distrusted)


def _gather(offer: Offer, settings: str, in_files: tuple[str, ...]) -> None:
    for path in (*named_in(settings), *in_files):
        offer.show(mirror := os.path.normpath(path))
        if not (offer.trusts(mirror) and offer.believes(mirror)):
            continue
        for project in names_in(mirror)[:_SAMPLED_PROJECTS]:
            for file in _listed(f"{mirror}/{project}"):
                # An index keeps its files in a folder beside its own, or loose in the one above.
                above = os.path.dirname(os.path.realpath(mirror))
                if file.startswith(f"{above}/"):
                    first, is_deeper, _ = file.removeprefix(f"{above}/").partition("/")
                    # One mount does for both, where they have that to themselves.
                    is_own = offer.watch(above) and set(names_in(above)) == {first, os.path.basename(mirror)}
                    offer.show(f"{above}/{first}")
                    if is_own or not is_deeper:
                        offer.show(above)


def _listed(project: str) -> list[str]:
    """The first package on a project's page of a Python index."""
    if os.path.isfile(page := f"{project}/index.html"):
        with unless_shortage(OSError), open(page, errors="replace") as opened:
            links = map(unquote, _LINK.findall(opened.read(_MAX_PAGE_BYTES)))
            packages = [link for link in links if link.endswith((".whl", ".tar.gz", ".zip"))]
            return [os.path.realpath(os.path.join(project, link)) for link in packages[:1]]
    return []
