"""Starts other than HEAD: a commit that the caller names, or their uncommitted changes as one.

Git works on an index and a folder of objects that are thrown away, so the repository stays as it is.
"""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from pathlib import Path

from covey.errors import GitFailed, InvalidArgument
from covey.git import Repository
from covey.habits import habits_of
from covey.lfs import LargeFiles
from covey.outlines import Start, locate, survey_of
from covey.v1.coding_pb2 import Base
from covey.v1.task_pb2 import TaskSpec
from covey.words import TASK

_FOUND = re.compile(r"([0-9a-f]{40,64}) commit \d+")
_CLEANS = re.compile(r"filter\.(.+)\.(?:clean|process)")
_NO_FILTER = ("unspecified", "unset", "set")


async def commits_named(source: Repository, words: Iterable[str]) -> dict[str, str]:
    """The commit of each word that names one."""
    if not (asked := [word for word in words if word and word.isprintable() and not word.startswith(TASK)]):
        return {}
    lines = [os.fsencode(f"{word}^{{commit}}\n") for word in asked]
    answers = (await source.run("cat-file", "--batch-check", stdin=lines)).split("\n")
    return {word: found[1] for word, line in zip(asked, answers, strict=True) if (found := _FOUND.fullmatch(line))}


async def for_each(
    place: Path, specs: Sequence[TaskSpec], make: Callable[[Start | None, str], Awaitable[Base]]
) -> list[Base]:
    """Calls `make` with each start that the tasks need, None for HEAD, and with words for what is special about it."""
    words = {spec.base for spec in specs if spec.base}
    refs = await commits_named(Repository((await locate(place)).top), words) if words else {}
    made = []
    if any(spec.base not in refs and not spec.dirty for spec in specs):
        made.append(await make(None, "another task's work" if words - refs.keys() else ""))
    if any(spec.dirty for spec in specs):
        async with with_changes(place) as start:
            made.append(await make(start, "uncommitted changes"))
    for ref, commit in refs.items():
        async with at_commit(place, ref, commit) as start:
            made.append(await make(start, f"a start at {ref}"))
    return made


async def refs_among(place: Path, specs: Sequence[TaskSpec]) -> set[str]:
    """The bases that are refs. It refuses each start that sending would, and needs no node."""

    async def survey(start: Start | None, _: str) -> Base:
        return (await survey_of(place, start=start)).base

    return {base.ref for base in await for_each(place, specs, survey)} - {""}


@contextlib.asynccontextmanager
async def at_commit(place: Path, ref: str, commit: str) -> AsyncIterator[Start]:
    with tempfile.TemporaryDirectory() as folder:
        source = Repository((await locate(place)).top, env={"GIT_INDEX_FILE": f"{folder}/index"})
        # Git reads the commit's attributes from an index.
        await source.run("-c", "core.splitIndex=false", "-c", "index.sparse=false", "read-tree", commit)
        yield Start(source, commit, ref=ref)


@contextlib.asynccontextmanager
async def with_changes(place: Path) -> AsyncIterator[Start]:
    """The same changes give the same commit."""
    found = await locate(place)
    own = Repository(found.top)
    habits, date = await habits_of(own), await own.run("rev-list", "-1", "--format=%cI", found.head, "--")
    person = {"NAME": habits.name or "covey", "EMAIL": habits.email or "covey", "DATE": date.split()[-1]}
    env = {f"GIT_{role}_{part}": value for role in ("AUTHOR", "COMMITTER") for part, value in person.items()}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "objects/info").mkdir(parents=True)
        (folder / "objects/info/alternates").write_bytes(os.fsencode(found.common / "objects"))
        # With its time, by which git knows which files it must read again.
        with contextlib.suppress(FileNotFoundError):
            shutil.copy2(await own.run("rev-parse", "--path-format=absolute", "--git-path", "index"), folder / "index")
        env |= {"GIT_INDEX_FILE": f"{folder}/index", "GIT_OBJECT_DIRECTORY": f"{folder}/objects"}
        source, commit = Repository(found.top, env=env), found.head
        try:
            tree = await _tree_of_files(source, folder / "lfs")
        except GitFailed as error:
            raise GitFailed(f"your uncommitted changes cannot be sent: {error.message}", error.remedy) from None
        if tree != await source.run("rev-parse", f"{commit}^{{tree}}"):
            commit = await source.run("commit-tree", "--no-gpg-sign", "-p", commit, "-m", "Uncommitted changes", tree)
        yield Start(source, commit, dirty=True, large_files=LargeFiles(folder / "lfs"))


async def _tree_of_files(source: Repository, large_files: Path) -> str:
    names = (await source.run("config", "--list", "--name-only", "-z")).split("\0")
    filters = {found[1] for name in names if (found := _CLEANS.fullmatch(name))}
    # Git would take a file as it is from a filter that fails, also from one that was to encrypt it.
    settings = ["core.splitIndex=false", f"lfs.storage={large_files}", *(f"filter.{f}.required=true" for f in filters)]
    options = [word for setting in settings for word in ("-c", setting)]
    asked = ("status", "--porcelain=v2", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=none")
    changed = [_path_in(line) for line in (await source.run(*options, *asked)).split("\0") if line and line[0] != "#"]
    await _require_filters(source, [path for path in changed if os.path.lexists(source.path / path)], filters)
    await source.run(*options, "add", "--all")
    return await source.run(*options, "write-tree", "--missing-ok")


def _path_in(status: str) -> str:
    """Refuses a change that one commit cannot hold."""
    *facts, path = status.split(" ", {"1": 8, "u": 10}.get(status[0], 1))
    if status[0] == "u":
        raise InvalidArgument(f"{path!r} has an open conflict", "Resolve it, and `git add` it.")
    if path.endswith("/"):
        raise InvalidArgument(f"{path!r} is a repository of its own", "Ignore it, or make it a submodule.")
    if status[0] == "1" and facts[2][2:] != "..":
        raise InvalidArgument(f"the submodule {path!r} has uncommitted changes", "Commit them there first.")
    return path


async def _require_filters(source: Repository, paths: Sequence[str], filters: set[str]) -> None:
    asked = [os.fsencode("".join(f"{path}\0" for path in paths))]
    words = (await source.run("check-attr", "--stdin", "-z", "filter", stdin=asked)).split("\0")
    for path, name in zip(words[::3], words[2::3], strict=False):
        if name not in filters and name not in _NO_FILTER:
            raise InvalidArgument(
                f"{path!r} is to pass through the filter {name}, which your git lacks",
                "Set that up, as `git lfs install` and `git-crypt unlock` do.",
            )
