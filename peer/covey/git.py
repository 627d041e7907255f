"""The git commands that clients and nodes share. None of them runs a hook or reaches a network."""

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Protocol

from covey.errors import GitFailed, InvalidArgument, LimitExceeded, WrongState
from covey.limits import MIB

BRANCH_PREFIX = "covey/"
CHUNK_BYTES = MIB
# An older git ignores GIT_CONFIG_GLOBAL, and before 2.31 prints `--path-format` back as an answer.
OLDEST_GIT = (2, 32)
COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")

_MAX_ANSWER_BYTES = 64 * MIB
_STDERR_BYTES = 600
_SAFE = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false", "core.fsync=all")
# No setting of a repository can override GIT_ALLOW_PROTOCOL, so none can have a missing object fetched by a command.
_ENVIRONMENT = {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_REPLACE_OBJECTS": "1", "GIT_ALLOW_PROTOCOL": "none"}
# Old histories have these blemishes, and none can harm a checkout.
_HARMLESS = (
    *("badDate", "badEmail", "badName", "badTimezone", "missingEmail", "missingNameBeforeEmail"),
    *("missingSpaceBeforeDate", "missingSpaceBeforeEmail", "zeroPaddedDate", "zeroPaddedFilemode"),
    *("badDateOverflow", "badFilemode", "multipleAuthors"),
)


class Running(Protocol):
    @property
    def stdin(self) -> asyncio.StreamWriter | None: ...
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

    async def run(
        self,
        *words: str,
        stdin: Iterable[bytes] = (),
        into: IO[bytes] | None = None,
        max_bytes: int = _MAX_ANSWER_BYTES,
    ) -> str:
        """What git printed, unless that goes `into` a file."""
        argv = ["git", "-C", str(self.path), *(word for setting in _SAFE for word in ("-c", setting)), *words]
        printed, size_bytes = bytearray(), 0
        async with contextlib.AsyncExitStack() as stack:
            try:
                process = await stack.enter_async_context(self._launch(argv, self._env))
            except OSError as error:
                raise GitFailed(f"git cannot be run: {error}", "Install git, on the PATH.") from None
            assert process.stdin and process.stdout and process.stderr
            feeding = asyncio.create_task(_feed(process.stdin, stdin))
            complaint = asyncio.create_task(_end_of(process.stderr))
            try:
                while data := await process.stdout.read(CHUNK_BYTES):
                    if (size_bytes := size_bytes + len(data)) > max_bytes:
                        raise too_large(max_bytes)
                    (into.write if into else printed.extend)(data)
                if await process.wait():
                    raise GitFailed(f"git {words[0]} failed: {await complaint}")
            finally:
                feeding.cancel()
                complaint.cancel()
                await asyncio.gather(feeding, complaint, return_exceptions=True)
        return os.fsdecode(bytes(printed)).removesuffix("\n")

    async def ask(self, *words: str) -> str | None:
        """None where git says no."""
        try:
            return await self.run(*words)
        except GitFailed:
            return None

    async def commit_of(self, name: str) -> str | None:
        return await self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")

    async def has_changes(self) -> bool:
        return bool(await self.run("status", "--porcelain", "--untracked-files=normal"))

    async def require_portable(self, commit: str) -> None:
        """Refuses a commit of which a bundle would carry only a part."""
        remedy = "Send the task without a worktree, to a worker whose workspace is a full clone."
        entries = (await self.run("ls-tree", "-r", "-z", "--full-tree", commit)).split("\0")
        if modules := [entry.partition("\t")[2] for entry in entries if entry.startswith("160000")]:
            raise InvalidArgument(f"a worktree cannot carry submodules, and {modules[0]!r} is one", remedy)
        if any(entry.endswith(".gitattributes") for entry in entries):
            lfs = ("-E", r"^[^#]*[[:space:]]filter=lfs([[:space:]]|$)", commit, "--", ":(top,glob)**/.gitattributes")
            if found := await self.ask("grep", "-l", "--no-color", "--full-name", *lfs):
                file = found.splitlines()[0].partition(":")[2]
                raise InvalidArgument(f"a worktree cannot carry Git LFS files, and {file!r} asks for them", remedy)

    async def write_bundle(self, commit: str, haves: Iterable[str], out: IO[bytes], max_bytes: int) -> None:
        """`git bundle create` would need a ref to the commit, and someone else's repository gets none."""
        asked = "".join(f"{have}\n" for have in haves if COMMIT.fullmatch(have))
        answers = await self.run("cat-file", "--batch-check", stdin=[asked.encode()]) if asked else ""
        shared = [line.split()[0] for line in answers.splitlines() if " commit " in line]
        signature = "# v2 git bundle" if len(commit) == 40 else "# v3 git bundle\n@object-format=sha256"
        out.write("\n".join([signature, *(f"-{have}" for have in shared), f"{commit} HEAD", "\n"]).encode())
        revisions = "\n".join([commit, *(f"^{have}" for have in shared), ""]).encode()
        pack = ("pack-objects", "--revs", "--thin", "--delta-base-offset", "--stdout", "--quiet")
        try:
            await self.run(*pack, stdin=[revisions], into=out, max_bytes=max_bytes)
        except GitFailed:
            if await self.ask("config", "--get-regexp", r"^remote\..*\.promisor$"):
                raise InvalidArgument(
                    f"{self.path} is a partial clone, and lacks files of its history", "Clone it without --filter."
                ) from None
            raise
        out.flush()

    async def read_bundle(self, bundle: IO[bytes], commit: str) -> None:
        """Takes only objects, each checked as by `git fsck`, which `git fetch` does not do for a bundle."""
        bundle.seek(0)
        while bundle.readline(CHUNK_BYTES) not in (b"\n", b""):
            pass
        strict = "--strict=" + ",".join(f"{blemish}=ignore" for blemish in _HARMLESS)
        await self.run("index-pack", "--stdin", "--fix-thin", strict, stdin=iter(lambda: bundle.read(CHUNK_BYTES), b""))
        if not await self.has_all_of(commit):
            raise GitFailed(f"the bundle does not hold all of {commit}")

    async def has_all_of(self, commit: str) -> bool:
        return await self.ask("rev-list", "--quiet", "--objects", f"{commit}^{{commit}}", "--not", "--all") is not None

    async def add_branch(self, branch: str, commit: str) -> str:
        """Returns the name that the commit got: another one, if moving `branch` would lose or disturb anything."""
        # Git cannot have both a branch `covey` and branches below `covey/`.
        if await self.commit_of(f"refs/heads/{BRANCH_PREFIX.rstrip('/')}"):
            branch = branch.replace("/", "-", 1)
        for name in (branch, f"{branch}-{commit[:8]}"):
            ref = f"refs/heads/{name}"
            old = await self.commit_of(ref)
            if old == commit:
                return name
            if old is None or await self._may_advance(ref, old, commit):
                await self.run("update-ref", "--no-deref", "-m", "covey", ref, commit, old or "")
                return name
        raise WrongState(f"the branches {branch} and {name} both hold other work", "Rename one, and fetch again.")

    async def _may_advance(self, ref: str, old: str, commit: str) -> bool:
        if await self.run("for-each-ref", "--format=%(worktreepath)", ref):
            return False
        return await self.ask("merge-base", "--is-ancestor", old, commit) is not None


async def _feed(stdin: asyncio.StreamWriter, chunks: Iterable[bytes]) -> None:
    # If git stops reading, its exit status says why.
    with contextlib.suppress(ConnectionError), contextlib.closing(stdin):
        for chunk in chunks:
            stdin.write(chunk)
            await stdin.drain()


async def _end_of(stream: asyncio.StreamReader) -> str:
    end = b""
    while data := await stream.read(CHUNK_BYTES):
        end = (end + data)[-_STDERR_BYTES:]
    return " ".join(end.decode(errors="replace").split())
