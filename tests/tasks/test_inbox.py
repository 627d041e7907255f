import asyncio

import pytest

from tests.cluster import until_task
from tests.tasks.scripts import HANG

anywhere = pytest.mark.parametrize("at", ["a", "b"])
TOLD = "return 'told of ' + ','.join(handoff.task_id for handoff in turn.handoffs)"


async def entries(covey, task_id):
    return [(entry.kind, entry.task_id, entry.state) for entry in await covey.inbox(task_id)]


@anywhere
async def test_an_optional_childs_ending_starts_no_turn_and_is_read_once_by_the_sessions_next(covey, at):
    solo = f"solo@{at}"
    await covey.run(solo, f'await covey.send("py@c", {HANG!r}, task_id="kid")\nreturn "sent"', task_id="parent")
    await covey.send(solo, HANG, task_id="busy")
    await until_task(covey, "busy", "running")
    await covey.cancel("kid")
    await covey.wait("kid")
    assert await entries(covey, "parent") == [("ending", "kid", "queued")]

    await covey.send(solo, HANG, task_id="cut-off")
    await covey.cancel("busy")
    await until_task(covey, "cut-off", "running")
    assert await entries(covey, "parent") == [("ending", "kid", "delivered")]
    await covey.cancel("cut-off")

    assert [(await covey.run(solo, TOLD)).report for _ in range(2)] == ["told of kid", "told of "]
    assert await entries(covey, "parent") == [("ending", "kid", "read")]
    assert (await covey.get("parent")).turns == 1


@anywhere
@pytest.mark.parametrize("worker", ["solo", "py"])
async def test_messages_and_follow_ups_keep_their_order_and_their_session(covey, worker, at):
    def note(n):
        return (
            f"await asyncio.sleep({(5 - n) / 500})\nwith (turn.session_dir / 'log').open('a') as log: log.write('{n}')"
        )

    first = await covey.message(f"{worker}@{at}", note(0))
    await asyncio.gather(*(covey.message(f"{worker}@{at}", note(n)) for n in (1, 2)))
    await asyncio.gather(*(covey.follow_up(first.task_id, note(n)) for n in (3, 4)))
    last = await covey.follow_up(first.task_id, "return (turn.session_dir / 'log').read_text()")
    assert (await covey.wait(last.task_id)).report == "01234"
    assert (await covey.get(first.task_id)).outcome == "completed"
    kinds = [(kind, state) for kind, _, state in await entries(covey, first.task_id)]
    assert kinds == [("message", "read")] * 3 + [("follow_up", "read")] * 3


async def test_a_follow_up_does_not_overtake_a_task_that_is_held(covey):
    await covey.send("py@a", HANG, task_id="gate")
    await covey.send("py@b", "(turn.session_dir / 'x').write_text('first')", task_id="held", after_any=["gate"])
    follow_up = await covey.follow_up("held", "return (turn.session_dir / 'x').read_text()")
    await covey.cancel("gate")
    assert (await covey.wait(follow_up.task_id)).report == "first"
