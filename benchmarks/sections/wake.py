"""A task for a sleeping `command` worker, beside the bare run of the same program."""

import asyncio
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

from benchmarks.load import check, new_key, payload_of
from benchmarks.nodes import Node, python_workers
from benchmarks.results import Reading
from benchmarks.servers import fresh_servers
from benchmarks.sizes import Sizes
from covey import Client
from covey_node.workspaces import toolchains
from covey_node.workspaces.sandbox import CREDENTIALS, Confinement, View, bubblewrap_program
from covey_node.workspaces.toolchains import installations

SANDBOXED, UNSANDBOXED = "In the sandbox", "With no sandbox"
BEYOND_MS = "Beyond the bare run, ms"

# So that the worker is asleep again, and nothing is left over from the sample before.
_PAUSE_S = 0.01


async def measure(sizes: Sizes) -> AsyncIterator[Reading]:
    cat = shutil.which("cat") or "cat"
    workers = {"boxed": {"command": [cat], "sandbox": "strict"}, "plain": {"command": [cat], "sandbox": "off"}}
    with fresh_servers() as servers:
        node = Node(servers, "a", {**workers, **python_workers("echo")})
        cases = [(SANDBOXED, "boxed", _view(node.home.path)), (UNSANDBOXED, "plain", None)]
        async with node.client() as client:
            for _ in range(sizes.rounds):
                for subject, worker, view in cases:
                    task_ms = await median_ms(partial(as_task, client, worker), sizes.samples)
                    bare_ms = await median_ms(partial(_bare, cat, view), sizes.samples)
                    yield Reading(subject, "Task, ms", task_ms)
                    yield Reading(subject, "Bare run, ms", bare_ms)
                    yield Reading(subject, BEYOND_MS, task_ms - bare_ms)
                python_ms = await median_ms(partial(as_task, client, "echo"), sizes.samples)
                yield Reading("A `python` worker, for comparison", "Task, ms", python_ms)


def _view(home: Path) -> View:
    """The namespaces and mounts that a turn gets, worked out once and outside the timing."""
    folders = (home / "bare" / "session", home / "bare" / "workspace")
    for folder in folders:
        folder.mkdir(parents=True)
    hidden = (home, *(Path(path).expanduser() for path in CREDENTIALS))
    env = toolchains.variables() | {"PATH": os.environ["PATH"]}
    offers, replaced = toolchains.needed(home / "bare" / "settings", env, ())
    offers += (installations.of_programs(env, (), ()),)
    return View(Confinement(writable=folders, hidden=hidden, replaced=replaced, offers=offers))


async def as_task(client: Client, worker: str, payload: str) -> str:
    return (await client.run(worker, payload)).report


async def _bare(program: str, view: View | None, payload: str) -> str:
    def run(options: Sequence[str], fds: Sequence[int]) -> str:
        argv = [bubblewrap_program(), *options, "--", program] if view else [program]
        return subprocess.run(argv, input=payload, capture_output=True, text=True, check=True, pass_fds=fds).stdout

    return view.start(run) if view else run((), ())


async def median_ms(echo: Callable[[str], Awaitable[str]], samples: int) -> float:
    took_s = []
    for _ in range(samples):
        await asyncio.sleep(_PAUSE_S)
        key, began_at = new_key(), time.perf_counter()
        check(key, await echo(payload_of(key)))
        took_s.append(time.perf_counter() - began_at)
    return statistics.median(took_s) * 1000
