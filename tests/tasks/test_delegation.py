import json
import re

import pytest

from covey import errors
from tests.cluster import until, until_task
from tests.tasks.scripts import FAIL, HANG, OK, planner

anywhere = pytest.mark.parametrize("at", ["a", "b"])


@anywhere
async def test_a_parent_sleeps_and_is_told_how_each_part_ended_in_its_order_of_asking(covey, user, at):
    script = f"""
        await covey.send("py@c", {HANG!r}, task_id="slow")
        await covey.send("py@b", {FAIL!r}, task_id="broken")
        await covey.send("py@a", "return turn.user", task_id="quick")
        for name in ("quick", "slow", "broken"):
            await covey.wait(name)
    """
    await covey.send(f"solo@{at}", planner(script), task_id="parent")
    await until_task(covey, "parent", "waiting")
    assert (await covey.run(f"solo@{at}", "return turn.prompt")).report == "return turn.prompt"
    await covey.cancel("slow")
    parent = await covey.wait("parent")
    assert (parent.outcome, parent.turns, parent.children) == ("completed", 2, 3)
    assert re.findall(r"covey task output (\w+)", parent.report) == ["quick", "slow", "broken"]
    assert "it broke" in parent.report and "cancelled" in parent.report
    quick = await covey.get("quick")
    assert (quick.report, quick.parent_id, quick.origin, quick.depth) == (user.name, "parent", at, 1)


async def test_a_to_b_to_a_on_persistent_workers_does_not_deadlock(covey):
    inner = planner('await covey.run("solo@a", "return \'innermost\'")')
    task = await covey.run("solo@a", planner(f'await covey.run("solo@b", {inner!r})'))
    assert task.outcome == "completed" and "innermost" in task.report


async def test_a_shell_parent_waits_with_the_command_and_runs_its_script_once(covey):
    task = await covey.run("sh@b", "covey task send echo@c hello --id kid --wait >/dev/null; echo sent $?")
    assert (task.outcome, task.turns, task.report) == ("completed", 2, "sent 0\n")


async def test_depth_is_limited_across_nodes(covey):
    script = """
        if turn.number > 1:
            return "back"
        depth = (await covey.get(turn.task_id)).depth
        try:
            await covey.run("py@" + "abc"[depth % 3], turn.request, task_id=f"depth{depth + 1}")
        except errors.LimitExceeded as error:
            return error.message
    """
    await covey.run("py@c", script, task_id="depth0")
    assert [task.task_id for task in (await covey.tree("depth0")).tasks] == [f"depth{n}" for n in range(5)]
    assert "delegation.max_depth" in await covey.output("depth4")


async def test_children_past_the_limit_queue_and_start_in_order(covey):
    await covey.run("py@a", f'for n in range(6): await covey.send("py@" + "ab"[n % 2], {HANG!r}, task_id=f"k{{n}}")')
    for n in range(4):
        await until_task(covey, f"k{n}", "running")
    assert "running children" in (await covey.get("k4")).reason
    await covey.cancel("k1")
    await until_task(covey, "k4", "running")
    assert (await covey.get("k5")).state == "queued"


@anywhere
async def test_cancelling_a_parent_cancels_its_descendants_on_every_node(covey, at):
    middle = f'await covey.send("py@a", {HANG!r}, task_id="grandchild")\nreturn "left it running"'
    script = f"""
        await covey.send("py@c", {middle!r}, task_id="middle")
        await covey.send("py@b", {HANG!r}, task_id="child")
        await covey.run("py@b", {OK!r}, task_id="held", after=["child"])
    """
    await covey.send(f"py@{at}", planner(script), task_id="parent")

    async def all_in_place():
        states = {task.task_id: task.state for task in (await covey.tree("parent")).tasks}
        wanted = {"parent": "waiting", "middle": "completed", "child": "running", "grandchild": "running"}
        return states == wanted | {"held": "queued"}

    await until(covey, all_in_place)
    await covey.cancel("parent")
    ended = [await covey.wait(name) for name in ("parent", "child", "held", "grandchild")]
    assert [(t.state, t.cancel_cause) for t in ended] == [
        ("cancelled", "asked"),
        *[("cancelled", "parent_stopped")] * 3,
    ]


async def test_a_turn_cannot_wait_for_or_depend_on_what_waits_for_it(covey):
    child = """
        refused = []
        for ring in (covey.wait(turn.task_id), covey.wait("parent"), covey.send("py@a", "x", after=["parent"])):
            try:
                await ring
            except errors.DependencyCycle:
                refused.append("refused")
        return " ".join(refused)
    """
    task = await covey.run("py@a", planner(f'await covey.run("py@a", {child!r})'), task_id="parent")
    assert "refused refused refused" in task.report


async def test_a_thousand_way_fan_out_wakes_its_parent_once_with_all_accounted_for(covey):
    script = """
        import json
        if turn.number == 1:
            await asyncio.gather(*(covey.run("echo@" + "abc"[n % 3], str(n), task_id=f"k{n}") for n in range(1000)))
            return ""
        assert all(f"k{n}" in turn.prompt for n in range(1000))
        return json.dumps([(handoff.task_id, handoff.outcome, handoff.summary) for handoff in turn.handoffs])
    """
    parent = await covey.run("py@b", script)
    assert (parent.turns, parent.children) == (2, 1000)
    assert json.loads(await covey.output(parent.task_id)) == [[f"k{n}", "completed", str(n)] for n in range(1000)]


async def test_another_user_cannot_reach_a_descendant(covey, mesh):
    await covey.run("py@b", planner(f'await covey.run("py@c", {OK!r}, task_id="theirs")'))
    async with mesh[0].client() as owner:
        await owner.run("py@b", planner(f'await covey.run("py@c", {OK!r})'))
        for call in (owner.get, owner.cancel, owner.waive, owner.tree, owner.output, owner.inbox):
            with pytest.raises(errors.NotFound):
                await call("theirs")
