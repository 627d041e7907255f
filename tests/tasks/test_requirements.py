import pytest

from tests.cluster import asks, until, until_task
from tests.tasks.scripts import FAIL, FAIL_ONCE, HANG, OK, planner

anywhere = pytest.mark.parametrize("at", ["a", "b"])


def requiring(child, more=""):
    return planner(f'await covey.send("py@c", {child!r}, task_id="kid", required=True{more})')


async def stuck(covey, task_id="parent"):
    return await until_task(covey, task_id, asks)


@anywhere
async def test_a_parent_completes_only_after_its_required_child(covey, at):
    parent = await covey.run(f"py@{at}", requiring("await asyncio.sleep(0.05)\nreturn 'built it'"))
    kid = await covey.get("kid")
    assert (parent.outcome, parent.reminders, kid.requirement.state) == ("completed", 0, "satisfied")
    assert parent.ended_at >= kid.ended_at


async def test_a_parent_is_told_of_required_work_that_ended_during_its_own_turn(covey):
    script = """
        await covey.send("py@a", "return 'built it'", task_id="kid", required=True)
        while (await covey.get("kid")).state != "completed":
            await asyncio.sleep(0.01)
    """
    parent = await covey.run("py@a", planner(script))
    assert (parent.outcome, parent.turns, parent.reminders) == ("completed", 2, 0) and "built it" in parent.report


@anywhere
async def test_a_parent_is_reminded_three_times_then_waits_for_the_user_who_retries(covey, at):
    await covey.send(f"py@{at}", requiring(FAIL_ONCE), task_id="parent")
    parent = await stuck(covey)
    assert (parent.state, parent.turns, parent.reminders) == ("waiting", 4, 3)
    assert parent.report.count("kid is failed") == 3
    [need] = (await covey.status()).attention
    assert (need.kind, need.task_id) == ("unmet_requirement", "kid") and "covey task waive kid" in need.action
    await covey.retry("kid")
    parent = await covey.wait("parent")
    assert (parent.outcome, parent.attention) == ("completed", []) and "mended" in parent.report


async def test_the_user_sees_and_waives_a_grandchild_from_where_they_sent_the_work(covey, user):
    middle = planner(f'await covey.send("py@b", {FAIL!r}, task_id="kid", required=True)')
    await covey.send("py@b", planner(f'await covey.run("py@c", {middle!r}, required=True)'), task_id="parent")
    assert [need.task_id for need in (await stuck(covey)).attention] == ["kid"]
    waived = await covey.waive("kid")
    assert (waived.requirement.state, waived.requirement.waived_by) == ("failed", user.name)
    assert (await covey.wait("parent")).outcome == "completed"


async def test_the_owner_waives_their_own_descendant_on_a_peer(mesh):
    async with mesh[0].client() as owner:
        await owner.send("py@b", requiring(FAIL), task_id="parent")
        await stuck(owner)
        await owner.waive("kid")
        assert (await owner.wait("parent")).outcome == "completed"


async def test_a_worker_can_never_waive(covey):
    script = f"""
        if turn.number == 1:
            await covey.run("py@a", {FAIL!r}, task_id="kid", required=True)
        else:
            await covey.waive("kid")
    """
    parent = await covey.run("py@a", script)
    assert (parent.state, parent.reason_code) == ("failed", "permission_denied")


@pytest.mark.parametrize(
    ("child", "more", "state"),
    [(HANG, ", timeout_s=0.05", "timed_out"), ("return 'RESULT: blocked'", "", "failed"), (HANG, "", "cancelled")],
)
async def test_a_requirement_says_how_it_was_missed(covey, child, more, state):
    await covey.send("py@a", requiring(child, more), task_id="parent")
    if state == "cancelled":
        await until_task(covey, "parent", "waiting")
        assert (await covey.get("kid")).requirement.state == "pending"
        await covey.cancel("kid")
    await stuck(covey)
    assert (await covey.get("kid")).requirement.state == state


@anywhere
async def test_a_users_follow_up_of_unmet_work_is_required_and_makes_it_good(covey, at):
    await covey.send(f"py@{at}", requiring(FAIL), task_id="parent")
    await stuck(covey)
    follow_up = await covey.follow_up("kid", OK)
    assert (follow_up.parent_id, follow_up.requirement.state) == ("parent", "pending")
    assert (await covey.wait("parent")).outcome == "completed"
    assert (await covey.get("kid")).requirement.state == "satisfied"


async def test_a_workers_retry_is_required_by_itself(covey):
    script = f"""
        if turn.number == 1:
            await covey.run("py@b", {FAIL_ONCE!r}, task_id="kid", required=True)
        elif turn.number == 2:
            assert (await covey.retry("kid")).requirement.state == "pending"
        return "done"
    """
    parent, kid = await covey.run("py@a", script), await covey.get("kid")
    assert (parent.outcome, kid.attempt, kid.requirement.state) == ("completed", 2, "satisfied")


@pytest.mark.parametrize("ends", ["return 'sent'", "await until_stuck()"], ids=["before", "after"])
async def test_what_a_child_needs_shows_at_the_root_whenever_its_parent_ends(covey, ends):
    script = f"""
        async def until_stuck():
            while not (await covey.get("middle")).attention:
                await asyncio.sleep(0.01)

        await covey.send("py@c", {requiring(FAIL)!r}, task_id="middle")
        {ends}
    """
    await covey.run("py@b", script, task_id="parent")

    async def needs():
        return [need.task_id for need in (await covey.status()).attention]

    async def needs_nothing():
        return not await needs()

    assert await until(covey, needs) == ["kid"]
    await covey.waive("kid")
    await until(covey, needs_nothing)
