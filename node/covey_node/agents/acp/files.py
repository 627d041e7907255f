"""The files that the node keeps in an agent's session folder: its sessions' ids, and copies of its login.

The agent can write that folder and the node has no sandbox, so no link in it is ever followed.
"""

import hashlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

_MAX_ID_BYTES = 4096


class Conversation:
    """The agent's own session for one working folder.

    Agents tie a session to the folder that it began in, which a turn in another worktree cannot even see.
    """

    def __init__(self, folder: Path, workspace: Path) -> None:
        key = hashlib.sha256(os.fsencode(workspace)).hexdigest()[:16]
        self._id_file, self._told_file = folder / f"acp-session-{key}", folder / f"acp-instructions-{key}"

    def session_id(self) -> str:
        """Empty if the session has not begun."""
        return _read(self._id_file)

    def keep_session_id(self, session: str) -> None:
        _remove(self._told_file)
        _write(self._id_file, session.encode(errors="replace"))

    def was_told(self, instructions: str) -> bool:
        return _read(self._told_file) == _digest(instructions)

    def keep_told(self, instructions: str) -> None:
        _write(self._told_file, _digest(instructions).encode())


def copy_logins(folder: Path, logins: Mapping[str, Path]) -> None:
    """A copy that the agent has renewed stays until the original is newer, and goes when the original does."""
    for name, source in logins.items():
        copy = folder
        for part in Path(name).parts[:-1]:
            copy /= part
            if copy.is_symlink() or not copy.is_dir():
                _remove(copy)
                copy.mkdir(mode=0o700)
        copy = folder / name
        if not source.is_file():
            _remove(copy)
        elif not _is_plain_file(copy) or source.stat().st_mtime_ns >= copy.stat().st_mtime_ns:
            _write(copy, source.read_bytes())


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _read(file: Path) -> str:
    if not _is_plain_file(file):
        return ""
    with file.open("rb") as stored:
        return stored.read(_MAX_ID_BYTES).decode(errors="replace")


def _is_plain_file(path: Path) -> bool:
    return not path.is_symlink() and path.is_file()


def _remove(path: Path) -> None:
    if not path.is_symlink() and path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def _write(file: Path, data: bytes) -> None:
    _remove(file)
    with open(file, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as out:
        out.write(data)
        out.flush()
        os.fsync(out.fileno())
