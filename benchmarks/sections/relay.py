"""What a link through a relay costs, beside a direct one between the same three nodes."""

import random
import subprocess
import time
from collections.abc import AsyncIterator
from pathlib import Path

from benchmarks.load import require, tasks_per_s, warm_up
from benchmarks.nodes import Node, clients_of, echo_load, join, python_workers
from benchmarks.results import Reading
from benchmarks.rounds import interleaved
from benchmarks.servers import fresh_servers
from benchmarks.sizes import Sizes

DIRECT, RELAYED = "Direct", "Through a relay"

_COUNTER = {"command": ["sh"], "persistent": False}
_DIALS_OUT = {"listen": {"mesh": "off"}}


async def measure(sizes: Sizes) -> AsyncIterator[Reading]:
    for way in interleaved([DIRECT, RELAYED], sizes.long_rounds):
        with fresh_servers() as servers:
            project, size_bytes = servers.folder / "project", sizes.bundle_mb * 10**6
            _commit(project, random.randbytes(size_bytes))
            third = Node(servers, "third", {})
            origin = Node(servers, "origin", {}, _DIALS_OUT)
            workers = {**python_workers("echo"), "sh": _COUNTER}
            executor = Node(servers, "executor", workers, _DIALS_OUT if way == RELAYED else {})
            async with clients_of([third, origin, executor]) as clients:
                await join(clients)
                client = clients[1]
                relays = [peer.relay for peer in await client.peers() if peer.name == "executor"]
                require(relays == ["third" * (way == RELAYED)], f"{way}: the link goes through {relays}")
                idle_mb, load = third.server.peak_mb(), echo_load(client, "echo@executor")
                await warm_up(load, sizes.warm_up_s)
                yield Reading(way, "Tasks/s", await tasks_per_s(load, sizes.phase_s))

                task = await client.send("sh@executor", "wc -c < big", repository=project, worktree=True)
                began_at, cpu_s = time.perf_counter(), third.server.cpu_s()
                task = await client.wait(task.task_id)
                require(task.report.strip() == str(size_bytes), f"the worker saw {task.report!r}: {task.reason}")
                yield Reading(way, f"A task on a base of {sizes.bundle_mb} MB, s", time.perf_counter() - began_at)
                yield Reading(way, "The third node's CPU for it, s", third.server.cpu_s() - cpu_s)
                yield Reading(way, "Its peak memory grew by, MB", third.server.peak_mb() - idle_mb)


def _commit(project: Path, content: bytes) -> None:
    project.mkdir()
    (project / "big").write_bytes(content)
    git = ["git", "-C", str(project), "-c", "user.name=bench", "-c", "user.email=bench@example.com"]
    for words in (["init", "-q", "-b", "main"], ["add", "big"], ["commit", "-q", "--no-gpg-sign", "-m", "big"]):
        subprocess.run([*git, *words], check=True)
