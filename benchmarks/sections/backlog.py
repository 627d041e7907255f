"""A backlog of long and short coding tasks for one role, against the time that three workers would ideally take."""

import asyncio
import subprocess
import time
from collections.abc import AsyncIterator
from pathlib import Path

from benchmarks.load import require
from benchmarks.nodes import Node, clients_of, join
from benchmarks.results import Reading
from benchmarks.servers import fresh_servers
from benchmarks.sizes import Sizes

SUBJECT = "Twelve tasks, three nodes"
TIMES_IDEAL = "Times the ideal"

_SECONDS = (8, 1, 1, 8, 1, 1, 4, 1, 1, 2, 1, 1)
_NODES = "abc"
_CODER = {"coder": {"role": "coder", "command": ["sh"]}}


async def measure(sizes: Sizes) -> AsyncIterator[Reading]:
    spans_s = [seconds * sizes.backlog_scale for seconds in _SECONDS]
    for _ in range(sizes.long_rounds):
        with fresh_servers() as servers:
            project = _new_project(servers.folder / "project")
            async with clients_of([Node(servers, name, _CODER) for name in _NODES]) as clients:
                await join(clients)
                client, began_at, sent = clients[0], time.perf_counter(), []
                for number, span_s in enumerate(spans_s):
                    prompt = f"sleep {span_s:f}; echo {number} >file{number}; echo done"
                    sent.append(await client.send("coder", prompt, worktree=True, repository=project))
                tasks = await asyncio.gather(*(client.wait(task.task_id) for task in sent))
                took_s = time.perf_counter() - began_at
            for number, task in enumerate(tasks):
                require(task.outcome == "completed", f"a task did not complete: {task}")
                written = _git(project, "show", f"{task.worktree.branch}:file{number}")
                require(written == f"{number}\n", f"the branch of task {number} has {written!r}")
        yield Reading(SUBJECT, "Ended in, s", took_s)
        yield Reading(SUBJECT, TIMES_IDEAL, took_s * len(_NODES) / sum(spans_s))


def _new_project(path: Path) -> Path:
    path.mkdir()
    (path / "README").write_text("A project\n")
    _git(path, "init", "-q", "-b", "main")
    _git(path, "add", "README")
    _git(path, "commit", "-q", "--no-gpg-sign", "--no-verify", "-m", "Begin")
    return path


def _git(path: Path, *words: str) -> str:
    argv = ["git", "-C", str(path), "-c", "user.name=bench", "-c", "user.email=bench@example.com", *words]
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout
