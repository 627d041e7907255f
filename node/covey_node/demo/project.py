"""The demo's git repository, and what git and its tests say of it when no node is asked."""

import re
import shlex
import shutil
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

import tomlkit

from covey.errors import Unavailable
from covey.git import Repository
from covey_node.checks import declared
from covey_node.demo import programs
from covey_node.demo.worker import write
from covey_node.worktrees.stores import NO_SETTINGS

BACKLOG = Path(__file__).with_name("backlog.yaml")
PLAN = BACKLOG.stem
CONFLICTING, BREAKING, NEVER_RIGHT = ("may-day", "christmas"), ("rename", "deadline"), "ordinals"
ALMANAC = Path(__file__).with_name("almanac.toml")
TESTS = (Path(sys.executable).name, "-B", "-m", "unittest")

_GIT_THAT_MERGES = (2, 39)


async def require_git() -> None:
    _, said = await programs.run(["git", "--version"], Path("/")) if shutil.which("git") else (0, "")
    if tuple(map(int, re.findall(r"\d+", said))) < _GIT_THAT_MERGES:
        raise Unavailable(
            "the demo needs git {}.{} or later".format(*_GIT_THAT_MERGES), "Install it, and run this again."
        )


@dataclass(frozen=True)
class Retest:
    commit: str
    tests: int
    passed: bool


class Project(Repository):
    def __init__(self, path: Path) -> None:
        super().__init__(path, env=NO_SETTINGS)

    async def create(self) -> None:
        check = {"name": "unit", "command": [shlex.join(TESTS)], "protected": ["tests"], "attempts": 2}
        files = tomllib.loads(ALMANAC.read_text(encoding="utf-8"))["files"]
        files[BACKLOG.name] = BACKLOG.read_text(encoding="utf-8")
        write(self.path, files | {declared.FILE: tomlkit.dumps({"checks": [check]})})
        await self.run("init", "--initial-branch=main")
        await self.run("config", "user.name", "demo")
        await self.run("config", "user.email", "demo@example.com")
        await self.run("add", "--all")
        await self.run("commit", "--message=Begin the almanac")

    async def tasks_on_main(self) -> list[str]:
        """By their commits' trailers, oldest first."""
        return (await self.run("log", "--reverse", "--format=%(trailers:key=Covey-Task,valueonly)", "main")).split()

    async def retest(self) -> list[Retest]:
        """Runs the tests in a clone, on each commit of main's reflog, oldest first."""
        clone, found = Project(self.path.with_name("retest")), []
        await programs.run(["git", "clone", "--shared", str(self.path), str(clone.path)], self.path)
        for commit in reversed((await self.run("rev-list", "--walk-reflogs", "main")).split()):
            await clone.run("checkout", "--detach", commit)
            status, output = await programs.run(TESTS, clone.path)
            tests = sum(map(int, re.findall(r"^Ran (\d+) test", output, re.MULTILINE)))
            found.append(Retest(commit, tests, passed=status == 0 and tests > 0))
        return found
