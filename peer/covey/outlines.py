"""Surveys a repository for all that its checkout needs, and hands a node what it lacks of that. Nothing is written."""

import asyncio
import hashlib
import os
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from covey.errors import GitFailed, InvalidArgument, LimitExceeded
from covey.git import BRANCH_PREFIX, Entry, Repository, lines_of
from covey.lfs import LargeFiles, Pointer
from covey.limits import MIB
from covey.v1.coding_pb2 import Base
from covey.v1.outline_pb2 import Lack, Outline, OutlinePart, Ref

MAX_OUTLINE_BYTES = 16 * MIB

# Scripts compare with these, whichever branch the user is on.
_TRUNKS = ("main", "master", "trunk", "develop")
_BRANCH = re.compile(r"refs/(?:heads|remotes/[^/]+)/(.+)")
# What `os.fsdecode` makes of such bytes.
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_SETTINGS = r"^(remote\..*\.promisor|extensions\.partialclone|filter\.lfs\..*)$"
_LFS_LINE = r"^[^#]*[[:space:]]filter=lfs([[:space:]]|$)"


def tips_of(outline: Outline) -> list[str]:
    """The ids from which all of its git objects are reached."""
    return list(dict.fromkeys(tip for part in outline.parts for tip in (part.commit, *(r.id for r in part.refs))))


def boundary_of(outline: Outline) -> list[str]:
    return sorted({commit for part in outline.parts for commit in part.boundary})


def cut_of(outline: Outline) -> str:
    words = boundary_of(outline) + ["partial"] * outline.partial
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:24] if words else ""


def needs_of(folder: str, outline: Outline) -> str:
    """As `Base.needs`."""
    needs = {
        f"a start in {folder}": folder,
        "submodules": outline.parts[1:],
        "Git LFS files": outline.large_files,
        "a shallow or partial clone": cut_of(outline),
    }
    return " and ".join(words for words, present in needs.items() if present)


def file_of(outline: Outline) -> tuple[str, bytes]:
    """Its name and its content."""
    data = outline.SerializeToString(deterministic=True)
    if len(data) > MAX_OUTLINE_BYTES:
        raise LimitExceeded(
            f"the list of the repository's tags and Git LFS files takes more than {MAX_OUTLINE_BYTES // MIB} MiB",
            limit="MAX_OUTLINE_BYTES",
        )
    return hashlib.sha256(data).hexdigest(), data


@dataclass(slots=True)
class Survey:
    base: Base
    outline: Outline = field(default_factory=Outline)
    # One for each part of the outline.
    sources: list[Repository] = field(default_factory=list)
    # By their SHA-256.
    large_files: dict[str, Path] = field(default_factory=dict)
    # The paths of the LFS files that the user has only as pointers.
    unfetched: list[str] = field(default_factory=list)

    async def write(self, lack: Lack, haves: Sequence[str], out: IO[bytes], max_bytes: int) -> None:
        """One file that makes the lack smaller: the outline, one part's objects, or LFS objects."""
        if lack.outline:
            out.write(file_of(self.outline)[1])
        elif not lack.objects:
            files = {oid: file for oid in lack.large_files if (file := self.large_files.get(oid))}
            await self.sources[0].write_large_files(files, out, max_bytes)
        else:
            lacking = set(lack.objects)
            # The owner of a tip is known, and a partial clone's file is looked for.
            owned = (
                (source, tips)
                for source, part in zip(self.sources, self.outline.parts, strict=True)
                if (tips := [tip for tip in tips_of(Outline(parts=[part])) if tip in lacking])
            )
            source, objects = next(owned, None) or await self._holder_of(lack.objects)
            try:
                await source.write_objects(objects, haves, out, max_bytes, partial=self.outline.partial)
            except GitFailed as error:
                raise GitFailed(f"{source.path} cannot be read: {error.message}", "Run `git fsck` there.") from None
        out.flush()

    async def _holder_of(self, objects: Sequence[str]) -> tuple[Repository, list[str]]:
        for source in self.sources:
            if found := await source.describe(objects):
                return source, list(found)
        raise GitFailed(f"the repository lacks the object {objects[0]}")


Open = Callable[[Path], Repository]


@dataclass(frozen=True, slots=True)
class Start:
    """A commit to survey in the place of HEAD: see `starts.py`."""

    # Its index has the commit's files.
    source: Repository
    commit: str
    ref: str = ""
    dirty: bool = False
    # The LFS objects that were made for it.
    large_files: LargeFiles | None = None


