"""A parent with very many children is told of them, and stops them, a part at a time."""

import asyncio
import itertools

from covey_node.operations import reading
from covey_node.tasks import briefing, inbox, listing
from tests.overload.graphs.parts import (
    Meter,
    all_ended,
    committed,
    gate,
    many,
    plan,
    started,
    states,
)
from tests.tasks.scripts import planner

_SEND_CHILDREN = """
from tests.overload.graphs.parts import many, plan
await covey.send_plan(plan(many({count}, prompt={prompt!r}, required=True)))
"""


async def test_no_child_starts_while_a_large_family_is_being_cancelled(here):
    core, covey = here
    await covey.send("py", planner(_SEND_CHILDREN.format(count=200, prompt="held")), task_id="parent")
    await committed(core, lambda: states(core) == {"waiting": 1, "running": 4, "queued": 196})
    meter, cancelling = Meter(core), asyncio.create_task(covey.cancel("parent"))
    await committed(core, lambda: "cancelled" in states(core))
    gate["open"].set()
    await cancelling
    await all_ended(core)
    assert states(core) == {"completed": 4, "cancelled": 197} and len(started) == 4 and max(meter.commits) < 100


async def test_a_parent_is_told_once_of_each_of_more_children_than_one_turn_takes(here, monkeypatch):
    monkeypatch.setattr(briefing, "MAX_TURN_HANDOFFS", 10)
    script = f"""
from tests.overload.graphs.parts import started
started.update(f"told of {{handoff.task_id}}" for handoff in turn.handoffs)
assert len(turn.handoffs) <= 10
if turn.number == 1:{_SEND_CHILDREN.format(count=35, prompt="x").replace(chr(10), chr(10) + "    ")}
    for n in range(34, 19, -1):
        await covey.wait(f"t{{n}}")
return "done"
"""
    parent = await here[1].run("py", script)
    assert (parent.state, parent.turns) == ("completed", 5)
    assert {name: count for name, count in started.items() if "told" in name} == {f"told of t{n}": 1 for n in range(35)}


async def test_the_endings_that_a_parent_never_read_reach_its_session_a_part_at_a_time(here, monkeypatch):
    core, covey = here
    monkeypatch.setattr(briefing, "MAX_TURN_HANDOFFS", 60)
    monkeypatch.setattr(inbox, "_MOST_ORPHANED", 10)
    script = """
from tests.overload.graphs.parts import gate, many, plan
await covey.send_plan(plan(many(150)))
await gate["open"].wait()
return "done"
"""
    await covey.send("py", script, task_id="parent")
    await committed(core, lambda: states(core) == {"running": 1, "completed": 150})
    meter = Meter(core)
    gate["open"].set()
    await all_ended(core)
    assert max(meter.commits) < 100
    told, tell = [], "return ' '.join(['told', *(handoff.task_id for handoff in turn.handoffs)])"
    for _ in range(4):
        told.append((await covey.wait((await covey.follow_up("parent", tell)).task_id)).report.split()[1:])
    assert [*map(len, told)] == [60, 60, 30, 0] and {*itertools.chain(*told)} == {*many(150)}


async def test_a_tree_reads_no_more_children_than_it_can_show(here, monkeypatch):
    core, covey = here
    family = """
    from tests.overload.graphs.parts import many, plan
    await covey.send_plan(plan(many(10, turn.task_id + "."), turn.task_id))
    """
    await covey.send_plan(plan(many(12, worker="py", prompt=planner(family))))
    await all_ended(core)
    assert (len((tree := await covey.tree("p")).tasks), tree.truncated) == (132, False)
    read, page = [], listing.page
    monkeypatch.setattr(listing, "page", lambda *given: read.append(given[-1].parent_id) or page(*given))
    monkeypatch.setattr(reading, "MAX_TREE_TASKS", 32)
    assert (len((tree := await covey.tree("p")).tasks), tree.truncated, read) == (32, True, ["t0", "t1", "t2"])
