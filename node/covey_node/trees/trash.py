"""Gets rid of what workers have left in a node's home. It never raises, and no crash or stop makes it forget."""

import asyncio
import contextlib
import contextvars
import errno
import logging
import os
from collections import deque
from pathlib import Path

from covey_node.trees.reaching import reopen, set_aside
from covey_node.trees.removing import remove_tree

log = logging.getLogger(__name__)

_MOST_NAMED = 100
# Any other fault may pass, as a lack of descriptors does.
_LASTING = (errno.EACCES, errno.EPERM, errno.EBUSY, errno.EROFS)


class Trash:
    """A thing is moved here first, so its name is free at once, and the next start finds what is left of it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._waiting: deque[Path] = deque()
        self._emptying: asyncio.Task[None] | None = None
        self._stopped = False
        # These are tried again with the next thing that comes.
        self._again: list[Path] = []
        # What could not be removed since the start, and why.
        self.stuck: dict[Path, str] = {}

    async def start(self) -> None:
        with contextlib.suppress(OSError):
            for name in await asyncio.to_thread(os.listdir, self._folder):
                self._queue(self._folder / name)

    async def stop(self) -> None:
        self._stopped = True
        if self._emptying:
            self._emptying.cancel()
            await asyncio.wait([self._emptying])

    def put(self, path: Path) -> None:
        """For a caller that does not wait. Things go one at a time, so that they keep no other work from a thread."""
        if os.path.lexists(path):
            if (moved := self._take(path)) == path:
                # It lies on another disk, or the disk is full.
                with contextlib.suppress(OSError):
                    moved = set_aside(path)
            self._queue(moved)

    async def remove(self, path: Path) -> None:
        """For a caller that needs the room back."""
        if os.path.lexists(path):
            path = self._take(path)
            try:
                with contextlib.suppress(OSError):
                    await remove_tree(path)
            finally:
                self.put(path)

    def _take(self, path: Path) -> Path:
        """Returns where it is now."""
        # Moving a folder writes to it.
        reopen(path)
        try:
            self._folder.mkdir(exist_ok=True)
            return path.rename(self._folder / os.urandom(8).hex())
        except OSError:
            return path

    def _queue(self, path: Path) -> None:
        self._waiting += (path, *self._again)
        self._again.clear()
        if not (self._emptying or self._stopped):
            self._emptying = asyncio.create_task(self._empty(), context=contextvars.Context())

    async def _empty(self) -> None:
        try:
            while self._waiting:
                try:
                    await remove_tree(path := self._waiting.popleft())
                    self.stuck.pop(path, None)
                except OSError as error:
                    why = f"{str(error.filename)[-200:]!r}: {error.strerror}"
                    log.warning("%s cannot be removed whole (%s)", path, why)
                    if error.errno not in _LASTING:
                        self._again.append(path)
                    if len(self.stuck) < _MOST_NAMED:
                        self.stuck[path] = why
        finally:
            self._emptying = None
