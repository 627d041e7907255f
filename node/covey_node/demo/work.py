"""The settings of the demo's workers, and their own record of the turns that they have had."""

import fcntl
import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from covey_node.demo import worker
from covey_node.demo.project import ALMANAC


@dataclass(frozen=True)
class Turn:
    task_id: str
    number: int
    # Its standard input.
    told: str


class Work:
    """Turns stand still, once begun, until `release`."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self.log = folder / "log"
        self.log.touch()
        self._gate = (folder / "gate").open("w")
        fcntl.flock(self._gate, fcntl.LOCK_EX)

    def settings(self, role: str, user: str) -> Mapping[str, object]:
        arguments = (worker.__file__, role, ALMANAC, self.log, self._gate.name)
        return {
            "role": role,
            "command": [sys.executable, "-I", "-S", "-B", *map(str, arguments)],
            "persistent": False,
            "writable": [str(self.log.parent)],
            # Without a sandbox the default would be each node's own owner alone.
            "users": [user],
        }

    def release(self) -> None:
        self._gate.close()

    def turns(self) -> list[Turn]:
        """Those that have finished, on any node, in that order."""
        return [Turn(**json.loads(line)) for line in self.log.read_text(encoding="utf-8").split("\n")[:-1]]
