"""Keeps what toolchains download in a profile's checks, as long as only accepted work could have written it."""

from pathlib import Path

from covey_node.worktrees.stores import remove_tree


class Cache:
    """A candidate's code runs with the cache writable, and could leave there what makes the next candidate pass."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._mark = folder, folder / "accepted"
        self.path = folder / "kept"

    async def open(self) -> None:
        """From here on it counts as spoilt, also after a crash."""
        try:
            self._mark.unlink()
        except FileNotFoundError:
            await remove_tree(self._folder)
        self.path.mkdir(parents=True, exist_ok=True)

    def keep(self) -> None:
        self._mark.touch()
