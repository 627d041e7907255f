"""The demo's worker: runs the test file that its prompt names, and signs a log before and after.

Run in the project's folder as `python tester.py LOG GATE`. It needs only the standard library.
"""

import fcntl
import sys
import unittest
from pathlib import Path


def sign(log: Path, event: str, test_file: str) -> None:
    with log.open("a", encoding="utf-8") as out:
        out.write(f"{event} {test_file}\n")


def main() -> None:
    log, gate = map(Path, sys.argv[1:])
    test_file = sys.stdin.read().strip()
    sign(log, "began", test_file)
    print(f"Running {test_file}", flush=True)
    # These tests take milliseconds. The demo holds this lock for as long as it needs the turn to last.
    with gate.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
    tests = unittest.defaultTestLoader.discover("almanac/tests", pattern=test_file, top_level_dir=".")
    result = unittest.TextTestRunner(stream=sys.stdout).run(tests)
    sign(log, "finished", test_file)
    if not result.wasSuccessful() or not result.testsRun:
        sys.exit(f"{test_file} did not pass")
    print(f"RESULT: completed\nSUMMARY: {result.testsRun} tests passed")


if __name__ == "__main__":
    main()
