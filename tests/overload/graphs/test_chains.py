"""What travels along a long chain goes in bounded steps, and nothing can overtake it."""

import pytest

from tests.app.in_process import serving
from tests.cluster import Node, python_worker
from tests.overload.graphs.parts import (
    WORKERS,
    BusyClock,
    Meter,
    all_ended,
    all_pruned,
    chain,
    committed,
    gate,
    many,
    plan,
    states,
)
from tests.tasks.scripts import HANG, planner


async def test_a_retry_does_not_overtake_the_failure_of_its_dependents_which_is_told_once(here):
    core, covey = here
    await covey.send("w", "held, partial", task_id="root")
    await covey.send_plan(plan(many(300, after=["root"])))
    meter = Meter(core)
    gate["open"].set()
    await committed(core, lambda: "failed" in states(core))
    assert states(core)["queued"] > 250
    await covey.retry("root")
    await all_ended(core)
    assert states(core) == {"completed": 1, "failed": 300} and max(meter.commits) < 100
    # The retry revived them, and they failed anew.
    told = (await covey.watchers.notifications()).notifications
    assert [each.resolved for each in told if not each.plan_id] == [False, True]


async def test_a_cancel_returns_when_its_whole_chain_has_failed(here):
    core, covey = here
    await covey.send("w", "held", task_id="head")
    await covey.send("w", "x", task_id="t0", after=["head"])
    await covey.send_plan(plan(chain(200, lambda n: {"worker": "w", "after": [n]})))
    await covey.cancel("t0")
    assert states(core) == {"running": 1, "cancelled": 1, "failed": 200}


async def test_a_long_chain_of_follow_ups_behind_one_task_runs_in_order_through_a_kill(cluster):
    node = cluster.node(workers={"py": WORKERS["py"], "echo": python_worker("echo", concurrency=4)})
    async with node.client() as covey:
        await covey.send("py", HANG, task_id="head")
        await covey.send("echo", "x", task_id="t0", after_any=["head"])
        await covey.send_plan(plan(chain(1000, lambda n: {"follows": n})))
        await node.restart()
        assert (await covey.wait("t1000")).state == "completed"
        before, last = await covey.get("t999"), await covey.get("t1000")
        assert before.ended_at <= last.started_at and before.session == last.session
        assert not (await covey.list_tasks(states=["open", "failed"])).tasks


@pytest.mark.parametrize("link", [lambda n: {"follows": n}, lambda n: {"worker": "w", "after": [n]}])
async def test_a_chain_four_times_as_long_takes_four_times_the_work_and_is_pruned_whole(tmp_path, link):
    instructions = []
    for length in (110, 440):
        gate["open"].clear()
        async with serving(Node(tmp_path / str(length), "a", workers=WORKERS), BusyClock()) as (core, covey):
            meter = Meter(core)
            await covey.send("w", "held", task_id="head")
            await covey.send("w", "x", task_id="t0", after=["head"])
            await covey.send_plan(plan(chain(length, link)))
            gate["open"].set()
            assert (await covey.wait(f"t{length}")).state == "completed"
            core.clock.jump(days=31)
            await all_pruned(core)
            instructions.append(meter.hundreds_of_instructions)
            assert max(meter.commits) < 100
    assert instructions[1] < 4.5 * instructions[0]


async def test_a_conversation_is_kept_whole_until_its_last_task_is_due(here):
    core, covey = here
    await covey.run("w", "fail", task_id="t0")
    await covey.send_plan(plan(chain(2, lambda n: {"follows": n})))
    await all_ended(core)
    core.clock.jump(days=20)
    await covey.follow_up("t2", "x", task_id="t3")
    await all_ended(core)
    core.clock.jump(days=5)
    await covey.retry("t0")
    await all_ended(core)
    for days, kept in ((24, 4), (2, 1), (5, 0)):
        core.clock.jump(days=days)
        await committed(core, lambda: not is_pruning(core))
        assert sum(states(core).values()) == kept


def is_pruning(core):
    return core.store.reader.one("SELECT 1 FROM tasks WHERE settled_at < ?", core.clock.now() - 30 * 86_400)


@pytest.mark.parametrize("waived", [False, True])
async def test_a_long_chain_of_required_work_is_made_good_in_small_commits_and_without_a_reminder(here, waived):
    core, covey = here
    send = """
    from tests.overload.graphs.parts import chain, plan
    doomed = {"after": ["root"], "required": True}
    await covey.send_plan(plan({"t0": {"worker": "w"} | doomed} | chain(300, lambda n: {"follows": n} | doomed)))
    """
    await covey.configure({"delegation.max_turns": 1})
    await covey.run("w", "fail", task_id="root")
    await covey.send("py", planner(send), task_id="parent")
    await committed(core, lambda: core.store.reader.one("SELECT 1 FROM tasks WHERE has_attention"))
    turns, meter = (await covey.get("parent")).turns, Meter(core)
    await (covey.waive("t300") if waived else covey.follow_up("t300", "x"))
    parent, first = await covey.wait("parent"), (await covey.get("t0")).requirement
    assert (parent.state, parent.turns) == ("completed", turns + 1) and max(meter.commits) < 250
    assert (bool(first.waived_by), first.state == "satisfied") == (waived, not waived)
