"""Reads the settings of the caller's git that decide what a commit of theirs holds, and whose it is."""

import codecs
import os
import re
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

from covey.errors import InvalidArgument
from covey.git import Repository
from covey.limits import KIB
from covey.v1.habits_pb2 import Habits

MAX_HABITS_BYTES = 256 * KIB

_WAY_BACK = re.compile(r"filter\.(.+)\.(?:smudge|process)")
_NAMES_A_FILTER = re.compile(rb"\s[-!]?filter\b")


async def _read_plainly(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_HABITS_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        return b""
    except OSError as error:
        raise InvalidArgument(f"your git's file {path} cannot be read: {error.strerror}") from None


async def habits_of(
    source: Repository, env: Mapping[str, str] = os.environ, read: Callable[[Path], Awaitable[bytes]] = _read_plainly
) -> Habits:
    listed = await source.run("config", "--list", "-z")
    settings = {name: value for name, _, value in (entry.partition("\n") for entry in listed.split("\0"))}
    places = await source.run("rev-parse", "--path-format=absolute", "--git-common-dir", "--show-toplevel")
    common, top = map(Path, places.split("\n", 1))
    usual = Path(env.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git")

    async def rules(setting: str, default: str, own: str) -> bytes:
        """The later of two lines wins, as the repository's own file does over the global one."""
        named = settings.get(setting, str(usual / default))
        files = [top / os.path.expanduser(named)] if named else []
        texts = [(await read(file)).removeprefix(codecs.BOM_UTF8) for file in (*files, common / "info" / own)]
        return b"".join(line + b"\n" for text in texts for line in text.splitlines() if line and line[:1] != b"#")

    def identity(part: str, last_resort: str = "") -> str:
        given = env.get(f"GIT_AUTHOR_{part.upper()}") or settings.get(f"author.{part}") or settings.get(f"user.{part}")
        return os.fsencode(given or last_resort).decode(errors="replace")

    attributes = await rules("core.attributesfile", "attributes", "attributes")
    # A filter with no way back, such as one that strips a notebook's output, cannot be one that encrypts.
    filters = [found[1] for name, value in settings.items() if (found := _WAY_BACK.fullmatch(name)) and value != "cat"]
    return checked(
        Habits(
            name=identity("name"),
            email=identity("email", env.get("EMAIL", "")),
            excludes=await rules("core.excludesfile", "ignore", "exclude"),
            filter_attributes=b"".join(filter(_NAMES_A_FILTER.search, attributes.splitlines(keepends=True))),
            filters=sorted(set(filters)),
        )
    )


def checked(habits: Habits) -> Habits:
    if habits.ByteSize() > MAX_HABITS_BYTES:
        raise InvalidArgument(
            f"your git's identity, ignore rules and filters take more than {MAX_HABITS_BYTES // KIB} KiB, the limit",
            "Shorten your global ignore file, or the repository's .git/info/exclude.",
        )
    return habits
