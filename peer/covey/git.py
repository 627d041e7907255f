"""The git commands that clients and nodes share. None of them runs a hook or reaches a network."""

import asyncio
import contextlib
import os
import re
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol

from covey import lfs
from covey.errors import GitFailed, InvalidArgument, LimitExceeded, WrongState
from covey.limits import MIB
from covey.shortage import Resource, Shortage, blamed_in, lack_of_room, raise_if_shortage, require_room

BRANCH_PREFIX = "covey/"
CHUNK_BYTES = MIB
# An older git ignores GIT_CONFIG_GLOBAL, and before 2.31 prints `--path-format` back as an answer.
OLDEST_GIT = (2, 32)
COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
# The mode of a submodule in a tree.
SUBMODULE = "160000"
# How the files begin that git writes objects to, and leaves behind when it fails.
GIT_DRAFTS = ("tmp_obj_", "tmp_pack_", "tmp_idx_")

_MAX_ANSWER_BYTES = 64 * MIB
_STDERR_BYTES = 600
# By SIGKILL, which is how a kernel that is out of memory gets some.
_KILLED = (-9, 128 + 9)
# Some of git's complaints about a write give no cause.
_ABOUT_A_WRITE = re.compile(r"writ|creat|lock|clos|sync")
_SUBMODULE_PATH = r"^submodule\..*\.path$"
_SAFE = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false", "core.fsync=all")
# No setting of a repository can override GIT_ALLOW_PROTOCOL, so none can have a missing object fetched by a command.
_ENVIRONMENT = {"GIT_ALLOW_PROTOCOL": "none", "GIT_NO_LAZY_FETCH": "1"}
_ENVIRONMENT |= {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_REPLACE_OBJECTS": "1"}
# Old histories have these blemishes, and none can harm a checkout.
_HARMLESS = (
    *("badDate", "badEmail", "badName", "badTimezone", "missingEmail", "missingNameBeforeEmail"),
    *("missingSpaceBeforeDate", "missingSpaceBeforeEmail", "zeroPaddedDate", "zeroPaddedFilemode"),
    *("badDateOverflow", "badFilemode", "multipleAuthors"),
)
STRICTLY = "--strict=" + ",".join(f"{blemish}=ignore" for blemish in _HARMLESS)


@dataclass(frozen=True, slots=True)
class Entry:
    """Of a tree."""

    mode: str
    id: str
    path: str

    @property
    def is_file(self) -> bool:
        return self.mode.startswith("100")


class Input(Protocol):
    def write(self, data: bytes, /) -> None: ...
    async def drain(self) -> None: ...
    def close(self) -> None: ...


class Running(Protocol):
    @property
    def stdin(self) -> Input | None: ...
    @property
    def stdout(self) -> asyncio.StreamReader | None: ...
    @property
    def stderr(self) -> asyncio.StreamReader | None: ...
    async def wait(self) -> int: ...


Launch = Callable[[Sequence[str], Mapping[str, str]], contextlib.AbstractAsyncContextManager[Running]]


@contextlib.asynccontextmanager
async def launch_plainly(argv: Sequence[str], env: Mapping[str, str]) -> AsyncIterator[Running]:
    inherited = {n: v for n, v in os.environ.items() if not n.startswith("GIT_") or n.startswith("GIT_CONFIG")}
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *argv, env=inherited | dict(env), stdin=pipe, stdout=pipe, stderr=pipe
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.communicate()


def require_commit_id(commit: str) -> None:
    if not COMMIT.fullmatch(commit):
        raise InvalidArgument(f"{commit[:80]!r} is not the full id of a commit")


def object_format_of(commit: str) -> str:
    return f"--object-format={'sha1' if len(commit) == 40 else 'sha256'}"


def lines_of(words: Iterable[str]) -> list[bytes]:
    """As a command's standard input."""
    return ["".join(f"{word}\n" for word in words).encode()]


def too_large(max_bytes: int) -> LimitExceeded:
    return LimitExceeded(
        f"git has more than {max_bytes // MIB:,} MiB to hand over, which is the limit",
        "Leave large files out of the repository, or raise worktrees.max_bundle_mib on each node.",
        limit="worktrees.max_bundle_mib",
    )


class Repository:
    def __init__(self, path: Path, launch: Launch = launch_plainly, env: Mapping[str, str] | None = None) -> None:
        self.path, self._launch = path, launch
        self._env = {**_ENVIRONMENT, **(env or {})}
        self._large_files: lfs.LargeFiles | None = None

    async def run(
        self,
        *words: str,
        stdin: Iterable[bytes] = (),
        into: IO[bytes] | None = None,
        max_bytes: int = _MAX_ANSWER_BYTES,
    ) -> str:
        """What git printed, unless that goes `into` a file. A git that lacked something raises `Shortage`."""
        argv = ["git", "-C", str(self.path), *(word for setting in _SAFE for word in ("-c", setting)), *words]
        command = next(word for word in words[::2] if word != "-c")
        return await self._execute(argv, f"git {command}", stdin, into, max_bytes)

    async def _execute(
        self, argv: Sequence[str], name: str, stdin: Iterable[bytes], into: IO[bytes] | None, max_bytes: int
    ) -> str:
        printed, size_bytes = bytearray(), 0
        async with contextlib.AsyncExitStack() as stack:
            try:
                process = await stack.enter_async_context(self._launch(argv, self._env))
            except OSError as error:
                raise_if_shortage(error)
                raise GitFailed(f"git cannot be run: {error}", "Install git, on the PATH.") from None
            assert process.stdin and process.stdout and process.stderr
            feeding = asyncio.create_task(_feed(process.stdin, stdin))
            complaint = asyncio.create_task(_complaint_in(process.stderr))
            try:
                while data := await process.stdout.read(CHUNK_BYTES):
                    if (size_bytes := size_bytes + len(data)) > max_bytes:
                        raise too_large(max_bytes)
                    (into.write if into else printed.extend)(data)
                self._require_success(name, await process.wait(), *await complaint)
            finally:
                feeding.cancel()
                complaint.cancel()
                await asyncio.gather(feeding, complaint, return_exceptions=True)
        return os.fsdecode(bytes(printed)).removesuffix("\n")

    def _require_success(self, name: str, status: int, said: str, blamed: Resource | None) -> None:
        """Git passes over a folder that it cannot open with only a warning, so status 0 does not settle it."""
        suspect = blamed or (status and _ABOUT_A_WRITE.search(said))
        if suspect and (lacking := lack_of_room(self.path, try_it=blamed == Resource.DISK)):
            raise Shortage(lacking, f"{name}: {said}")
        if blamed:
            raise Shortage(blamed, f"{name}: {said}", certain=False)
        if status in _KILLED:
            raise Shortage(Resource.MEMORY, f"{name} was killed", certain=False)
        if status:
            raise GitFailed(f"{name} failed: {said}")

    async def ask(self, *words: str) -> str | None:
        """None where git says no."""
        try:
            return await self.run(*words)
        except GitFailed:
            return None

    async def commit_of(self, name: str) -> str | None:
        return await self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")

    async def first_held(self, *commits: str) -> str:
        """Empty if it has none of them."""
        held = await self.describe(commits) if await self.ask("rev-parse", "--git-dir") else {}
        return next((commit for commit in commits if commit in held), "")

    async def has_changes(self) -> bool:
        return bool(await self.run("status", "--porcelain", "--untracked-files=normal"))

    async def entries(self, commit: str, *options: str) -> list[Entry]:
        listed = (await self.run("ls-tree", "-r", "-z", "--full-tree", *options, commit)).split("\0")
        lines = (line.partition("\t") for line in listed if line)
        return [Entry(facts[:6], facts.rpartition(" ")[2], path) for facts, _, path in lines]

    async def submodules(self, commit: str, entries: Iterable[Entry]) -> list[tuple[str, Entry]]:
        """Those among a commit's entries, each with its name."""
        if not (links := [entry for entry in entries if entry.mode == SUBMODULE]):
            return []
        asked = ("config", f"--blob={commit}:.gitmodules", "--no-includes", "-z", "--get-regexp", _SUBMODULE_PATH)
        lines = (line.partition("\n") for line in (await self.ask(*asked) or "").split("\0"))
        names = {path: key.removeprefix("submodule.").removesuffix(".path") for key, _, path in lines}
        return [(names.get(link.path, link.path), link) for link in links]

    async def describe(self, objects: Iterable[str]) -> dict[str, tuple[str, int]]:
        """The type and the size of each one that is here."""
        if not (asked := [each for each in objects if COMMIT.fullmatch(each)]):
            return {}
        answers = await self.run("cat-file", "--batch-check", "--buffer", stdin=lines_of(asked))
        return {words[0]: (words[1], int(words[2])) for words in map(str.split, answers.splitlines()) if words[2:]}

    async def missing_from(self, commits: Iterable[str]) -> list[str]:
        """The files and folders of these commits that a partial clone has left out."""
        asked = ("rev-list", "--no-walk", "--objects", "--quiet", "--missing=print", "--stdin")
        listed = await self.run(*asked, stdin=lines_of(commits))
        return [line[1:] for line in listed.splitlines() if line.startswith("?")]

    async def pointers(self, objects: Iterable[str]) -> dict[str, lfs.Pointer]:
        """Those of the objects that are Git LFS pointers."""
        described = (await self.describe(objects)).items()
        if not (
            small := {each: size for each, (kind, size) in described if kind == "blob" and size in lfs.POINTER_BYTES}
        ):
            return {}
        with tempfile.TemporaryFile() as blobs:
            await self.run("cat-file", "--batch=", "--buffer", stdin=lines_of(small), into=blobs, max_bytes=sys.maxsize)
            blobs.seek(0)
            return {each: found for each, size in small.items() if (found := lfs.pointer_in(blobs.read(size + 2)[1:]))}

    async def large_files(self) -> lfs.LargeFiles:
        if not self._large_files:
            common = await self.run("rev-parse", "--path-format=absolute", "--git-common-dir")
            self._large_files = lfs.LargeFiles(Path(common, await self.ask("config", "lfs.storage") or "lfs"))
        return self._large_files

    async def write_bundle(self, commit: str, haves: Iterable[str], out: IO[bytes], max_bytes: int) -> None:
        """A task's work: the commits that the receiver lacks, with the LFS objects that they add."""
        revisions = await self.write_objects([commit], haves, out, max_bytes)
        # Work lies only in repositories that a node has made, so git need not be asked where that folder is.
        objects = lfs.LargeFiles(self.path.absolute() / self._env.get("GIT_DIR", ".git") / "lfs")
        if objects.in_use:
            new = await self.run("rev-list", "--objects", "--no-object-names", "--stdin", stdin=revisions)
            pointers = filter(objects.has, (await self.pointers(new.split())).values())
            await self.write_large_files({each.oid: objects.path(each.oid) for each in pointers}, out, max_bytes)
        out.flush()

    async def write_objects(
        self, tips: Sequence[str], haves: Iterable[str], out: IO[bytes], max_bytes: int, *, partial: bool = False
    ) -> list[bytes]:
        """Returns the revisions that it packed. `git bundle create` would need refs in a user's repository."""
        shared = [have for have, (kind, _) in (await self.describe(haves)).items() if kind == "commit"]
        signature = "# v2 git bundle" if len(tips[0]) == 40 else "# v3 git bundle\n@object-format=sha256"
        out.write("\n".join([signature, *(f"-{have}" for have in shared), f"{tips[0]} HEAD", "\n"]).encode())
        revisions = lines_of([*tips, *(f"^{have}" for have in shared)])
        pack = ("pack-objects", "--delta-base-offset", "--stdout", "--quiet")
        if not partial:
            await self.run(*pack, "--revs", "--thin", stdin=revisions, into=out, max_bytes=max_bytes)
            return revisions
        with tempfile.TemporaryFile() as present:
            listing = ("rev-list", "--objects", "--missing=allow-any", "--stdin")
            await self.run(*listing, stdin=revisions, into=present, max_bytes=max_bytes)
            await self.run(*pack, stdin=_pieces(present, 0, present.tell()), into=out, max_bytes=max_bytes)
        return revisions

    async def write_large_files(self, files: Mapping[str, Path], out: IO[bytes], max_bytes: int) -> None:
        """Ends a bundle with LFS objects. They are read as git is run, so a worker's link leads out of no sandbox."""
        if not files:
            return
        start, sizes = out.tell(), {oid: file.stat().st_size for oid, file in files.items()}
        out.write(lfs.listing(sizes))
        if out.tell() + sum(sizes.values()) > max_bytes:
            raise too_large(max_bytes)
        paths = [os.fsencode(f"{file}\0") for file in files.values()]
        await self._execute(["xargs", "-0", "cat"], "reading Git LFS objects", paths, out, max_bytes)
        out.write(lfs.footer(start))

    async def read_bundle(self, bundle: IO[bytes], commit: str) -> None:
        await self.read_objects(bundle, STRICTLY)
        if not await self.has_all_of(commit):
            raise GitFailed(f"the bundle does not hold all of {commit}")

    async def read_objects(self, bundle: IO[bytes], *checks: str) -> None:
        """Takes no refs. With `STRICTLY` it checks each object as `git fsck` does, and `git fetch` would not."""
        # LFS objects go first, so that whoever has a commit has them too.
        if (end := lfs.start_in(bundle)) is None:
            end = bundle.tell()
        else:
            await asyncio.to_thread((await self.large_files()).take, bundle, end)
        if end:
            # What git had written when the disk filled would stay, and keep it full.
            require_room(self.path, end)
            bundle.seek(0)
            while bundle.readline(CHUNK_BYTES) not in (b"\n", b""):
                pass
            await self.run("index-pack", "--stdin", "--fix-thin", *checks, stdin=_pieces(bundle, bundle.tell(), end))

    async def has_all_of(self, commit: str) -> bool:
        return await self.ask("rev-list", "--quiet", "--objects", f"{commit}^{{commit}}", "--not", "--all") is not None

    async def add_branch(self, branch: str, commit: str, replaces: str = "") -> str:
        """Returns the name that the commit got: another one, if moving `branch` would lose or disturb anything.

        The work in `replaces` is not lost, since the commit has it on another base.
        """
        # Git cannot have both a branch `covey` and branches below `covey/`.
        if await self.commit_of(f"refs/heads/{BRANCH_PREFIX.rstrip('/')}"):
            branch = branch.replace("/", "-", 1)
        for name in (branch, f"{branch}-{commit[:8]}"):
            ref = f"refs/heads/{name}"
            old = await self.commit_of(ref)
            if old == commit:
                return name
            if old is None or await self._may_advance(ref, old, [commit, *COMMIT.findall(replaces)]):
                try:
                    await self.run("update-ref", "--no-deref", "-m", "covey", ref, commit, old or "")
                except GitFailed:
                    # Another fetch was quicker, or a git that was killed has left the branch locked.
                    if await self.commit_of(ref) != commit:
                        if name != branch:
                            raise
                        continue
                return name
        raise WrongState(f"the branches {branch} and {name} both hold other work", "Rename one, and fetch again.")

    async def _may_advance(self, ref: str, old: str, commits: Sequence[str]) -> bool:
        if await self.run("for-each-ref", "--format=%(worktreepath)", ref) or await self.is_set_aside(ref):
            return False
        return await self.ask("rev-list", "-1", "--ignore-missing", old, "--not", *commits, "--") == ""

    async def is_set_aside(self, ref: str) -> bool:
        """By a rebase or a bisection, which detaches HEAD and comes back to the branch when it ends."""
        common = Path(await self.run("rev-parse", "--path-format=absolute", "--git-common-dir"))
        names = ("rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START")
        files = (folder / name for folder in (common, *common.glob("worktrees/*")) for name in names)
        spellings = (os.fsencode(f"{ref}\n"), os.fsencode(f"{ref.removeprefix('refs/heads/')}\n"))
        return any(
            file.is_file() and file.stat().st_size <= len(spellings[0]) and file.read_bytes() in spellings
            for file in files
        )


def _pieces(file: IO[bytes], start: int, end: int) -> Iterator[bytes]:
    file.seek(start)
    while data := file.read(max(min(end - file.tell(), CHUNK_BYTES), 0)):
        yield data


async def _feed(stdin: Input, chunks: Iterable[bytes]) -> None:
    # If git stops reading, its exit status says why.
    with contextlib.suppress(ConnectionError), contextlib.closing(stdin):
        for chunk in chunks:
            stdin.write(chunk)
            await stdin.drain()


async def _complaint_in(stream: asyncio.StreamReader) -> tuple[str, Resource | None]:
    """The end of it, and the lack that any line blames."""
    end, blamed = b"", None
    while data := await stream.read(CHUNK_BYTES):
        blamed = blamed or blamed_in((end + data).decode(errors="replace"))
        end = (end + data)[-_STDERR_BYTES:]
    return " ".join(end.decode(errors="replace").split()), blamed
