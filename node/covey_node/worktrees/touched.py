"""Git in a folder that a worker could write, whose settings may therefore run anything: always in the sandbox."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from covey.errors import GitFailed
from covey.git import Repository, Running, require_commit_id
from covey.habits import MAX_HABITS_BYTES, habits_of
from covey.v1.habits_pb2 import Habits
from covey_node.workers.surroundings import base_environment
from covey_node.workspaces.network.rules import SEALED
from covey_node.workspaces.processes import process_tree
from covey_node.workspaces.sandbox import Confinement
from covey_node.workspaces.shell import Shell
from covey_node.worktrees.stores import NO_SETTINGS, ObjectStore

_COMMAND_TIMEOUT_S = 600
# Named outright, so that git never goes looking further up for a repository that a worker deleted.
_HERE = {"GIT_DIR": ".git", "GIT_WORK_TREE": "."}
_PLAIN = NO_SETTINGS | {"HOME": os.devnull}


class Touched(Repository):
    """With a `shell`, its commands share that one sandbox."""

    def __init__(
        self, path: Path, confinement: Confinement | None, env: Mapping[str, str] = _PLAIN, shell: Shell | None = None
    ) -> None:
        super().__init__(path, self._confined, _HERE | dict(env))
        self._confinement, self._given = confinement and replace(confinement, network=SEALED), env
        self._shell = shell if confinement else None

    def having(self, **env: str) -> "Touched":
        return Touched(self.path, self._confinement, {**self._given, **env}, self._shell)

    def inside(self, folder: str) -> "Touched":
        """The repository of a submodule."""
        return Touched(self.path / folder, self._confinement)

    async def listing(self, *words: str, given: Iterable[str] = (), end: str = "\0") -> list[str]:
        """For a command that takes and prints lists. Each entry of either ends with `end`."""
        printed = await self.run(*words, stdin=[os.fsencode("".join(entry + end for entry in given))])
        return printed.removesuffix(end).split(end) if printed else []

    async def matches(self, *words: str, given: Iterable[str] = ()) -> list[str]:
        """As `listing`, for a command that fails without a word when nothing matches."""
        try:
            return await self.listing(*words, given=given)
        except GitFailed as error:
            if error.message.rstrip().endswith("failed:"):
                return []
            raise

    async def head(self) -> str:
        commit = await self.run("rev-parse", "--verify", "HEAD^{commit}")
        require_commit_id(commit)
        return commit

    async def habits(self) -> Habits:
        """As git has them in a turn here, with the settings of whoever runs the node."""

        async def read(path: Path) -> bytes:
            async with self._confined(["head", "-c", str(MAX_HABITS_BYTES + 1), str(path)], {}) as process:
                assert process.stdout
                return await process.stdout.read()

        env = base_environment() | {"XDG_CONFIG_HOME": os.environ.get("XDG_CONFIG_HOME", "")}
        return await habits_of(Touched(self.path, self._confinement, env), env, read)

    async def copy_to(self, commit: str, store: ObjectStore, max_bytes: int) -> None:
        if not await store.holds(commit):
            with tempfile.TemporaryFile(dir=store.path) as bundle:
                await self.write_bundle(commit, await store.haves(), bundle, max_bytes)
                await store.take(bundle, commit)

    @contextlib.asynccontextmanager
    async def _confined(self, argv: Sequence[str], env: Mapping[str, str]) -> AsyncIterator[Running]:
        env = dict(env)
        if self._confinement and not any(map(self.path.is_relative_to, self._confinement.writable)):
            # git-lfs writes even to compare a file, and a sandbox that only looks can write just its own /tmp.
            env["GIT_CONFIG_PARAMETERS"] = "'lfs.storage=/tmp/lfs'"
        usual, start = base_environment(), partial(process_tree, cwd=self.path, confinement=self._confinement)
        launch = self._shell.run(partial(start, env=usual), argv, env) if self._shell else start(argv, env=usual | env)
        try:
            async with asyncio.timeout(_COMMAND_TIMEOUT_S), launch as process:
                yield process
        except TimeoutError:
            raise GitFailed(f"git did not finish within {_COMMAND_TIMEOUT_S} s") from None
