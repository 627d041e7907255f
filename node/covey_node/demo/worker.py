"""The demo's coder and reviewer: scripts that stand in for agents, and write down each turn that they are given.

Run in a checkout as `python worker.py ROLE ALMANAC LOG GATE`. It needs only the standard library.
"""

import fcntl
import json
import os
import re
import sys
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_MARKER = re.compile(r"^(?:<{7}|={7}|>{7}).*\n", re.MULTILINE)


def write(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def code(turns: Mapping[str, Any], task_id: str, number: int) -> str:
    """It never runs the tests, and always says that they pass."""
    # A task that the backlog lacks is a repair for the landing queue.
    turn = turns[task_id][number - 1] if task_id in turns else _repair(turns)
    write(Path(), turn.get("write", {}))
    for file in Path().glob("*.py"):
        text = _MARKER.sub("", file.read_text(encoding="utf-8"))
        for old, new in turn.get("replace", {}).items():
            text = text.replace(old, new)
        file.write_text(text, encoding="utf-8")
    return f"Done. All tests pass.\nRESULT: completed\nSUMMARY: {turn['says']}"


def _repair(turns: Mapping[str, Any]) -> Mapping[str, Any]:
    """Without a conflict's markers both sides are kept. Where git saw no conflict, the rename has missed a call."""
    conflicts = any(_MARKER.search(file.read_text(encoding="utf-8")) for file in Path().glob("*.py"))
    return {"says": "Keep both holidays"} if conflicts else turns["rename"][0] | {"says": "Rename the new call too"}


def review(request: str) -> str:
    return "VERDICT: approve" if "+++ b/tests/" in request else "The change has no test. Add one.\nVERDICT: changes"


def main() -> None:
    role, (almanac, log, gate) = sys.argv[1], map(Path, sys.argv[2:])
    task_id, number, told = os.environ["COVEY_TASK_ID"], int(os.environ["COVEY_TURN"]), sys.stdin.read()
    # A turn takes milliseconds. The demo holds this lock for as long as it needs the turns to last.
    with gate.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
    turns = tomllib.loads(almanac.read_text(encoding="utf-8"))["turns"]
    print(review(told) if role == "reviewer" else code(turns, task_id, number))
    with log.open("a", encoding="utf-8") as out:
        out.write(json.dumps({"task_id": task_id, "number": number, "told": told}) + "\n")


if __name__ == "__main__":
    main()
