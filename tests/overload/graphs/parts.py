"""Large plans and chains, and nodes on which a stint is five steps."""

import asyncio
import contextlib
import itertools
import sqlite3
from collections import Counter

from covey.v1.task_pb2 import TaskSpec
from covey.v1.task_service_pb2 import PlannedTask, SendPlanRequest
from tests.app.in_process import JumpingClock, serving
from tests.cluster import python_worker, until_linked

started = Counter()
gate = {}


async def work(turn):
    started[turn.task_id] += 1
    if turn.request.startswith("held"):
        await gate["open"].wait()
    if turn.request.endswith("fail") and turn.attempt == 1:
        raise ValueError("as asked")
    if turn.request.endswith("partial"):
        return "RESULT: partial"
    return str(sum(handoff.outcome == "completed" for handoff in turn.handoffs))


WORKERS = {
    "w": python_worker("overload.graphs.parts:work", concurrency=16, users=["*"]),
    "py": python_worker("script", concurrency=4),
}


class BusyClock(JumpingClock):
    """Each step takes 2 ms on it, so a stint is five steps on any machine."""

    def __init__(self):
        super().__init__()
        self._steps = itertools.count()

    def worked_s(self):
        return next(self._steps) * 0.00201


class Meter:
    """Counts the rows that a node changes, and the instructions that SQLite runs for its writes."""

    def __init__(self, core):
        self._writer, self.commits, self.hundreds_of_instructions = core.store._writer, [], 0
        self._changes = self._writer.total_changes
        core.store.after_commit.append(self._committed)
        self._writer.set_progress_handler(self._progress, 100)

    def _progress(self):
        self.hundreds_of_instructions += 1

    def _committed(self, tx):
        self.commits.append(self._writer.total_changes - self._changes)
        self._changes = self._writer.total_changes


@contextlib.asynccontextmanager
async def linked(cluster):
    nodes = cluster.mesh(a={"workers": WORKERS}, b={"workers": WORKERS})
    for node in nodes:
        node.kill()
    async with serving(nodes[0], BusyClock()) as (a, covey), serving(nodes[1], BusyClock()) as (b, _):
        await until_linked(covey, "b")
        yield a, b, covey


def plan(tasks, plan_id="p"):
    planned = [PlannedTask(task_id=name, spec=TaskSpec(**spec)) for name, spec in tasks.items()]
    return SendPlanRequest(plan_id=plan_id, tasks=planned)


def many(count, prefix="t", **spec):
    return {f"{prefix}{n}": {"worker": "w@a", "prompt": "x"} | spec for n in range(count)}


def chain(count, link):
    return {f"t{n}": {"prompt": "x"} | link(f"t{n - 1}") for n in range(1, count + 1)}


def states(core):
    return dict(core.store.reader.all("SELECT state, count(*) FROM tasks GROUP BY 1"))


async def committed(core, condition):
    """Returns right after the first commit at which the condition holds."""
    reached = asyncio.Event()
    core.store.after_commit.append(lambda _: reached.is_set() or (condition() and reached.set()))
    core.store.stir()
    async with asyncio.timeout(120):
        await reached.wait()


async def all_ended(core):
    await committed(core, lambda: not any(core.lifecycle.open_counts.values()) and not has(core, "arrears"))


async def all_pruned(core):
    await committed(core, lambda: not states(core))


def has(core, table):
    return bool(core.store.reader.one(f"SELECT 1 FROM {table}"))


def copy_at(core, condition, into):
    """Keeps the database as a kill would leave it after the first commit at which the condition holds."""

    def look(_):
        if not into.exists() and condition():
            with contextlib.closing(sqlite3.connect(into)) as copy:
                core.store._reading.backup(copy)

    core.store.after_commit.append(look)
