"""The files that the node keeps in an agent's session folder: its sessions' ids, and copies of its login.

The agent can write that folder and the node has no sandbox, so no link in it is ever followed.
"""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from covey.shortage import raise_if_shortage
from covey_node.trees import reaching
from covey_node.trees.reaching import reopen
from covey_node.trees.removing import clear

_MAX_BYTES = 1 << 20


class Conversation:
    """The agent's own session for one working folder.

    Agents tie a session to the folder that it began in, which a turn in another worktree cannot even see.
    """

    def __init__(self, folder: Path, workspace: Path) -> None:
        key = hashlib.sha256(os.fsencode(workspace)).hexdigest()[:16]
        self._id_file, self._told_file = folder / f"acp-session-{key}", folder / f"acp-instructions-{key}"
        self._usual_file, self._refused_file = folder / f"acp-usual-{key}", folder / f"acp-refused-{key}"

    def session_id(self) -> str:
        """Empty if the session has not begun."""
        return read(self._id_file).decode(errors="replace")

    def keep_session_id(self, session: str) -> None:
        clear(self._told_file)
        _write(self._id_file, session.encode(errors="replace"))

    def forget(self) -> None:
        clear(self._id_file)

    def was_refused(self) -> bool:
        """Whether the session may end with a request on which the agent never began."""
        return bool(read(self._refused_file))

    def keep_refused(self, *, refused: bool) -> None:
        put(self._refused_file.parent, {self._refused_file.name: b"yes" if refused else None})

    def was_told(self, instructions: str) -> bool:
        return read(self._told_file) == _digest(instructions).encode()

    def keep_told(self, instructions: str) -> None:
        _write(self._told_file, _digest(instructions).encode())

    def usual_choices(self) -> dict[str, str]:
        """The model and the effort that the session had before a task chose others."""
        pairs = (line.partition(" ") for line in read(self._usual_file).decode(errors="replace").splitlines())
        return {category: value for category, _, value in pairs}

    def keep_usual_choices(self, usual: Mapping[str, str]) -> None:
        _write(self._usual_file, "".join(f"{name} {value}\n" for name, value in usual.items()).encode(errors="replace"))


def put(folder: Path, contents: Mapping[str, bytes | None]) -> None:
    """By their paths in the folder. None removes a file. Blocks."""
    for name, content in contents.items():
        place = folder
        for part in Path(name).parts[:-1]:
            place /= part
            if place.is_symlink() or not place.is_dir():
                clear(place)
                place.mkdir(mode=0o700)
            reopen(place)
        if content is None:
            clear(folder / name)
        else:
            _write(folder / name, content)


def read(file: Path) -> bytes:
    """Empty for what is no plain file."""
    try:
        return reaching.read(file.parent, file.name, _MAX_BYTES)
    except OSError as error:
        raise_if_shortage(error)
        return b""


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _write(file: Path, data: bytes) -> None:
    clear(file)
    with open(file, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as out:
        out.write(data)
        out.flush()
        os.fsync(out.fileno())
