"""Keeps what toolchains download in a profile's checks, as long as only accepted work could have written it."""

import contextlib
from pathlib import Path

from covey_node.trees.reaching import provide
from covey_node.trees.trash import Trash


class Cache:
    """A candidate's code runs with the cache writable, and could leave there what makes the next candidate pass."""

    def __init__(self, folder: Path, trash: Trash) -> None:
        self._folder, self._mark, self._trash = folder, folder / "accepted", trash
        self.path = folder / "kept"

    async def open(self) -> None:
        """From here on it counts as spoilt, also after a crash."""
        try:
            self._mark.unlink()
        except FileNotFoundError:
            await self._trash.remove(self._folder)
            # This fails rather than use a spoilt one that could not even be moved away.
            self._folder.mkdir(parents=True)
        provide(self.path)

    async def discard(self) -> None:
        """Tests may have filled the disk with it."""
        await self._trash.remove(self._folder)

    def keep(self) -> None:
        # Without the mark it is only fetched anew, which is no reason to repeat a check.
        with contextlib.suppress(OSError):
            self._mark.touch()