@dataclass(frozen=True, slots=True)
class Location:
    top: Path
    common: Path
    folder: str
    head: str
    is_shallow: bool


async def send(
    place: Path, open_at: Open, supply: Callable[[Survey], Awaitable[None]], start: Start | None = None
) -> Survey:
    """Surveys the repository around `place` for `supply`. Tags off its own history go only if they can."""
    survey = await survey_of(place, open_at, start=start)
    try:
        await supply(survey)
    except (LimitExceeded, GitFailed) as error:
        whole, survey = survey, await survey_of(place, open_at, start=start, all_tags=False)
        if survey.base.outline == whole.base.outline:
            raise
        survey.base.notices.append(f"tags outside the history of HEAD were left out: {error.message[:300]}")
        await supply(survey)
    survey.base.uncommitted = not start and await survey.sources[0].has_changes()
    return survey


async def locate(place: Path, open_at: Open = Repository) -> Location:
    questions = ("--path-format=absolute", "--is-shallow-repository", "--git-common-dir", "--show-toplevel")
    try:
        answers = await open_at(place).run("rev-parse", *questions, "--show-prefix", "--revs-only", "HEAD^{commit}")
    except GitFailed as error:
        remedy = "Run it inside a git repository."
        raise InvalidArgument(f"a worktree cannot start from {place}: {error.message}", remedy) from None
    shallow, common, top, folder, *head = answers.split("\n")
    if not head:
        raise InvalidArgument(f"{top} has no commit yet", "Commit first: a worktree starts at HEAD.")
    if len(head) > 1 or _NOT_UTF8.search(common + top + folder):
        raise InvalidArgument(f"{os.fsencode(place)!r} has a line break, or is not UTF-8", "Rename the folder.")
    return Location(Path(top), Path(common), folder.rstrip("/"), head[0], shallow == "true")


async def survey_of(
    place: Path, open_at: Open = Repository, *, start: Start | None = None, all_tags: bool = True, to_send: bool = True
) -> Survey:
    """Makes every refusal that needs no node. If it is not `to_send`, no object need be there but each HEAD."""
    found = await locate(place, open_at)
    start = start or Start(open_at(found.top), found.head)
    # Linked worktrees share their main one's branches, so they are the same repository.
    path = found.common.parent if found.common.name == ".git" else found.top
    base = Base(path=str(path), commit=start.commit, folder=found.folder, ref=start.ref, dirty=start.dirty)
    base.sent = found.head if start.dirty else ""
    survey = Survey(base)
    part = survey.outline.parts.add(commit=base.commit)
    await _Surveyor(survey, open_at, start, all_tags, to_send).add(start.source, part, is_shallow=found.is_shallow)
    survey.outline.large_files.extend(sorted(survey.large_files))
    base.outline, base.cut = file_of(survey.outline)[0], cut_of(survey.outline)
    if survey.unfetched:
        base.notices.append(
            f"{len(survey.unfetched):,} Git LFS file(s), such as {survey.unfetched[0][:200]!r}, are only pointers "
            "in the checkout, since your repository lacks their content: `git lfs pull` gets it"
        )
    return survey


