"""Git in a folder that a worker could write, whose settings may therefore run anything: always in the sandbox."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

from covey.errors import GitFailed
from covey.git import Repository, Running, require_commit_id
from covey_node.workers.surroundings import base_environment
from covey_node.workspaces.processes import process_tree
from covey_node.workspaces.sandbox import Confinement
from covey_node.worktrees.stores import NO_SETTINGS, ObjectStore

_COMMAND_TIMEOUT_S = 600


class Touched(Repository):
    def __init__(self, path: Path, confinement: Confinement | None) -> None:
        # Named outright, so that git never goes looking further up for a repository that a worker deleted.
        super().__init__(path, self._confined, NO_SETTINGS | {"GIT_DIR": ".git", "GIT_WORK_TREE": "."})
        self._confinement = confinement

    async def head(self) -> str:
        commit = await self.run("rev-parse", "--verify", "HEAD^{commit}")
        require_commit_id(commit)
        return commit

    async def commit_all(self, branch: str, message: str) -> tuple[str, str]:
        """Puts all that is in the folder on the branch. Returns the commit, and what could not go into it."""
        # No process of the turn is left, so a lock is that of a git that was killed.
        async with self._confined(["rm", "-f", ".git/index.lock"], {}) as process:
            await process.wait()
        omitted = ""
        try:
            await self.run("add", "--all", "--ignore-errors")
        except GitFailed as error:
            omitted = error.message
        if await self.ask("diff-index", "--cached", "--quiet", "HEAD", "--") is None:
            await self.run("commit", "--quiet", "--no-gpg-sign", "--allow-empty", "--message", message)
        commit = await self.head()
        if await self.ask("symbolic-ref", "HEAD") != f"refs/heads/{branch}":
            # The worker's own commits on the branch that it left keep a name.
            if left := await self.commit_of(f"refs/heads/{branch}"):
                await self.run("update-ref", f"refs/left/{left}", left)
            await self.run("update-ref", f"refs/heads/{branch}", commit)
            await self.run("symbolic-ref", "HEAD", f"refs/heads/{branch}")
        return commit, omitted

    async def hand_over(self, commit: str, store: ObjectStore, max_bytes: int) -> None:
        if not await store.holds(commit):
            with tempfile.TemporaryFile(dir=store.path) as bundle:
                await self.write_bundle(commit, await store.haves(), bundle, max_bytes)
                await store.take(bundle, commit)

    async def holds_only(self, commit: str) -> bool:
        """Whether no file, stash or other branch has work that the commit lacks. Children have their own checkouts."""
        others = ("HEAD", "--exclude=refs/heads/covey/*", "--all", "--not", commit)
        return not (await self.run("rev-list", "-1", *others, "--") or await self.has_changes())

    @contextlib.asynccontextmanager
    async def _confined(self, argv: Sequence[str], env: Mapping[str, str]) -> AsyncIterator[Running]:
        env = base_environment() | dict(env) | {"HOME": os.devnull}
        try:
            async with (
                asyncio.timeout(_COMMAND_TIMEOUT_S),
                process_tree(argv, cwd=self.path, env=env, confinement=self._confinement) as process,
            ):
                yield process
        except TimeoutError:
            raise GitFailed(f"git did not finish within {_COMMAND_TIMEOUT_S} s") from None
