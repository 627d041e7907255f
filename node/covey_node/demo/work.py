"""The demo's work: a copy of the sample project, its testers, and their own record of what they ran."""

import fcntl
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from covey_node.trees.copying import copy

ROLE = "tester"

_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Runs:
    began: int
    finished: int


class Work:
    def __init__(self, folder: Path) -> None:
        self.project, self.logs = folder / "project", folder / "runs"
        (almanac := self.project / "almanac").mkdir(parents=True)
        copy(_HERE / "almanac", almanac, lambda entry: entry.name != "__pycache__")
        self.logs.mkdir()
        # A task's id is its file's name without `.py`.
        self.task_ids = sorted(file.stem for file in (self.project / "almanac/tests").glob("test_*.py"))
        self._gates: dict[str, IO[str]] = {}

    def tester(self, node: str, user: str) -> Mapping[str, object]:
        """The settings of a node's tester. Its turns stand still, once begun, until `release`."""
        log, gate = self.logs / f"{node}.log", self.logs / f"{node}.gate"
        self._gates[node] = gate.open("w")
        fcntl.flock(self._gates[node], fcntl.LOCK_EX)
        return {
            "role": ROLE,
            "command": [sys.executable, "-I", "-B", str(_HERE / "tester.py"), str(log), str(gate)],
            "persistent": False,
            "concurrency": 1,
            "workspace": str(self.project),
            "writable": [str(self.logs)],
            # Without a sandbox the default would be each node's own owner alone.
            "users": [user],
        }

    def release(self, node: str) -> None:
        self._gates.pop(node).close()

    def runs(self, task_id: str) -> Runs:
        """Counted over the logs of all testers, so that a second run on another node would show too."""
        lines = [line for log in self.logs.glob("*.log") for line in log.read_text(encoding="utf-8").splitlines()]
        return Runs(lines.count(f"began {task_id}.py"), lines.count(f"finished {task_id}.py"))

    def close(self) -> None:
        for node in list(self._gates):
            self.release(node)
