"""Keeps what toolchains download in a profile's checks, as long as only accepted work could have written it."""

import contextlib
import os
import shutil
from functools import partial
from pathlib import Path

from covey.limits import MIB
from covey_node.trees import copying
from covey_node.trees.reaching import provide
from covey_node.trees.threads import off_loop
from covey_node.trees.trash import Trash
from covey_node.trees.walking import Walk

# Without these a check takes minutes longer. Other caches would take longer to copy than a kept install needs.
_COSTLY = ("go-build", "go-modules")
_MAX_SPARE_BYTES = 2048 * MIB


class Cache:
    """A candidate's code runs with the cache writable, and could leave there what makes the next candidate pass."""

    def __init__(self, folder: Path, trash: Trash) -> None:
        self._mark, self._trash = folder / "accepted", trash
        # No sandbox sees it.
        self._spare, self._was_emptied = folder / "spare", False
        self.path = folder / "kept"

    async def open(self) -> None:
        """From here on it counts as spoilt, also after a crash."""
        try:
            self._mark.unlink()
        except FileNotFoundError:
            await self._empty()
            if self._spare.exists():
                try:
                    await off_loop(partial(copying.copy, self._spare, self.path))
                except OSError:
                    await self._trash.remove(self._spare)
                    await self._empty()
        provide(self.path)

    async def discard(self) -> None:
        """Tests may have filled the disk with it."""
        await self._trash.remove(self.path)

    async def put_by(self) -> None:
        """Copies what is costly, for the check after the next rejection. Only while it is known to be sound."""
        is_due = self._was_emptied or not self._spare.exists()
        if not (is_due and any(os.path.lexists(self.path / name) for name in _COSTLY)):
            return
        draft = self._spare.with_name("draft")
        try:
            with contextlib.suppress(OSError):
                # With an empty one, a cache that is too large is not tried after every check.
                self._spare.mkdir(exist_ok=True)
                await self._trash.remove(draft)
                draft.mkdir()
                await off_loop(partial(_copy_costly, self.path, draft))
                self._trash.put(self._spare)
                draft.rename(self._spare)
        finally:
            self._trash.put(draft)

    def keep(self) -> None:
        # Without the mark it is only fetched anew, which is no reason to repeat a check.
        with contextlib.suppress(OSError):
            self._mark.touch()

    async def _empty(self) -> None:
        await self._trash.remove(self.path)
        # This fails rather than use a spoilt one that could not even be moved away.
        self.path.mkdir(parents=True)
        self._was_emptied = True


def _copy_costly(cache: Path, to: Path) -> None:
    left_bytes = min(_MAX_SPARE_BYTES, shutil.disk_usage(to).free // 2)

    def is_wanted(walk: Walk) -> bool:
        nonlocal left_bytes
        if not (walk.depth or walk.name in _COSTLY):
            return False
        if (left_bytes := left_bytes - walk.facts().st_size) < 0:
            raise OSError("it is too large to have a spare")
        return True

    copying.copy(cache, to, is_wanted)
