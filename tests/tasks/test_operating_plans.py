import asyncio

import pytest

from covey import errors
from tests.cluster import until_task
from tests.tasks.scripts import FAIL, FAIL_ONCE, HANG, OK, planner
from tests.tasks.test_dependencies import plan


def states(shown):
    return {row.task_id: row.state for row in shown.rows}


async def test_a_plan_is_shown_and_retried_as_a_whole(covey):
    tasks = {"good": {"prompt": OK}, "bad": {"prompt": FAIL_ONCE, "worker": "py@b"}}
    await covey.send_plan(plan(**tasks, last={"prompt": OK, "after": ["good", "bad"]}))
    shown = await covey.plans.wait("p")
    assert (shown.ended, shown.succeeded, shown.needs_user) == (True, False, 1)
    assert dict(shown.counts) == {"completed": 1, "failed": 2}
    assert [row.needs.action for row in shown.rows] == ["", "covey task retry bad", ""]

    assert (await covey.plans.retry("p")).attempt == 2
    shown = await covey.plans.wait("p")
    assert shown.succeeded and [(row.turns, row.attempts) for row in shown.rows] == [(1, 1), (2, 2), (1, 1)]
    bad = await covey.get("bad", with_attempts=True)
    assert shown.rows[1].usage.duration_s == pytest.approx(bad.usage.duration_s + bad.earlier_usage.duration_s)
    assert shown.usage.duration_s == pytest.approx(sum(row.usage.duration_s for row in shown.rows))
    with pytest.raises(errors.WrongState):
        await covey.plans.retry("p")


async def test_a_repeated_retry_or_cancel_of_a_plan_leaves_its_next_attempt_alone(covey):
    await covey.send_plan(plan(bad={"prompt": FAIL}, slow={"prompt": HANG}))
    for _ in range(2):
        await covey.wait("bad")
        await covey.plans.retry("p", attempt=1)
    await covey.plans.cancel("p", attempt=1)
    assert ((await covey.get("bad")).attempt, (await covey.get("slow")).cancel_requested) == (2, False)
    await covey.plans.cancel("p")


async def test_cancelling_a_plan_cancels_each_task_and_a_retry_brings_them_back(covey):
    first = {"prompt": f"if turn.attempt == 1: {HANG}\n{OK}", "worker": "py@b"}
    await covey.send_plan(plan(first=first, then={"prompt": OK, "after_any": ["first"]}))
    await until_task(covey, "first", lambda task: task.state == "running")
    with pytest.raises(errors.WaitTimeout, match="2 open"):
        await covey.plans.wait("p", timeout_s=0.01)
    waiting = asyncio.create_task(covey.plans.wait("p"))
    await covey.plans.cancel("p")
    shown = await waiting
    assert states(shown) == {"first": "cancelled", "then": "cancelled"} and not (shown.succeeded or shown.needs_user)
    await covey.plans.retry("p")
    assert (await covey.plans.wait("p")).succeeded


async def test_a_failed_task_that_a_revision_left_out_is_not_retried_with_the_plan(covey):
    await covey.send_plan(plan(bad={"prompt": FAIL}, flaky={"prompt": FAIL_ONCE}))
    await covey.plans.wait("p")
    await covey.send_plan(plan(flaky={"prompt": FAIL_ONCE}), revise=True)
    await covey.plans.retry("p")
    shown = await covey.plans.wait("p")
    assert shown.succeeded and states(shown) == {"bad": "dropped", "flaky": "completed"}


async def test_plans_are_listed_for_their_user_only(mesh, covey):
    for name in "xyz":
        await covey.send_plan(plan(name, **{name: {"prompt": OK}}))
    first = await covey.plans.list(page_size=2)
    rest = await covey.plans.list(page_token=first.next_page_token)
    assert [each.plan_id for each in (*first.plans, *rest.plans)] == ["z", "y", "x"] and not rest.next_page_token
    async with mesh[0].client() as owner:
        for call in (owner.plans.get, owner.plans.wait, owner.plans.cancel, owner.plans.retry):
            with pytest.raises(errors.NotFound):
                await call("x")


async def test_a_turn_that_waits_for_a_plan_is_resumed(covey):
    await covey.send_plan(plan(inner={"prompt": "return 'the answer'"}))
    task = await covey.run("py@a", planner("assert (await covey.plans.wait('p')).in_turn"))
    assert task.turns == 2 and "the answer" in task.report
