"""Which checks run side by side, and whose turn it is."""

import asyncio
import contextlib

from covey.v1.check_pb2 import Decision
from covey.v1.coding_pb2 import Base
from covey.v1.task_pb2 import Task
from covey_node.checks.cases import Case
from covey_node.checks.line import Line
from covey_node.checks.settings import Profile
from covey_node.tasks.rows import Row
from tests.clock import FakeClock


async def admitted(most, *users, **keys):
    """Who runs together, and in which lanes, after each ending of the oldest."""
    line, running, seen = Line(FakeClock(0), lambda: most), {}, []

    async def check(user):
        case = Case(Row(Task(), user), Decision(), Profile(name="unit", command=("true",), **keys), Base())
        async with line.lane(case) as lane:
            running[asyncio.current_task()] = f"{user}{lane}"
            await asyncio.Future()

    tasks = [asyncio.create_task(check(user)) for user in users]
    for _ in tasks:
        for _ in range(3):
            await asyncio.sleep(0)
        seen.append(" ".join(running.values()))
        del running[oldest := next(iter(running))]
        oldest.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await oldest
    return seen


async def test_users_take_turns_and_no_two_checks_share_a_cache():
    assert await admitted(2, *"aaaab") == ["a0 a1", "a1 b0", "b0 a0", "a0 a1", "a1"]
    assert await admitted(1, *"aaabb") == ["a0", "b0", "a0", "b0", "a0"]


async def test_a_cache_that_the_owner_names_is_used_by_one_check_at_a_time():
    assert await admitted(2, "owner", "owner", "b", cache="~/cache") == ["owner0 b0", "b0 owner0", "owner0"]
