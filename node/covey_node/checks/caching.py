"""Keeps what toolchains download in a check, so that no candidate can leave there what makes another pass.

A candidate's code runs with the caches writable. So each lane has a copy, which is put back after the run, of a
master that no sandbox sees. Only a run on the user's own files may change the master.
"""

import contextlib
import logging
from functools import partial
from pathlib import Path

from covey.ids import new_id
from covey_node.trees.mirroring import Mirrored, mirror
from covey_node.trees.reaching import provide
from covey_node.trees.threads import off_loop
from covey_node.trees.trash import Trash
from covey_node.worktrees.locks import Locks

log = logging.getLogger(__name__)

# A tool's log, or a settings file that the node has put there.
_NO_DOWNLOAD_BYTES = 16 * 1024

_using_master = Locks()


class Cache:
    """Beside each tree, a file names the version of the master that it is. Without that it is spoilt, or half made."""

    def __init__(self, folder: Path, lane: int, trash: Trash) -> None:
        self._folder, self._trash = folder, trash
        self._master, self.path = folder / "master", folder / f"lane-{lane}"
        self._opened_ns = 0

    async def open(self) -> None:
        """From here on it counts as spoilt, also after a crash."""
        provide(self._folder)
        has = _version_of(self.path)
        _mark_of(self.path).unlink(missing_ok=True)
        if not has:
            await self._empty(self.path)
        async with _using_master(self._folder):
            if (
                (newest := _version_of(self._master))
                and newest != has
                and not await self._match(self._master, self.path)
            ):
                await self._empty(self.path)
        # By the disk's own clock.
        (stamp := self.path.with_suffix(".opened")).touch()
        self._opened_ns = stamp.stat().st_ctime_ns

    async def share(self) -> None:
        """After a run in which no worker's code has had a part."""
        with contextlib.suppress(OSError):
            async with _using_master(self._folder):
                await self._have_master()
                _mark_of(self._master).unlink()
                if await self._match(self.path, self._master, self._opened_ns):
                    _mark_of(self._master).write_text(version := new_id())
                    _mark_of(self.path).write_text(version)

    async def put_back(self) -> bool:
        """Returns whether the run had added much, beside what the master has."""
        with contextlib.suppress(OSError):
            async with _using_master(self._folder):
                version = await self._have_master()
                if found := await self._match(self._master, self.path, self._opened_ns):
                    _mark_of(self.path).write_text(version)
                    return found.surplus_bytes > max(_NO_DOWNLOAD_BYTES, found.same_bytes // 4)
        return False

    async def discard(self) -> None:
        """Tests may have filled the disk with it."""
        await self._trash.remove(self.path)

    async def _have_master(self) -> str:
        if not (version := _version_of(self._master)):
            await self._empty(self._master)
            _mark_of(self._master).write_text(version := new_id())
        return version

    async def _match(self, model: Path, tree: Path, since_ns: int | None = None) -> Mirrored | None:
        """A tree that is lost is only fetched anew, which is no reason to repeat a check."""
        try:
            return await off_loop(partial(mirror, model, tree, since_ns))
        except OSError as error:
            log.info("A copy of a check's caches is given up: %s", error.strerror)
            await self._trash.remove(tree)
            return None

    async def _empty(self, tree: Path) -> None:
        await self._trash.remove(tree)
        # This fails rather than use a spoilt one that could not even be moved away.
        tree.mkdir()


def _mark_of(tree: Path) -> Path:
    return tree.with_suffix(".version")


def _version_of(tree: Path) -> str:
    return _mark_of(tree).read_text() if _mark_of(tree).exists() and tree.is_dir() else ""
