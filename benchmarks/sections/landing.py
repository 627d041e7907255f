"""How often the checks run while a batch lands. The check itself keeps the count, in a file."""

import shlex
import subprocess
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import tomlkit

from benchmarks.load import require
from benchmarks.nodes import Node
from benchmarks.results import Reading
from benchmarks.servers import fresh_servers
from benchmarks.sizes import Sizes
from covey import Client

ALL_GOOD = "All good"
BRANCHES = "Branches"
# By measure, what the repair of a bad task does.
_REPAIRS = {"Tasks, and a repair that fails": "exit 1", "Tasks, and a repair that changes nothing": "true"}

# A first turn runs its prompt, and a repair what that has left in the session.
_SCRIPT = """prompt=$(cat); case $prompt in *"Make your work land"*) sh "$COVEY_SESSION_DIR/repair" ;;
*) sh -c "$prompt" ;; esac && echo 'RESULT: completed'"""
_AUTHOR = {"command": ["sh", "-c", _SCRIPT], "persistent": False}


class _Project:
    """Its check fails on a file `bad` beside a file `strict`. Only the branches that are landed on have the second."""

    def __init__(self, folder: Path, client: Client) -> None:
        self._path, self._tally, self._client, self._cases = folder / "project", folder / "runs", client, 0
        self._path.mkdir()
        self._git("init", "-q", "-b", "main")
        command = f"echo >>{shlex.quote(str(self._tally))}; ! {{ test -e bad && test -e strict; }}"
        self._commit(".covey.toml", tomlkit.dumps({"checks": [{"name": "unit", "command": [command]}]}))

    def branch(self, name: str, file: str) -> str:
        self._git("checkout", "-qb", name)
        self._commit(file, "")
        self._git("checkout", "-q", "main")
        return name

    async def task(self, file: str, repair: str = "true") -> str:
        prompt = f'touch {file}; echo "{repair}" >"$COVEY_SESSION_DIR/repair"'
        task = await self._client.run("author", prompt, worktree=True, repository=self._path)
        require(task.verification.label == "verified", f"a task is not verified: {task}")
        return task.task_id

    async def runs_to_land(self, names: Sequence[str], bad: str = "") -> int:
        self._cases += 1
        into = self.branch(f"into{self._cases}", "strict")
        self._tally.write_text("")
        queue = (await self._client.landings.land(names, into=into, repository=self._path)).queues[0]
        entries = (await self._client.landings.wait(names, queue_id=queue.id)).landings
        left_out = [entry.name for entry in entries if entry.state != "landed"]
        require(left_out == [bad] * bool(bad), f"the wrong entries were left out: {entries}")
        files = set(self._git("ls-tree", "--name-only", into).split()) - {".covey.toml", "strict"}
        require("bad" not in files and len(files) == len(names) - bool(bad), f"the branch has {files}")
        return len(self._tally.read_text())

    def _commit(self, file: str, text: str) -> None:
        (self._path / file).write_text(text)
        self._git("add", file)
        self._git("commit", "-q", "--no-gpg-sign", "--no-verify", "-m", file)

    def _git(self, *words: str) -> str:
        argv = ["git", "-C", str(self._path), "-c", "user.name=bench", "-c", "user.email=bench@example.com", *words]
        return subprocess.run(argv, check=True, capture_output=True, text=True).stdout


async def measure(sizes: Sizes) -> AsyncIterator[Reading]:
    count = sizes.landings
    places = {"The first is bad": 0, "The middle one is bad": count // 2, "The last is bad": count - 1}
    with fresh_servers() as servers:
        # In a sandbox, the check could not reach its file.
        node = Node(servers, "a", {"author": _AUTHOR}, {"node": {"sandbox": "off"}})
        async with node.client() as client:
            project = _Project(servers.folder, client)
            branches = [project.branch(f"good{number}", f"file{number}") for number in range(count)]
            tasks = [await project.task(f"file{number}") for number in range(count)]
            for kind in (BRANCHES, *_REPAIRS):
                good = branches if kind == BRANCHES else tasks
                yield Reading(ALL_GOOD, kind, await project.runs_to_land(good))
                for subject, at in places.items():
                    bad = (
                        project.branch(f"bad{at}", "bad")
                        if kind == BRANCHES
                        else await project.task("bad", _REPAIRS[kind])
                    )
                    yield Reading(subject, kind, await project.runs_to_land([*good[:at], bad, *good[at + 1 :]], bad))