@dataclass(frozen=True, slots=True)
class _Surveyor:
    survey: Survey
    open_at: Open
    start: Start
    all_tags: bool
    to_send: bool

    async def add(self, source: Repository, part: OutlinePart, *, is_shallow: bool) -> None:
        outline, path, commit = self.survey.outline, os.fsdecode(part.path), part.commit
        self.survey.sources.append(source)
        settings = (await source.ask("config", "--name-only", "--get-regexp", _SETTINGS) or "").split("\n")
        outline.lfs |= any(name.startswith("filter.") for name in settings)
        if any(name.startswith(("remote.", "extensions.")) for name in settings):
            outline.partial = True
            if self.to_send and await source.missing_from([commit]):
                raise InvalidArgument(
                    f"{source.path} is a partial clone, and lacks files of {commit[:12]}",
                    "Check all of its files out once, as `git sparse-checkout disable` does.",
                )
        entries, _ = await asyncio.gather(source.entries(commit), self._add_refs(source, part))
        if is_shallow:
            tips = lines_of(tips_of(Outline(parts=[part])))
            part.boundary.extend(
                sorted((await source.run("rev-list", "--max-parents=0", "--stdin", stdin=tips)).split())
            )
        part.asks_for_lfs = self.to_send and await asks_for_lfs(source, commit, entries)
        for name, pointer in (await _lfs_files(source, entries)).items() if part.asks_for_lfs else ():
            await self._add_large_file(source, os.path.join(path, name), source.path / name, pointer)
        for name, link in await source.submodules(commit, entries):
            if os.path.exists(source.path / link.path / ".git"):
                inner = outline.parts.add(path=os.fsencode(os.path.join(path, link.path)), commit=link.id)
                inner.names.extend([*part.names, os.fsencode(name)])
                await self._add_submodule(self.open_at(source.path / link.path), inner)

    async def _add_submodule(self, source: Repository, part: OutlinePart) -> None:
        revision = part.commit if self.to_send else "HEAD"
        answers = await source.ask("rev-parse", "--is-shallow-repository", "--verify", f"{revision}^{{commit}}")
        if not answers:
            raise InvalidArgument(
                f"the submodule {os.fsdecode(part.path)!r} lacks {part.commit[:12]}, the commit that "
                f"{self.start.ref or 'HEAD'} names for it",
                "Fetch it there." if self.start.ref else "Run `git submodule update --recursive`.",
            )
        part.commit = answers.split()[-1]
        await self.add(source, part, is_shallow=answers.startswith("true"))

    async def _add_refs(self, source: Repository, part: OutlinePart) -> None:
        """Tags, the branch with its upstream, the trunks, and the branches that need no further history."""
        fields = "--format=%(refname) %(objectname) %(symref) %(upstream) %(HEAD)"
        everything, in_history = await asyncio.gather(
            source.run("for-each-ref", fields, "refs/heads", "refs/remotes", *["refs/tags"] * self.all_tags),
            source.run(
                *("for-each-ref", fields, f"--merged={part.commit}", "refs/heads", "refs/remotes"),
                *["refs/tags"] * (not self.all_tags),
            ),
        )
        lines = sorted({*everything.split("\n"), *in_history.split("\n")} - {""})
        refs = [line.split(" ", 4) for line in lines]
        wanted = {line.partition(" ")[0] for line in in_history.split("\n") if f"/{BRANCH_PREFIX}" not in line}
        trunks = set(_TRUNKS)
        if part.path and not self.all_tags:
            # Scripts seldom compare with a submodule's branches, so those can be spared too.
            refs = [ref for ref in refs if ref[0] in wanted]
        for name, _, target, upstream, mark in refs:
            if mark == "*":
                wanted |= {name, upstream}
                part.upstream = os.fsencode(upstream)
            elif target and name.endswith("/HEAD"):
                wanted |= {name, target}
                trunks.add(_branch_of(target))
        for name, object_id, target, _, _ in refs:
            if name in wanted or name.startswith("refs/tags/") or _branch_of(name) in trunks:
                part.refs.append(Ref(name=os.fsencode(name), id=object_id, target=os.fsencode(target)))

    async def _add_large_file(self, source: Repository, path: str, file: Path, pointer: Pointer) -> None:
        made = self.start.large_files
        objects = made if made and made.has(pointer) else await source.large_files()
        if objects.has(pointer):
            self.survey.outline.lfs, self.survey.large_files[pointer.oid] = True, objects.path(pointer.oid)
        elif os.path.isfile(file) and file.stat().st_size == pointer.size_bytes:
            raise InvalidArgument(f"the repository lacks the Git LFS object of {path!r}", "Run `git lfs fetch`.")
        else:
            self.survey.unfetched.append(path)


async def _lfs_files(source: Repository, entries: Sequence[Entry]) -> dict[str, Pointer]:
    """By path, in a repository that has an index."""
    files = {entry.path: entry.id for entry in entries if entry.is_file}
    asked = b"".join(os.fsencode(f"{path}\0") for path in files)
    words = (await source.run("check-attr", "--cached", "--stdin", "-z", "filter", stdin=[asked])).split("\0")
    filtered = [path for path, value in zip(words[::3], words[2::3], strict=False) if value == "lfs"]
    pointers = await source.pointers(files[path] for path in filtered)
    return {path: pointers[files[path]] for path in filtered if files[path] in pointers}


async def asks_for_lfs(source: Repository, commit: str, entries: Sequence[Entry]) -> bool:
    if not any(entry.path.endswith(".gitattributes") for entry in entries):
        return False
    search = ("grep", "--no-recurse-submodules", "-qE", _LFS_LINE, commit, "--", ":(top,glob)**/.gitattributes")
    return await source.ask(*search) is not None


def _branch_of(ref: str) -> str:
    return found[1] if (found := _BRANCH.fullmatch(ref)) else ref
