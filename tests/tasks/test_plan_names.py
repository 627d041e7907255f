import asyncio

import pytest

from covey import errors
from tests.tasks.scripts import FAIL, OK
from tests.tasks.test_dependencies import plan

DOCS = {"docs": {"prompt": OK, "worker": "py@b"}}


def ids(reply):
    return [task.task_id for task in reply.tasks]


async def test_a_second_plan_with_a_taken_id_keeps_all_its_tasks_under_its_own(covey):
    await covey.send("py@a", OK, task_id="outside")
    assert ids(await covey.send_plan(plan("one", docs={"prompt": FAIL}))) == ["docs"]
    tasks = DOCS | {
        "ship": {"prompt": OK, "after": ["docs", "outside"], "after_any": ["one/docs"]},
        "more": {"prompt": OK, "worker": "", "follows": "docs"},
    }
    reply = await covey.send_plan(plan("two", **tasks))
    assert ids(reply) == reply.added == ["two/docs", "two/ship", "two/more"]
    _, ship, more = reply.tasks
    assert (ship.after, ship.after_any, more.follows) == (["two/docs", "outside"], ["docs"], "two/docs")
    assert (await covey.plans.wait("two")).succeeded

    again = await covey.send_plan(plan("two", **tasks))
    assert ids(again) == ids(reply) and not again.added
    (late,) = (await covey.send_plan(plan("two", late={"prompt": OK, "after": ["docs"]}), revise=True)).tasks
    assert (late.task_id, late.after) == ("two/late", ["two/docs"])

    assert (await covey.wait("one/docs")).task_id == "docs"
    for wrong in ("one/outside", "three/docs", "/docs"):
        with pytest.raises(errors.NotFound):
            await covey.get(wrong)


async def test_a_plan_keeps_its_bare_ids_and_a_revision_renames_only_those_that_are_taken(covey):
    await covey.send_plan(plan("p", **DOCS))
    await covey.send_plan(plan("other", taken={"prompt": FAIL}))
    tasks = DOCS | {"taken": {"prompt": OK, "after": ["docs"]}, "free": {"prompt": OK, "after": ["taken"]}}
    reply = await covey.send_plan(plan("p", **tasks), revise=True)
    assert (ids(reply), reply.added) == (["docs", "p/taken", "free"], ["p/taken", "free"])
    assert (await covey.plans.wait("p")).succeeded
    again = await covey.send_plan(plan("p", **tasks))
    assert ids(again) == ids(reply) and not again.added
    (late,) = (await covey.send_plan(plan("p", late={"prompt": OK, "after": ["taken"]}), revise=True)).tasks
    assert (late.task_id, late.after) == ("late", ["p/taken"])


@pytest.mark.parametrize("count", [1, 101])
async def test_of_plans_that_arrive_together_one_gets_the_bare_ids(covey, count):
    await covey.run("py@a", FAIL, task_id="root")
    tasks = {f"t{n}": {"prompt": OK, "after": ["root"]} for n in range(count)}
    replies = await asyncio.gather(*(covey.send_plan(plan(name, **tasks)) for name in "xyxy"))
    assert [ids(reply)[0] for reply in replies] in (["t0", "y/t0"] * 2, ["x/t0", "t0"] * 2)
    assert sum(len(reply.added) for reply in replies) == 2 * count


async def test_an_id_that_would_grow_too_long_is_refused(covey):
    await covey.send("py@a", OK, task_id="docs")
    with pytest.raises(errors.LimitExceeded, match="p/ID has 202 characters"):
        await covey.send_plan(plan(**DOCS, **{"x" * 200: {"prompt": OK}}))
