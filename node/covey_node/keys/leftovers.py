"""Removes the real keys that the first release left in session folders, once."""

import contextlib
from pathlib import Path

from covey_node.keys.programs import LOGIN_FILES
from covey_node.trees.reaching import reopen
from covey_node.trees.removing import clear

# The worker and the user of a login's renewal. No other can have this name, so no task sees its folder, which may hold
# the only login that works.
RENEWAL = "(renewal)"
# Codex keeps all its variables in its snapshots.
_LEFT = (*LOGIN_FILES, "codex/shell_snapshots")
_DONE = ".no-keys"


def remove_leftovers(sessions: Path) -> None:
    """Blocks. No turn may be running."""
    if not sessions.is_dir() or (sessions / _DONE).exists():
        return
    for session in sessions.glob("*/*/*"):
        if session.parts[-3] != RENEWAL:
            for name in _LEFT:
                with contextlib.suppress(FileNotFoundError):
                    _remove(session, name)
    (sessions / _DONE).touch()


def _remove(folder: Path, name: str) -> None:
    """A worker has written the folder, so no link in it is followed."""
    for part in Path(name).parts:
        if folder.is_symlink() or not folder.is_dir():
            return
        reopen(folder)
        folder /= part
    clear(folder)
