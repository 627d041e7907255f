"""Plans, chains and changes that reach many tasks go in bounded steps, and nothing can overtake them."""

import asyncio
import contextlib
import itertools
import sqlite3
from collections import Counter

import pytest

from covey import errors
from covey.v1.task_pb2 import TaskSpec
from covey.v1.task_service_pb2 import ByChange, ListTasksRequest, PlannedTask, SendPlanRequest, TaskPage
from covey_node.home import Home
from covey_node.operations import reading
from covey_node.tasks import briefing, inbox, listing
from tests.app.in_process import JumpingClock, serving
from tests.cluster import Node, python_worker, until_linked, until_task
from tests.tasks.scripts import FAIL, HANG, planner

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
    "w": python_worker("overload.test_graphs:work", concurrency=16, users=["*"]),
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


@pytest.fixture(autouse=True)
async def _fresh():
    started.clear()
    gate["open"] = asyncio.Event()


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path / "a", "a", workers=WORKERS)


@pytest.fixture
async def here(node):
    async with serving(node, BusyClock()) as (core, covey):
        yield core, covey
        assert not core.store.reader.all("SELECT name, reason FROM set_aside")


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


async def test_a_plain_task_takes_two_commits(here):
    core, covey = here
    await covey.run("w", "the first")
    meter = Meter(core)
    await covey.run("w", "x")
    await core.store.settled()
    assert len([changes for changes in meter.commits if changes]) == 2


async def test_two_stages_run_on_two_nodes_in_small_commits_and_an_ending_does_not_write_each_edge(cluster):
    width = 120
    first = many(width, "a", worker="w@b", prompt="held")
    async with linked(cluster) as (a, b, covey):
        meters = Meter(a), Meter(b)
        second = many(width // 2, "here", after=first) | many(width // 2, "there", worker="w@b", after=first)
        reply = await covey.send_plan(plan(second | first))
        assert [task.task_id for task in reply.tasks] == [*second, *first]
        assert reply.tasks[0].reason.startswith("waiting for its dependency a")
        accepting = len(meters[0].commits)
        gate["open"].set()
        await all_ended(a)
        assert {(await covey.get(name)).report for name in second} == {str(width)}
        assert max(meters[0].commits[:accepting]) < 10 * width
        assert sum(meters[0].commits[accepting:]) < width * width / 2
        assert max(meters[1].commits) < 1000


async def test_a_failed_stage_is_retried_and_then_pruned_in_small_commits(here):
    core, covey = here
    first = many(110, "a", prompt="held") | {"a0": {"worker": "w", "prompt": "held, fail"}}
    await covey.send_plan(plan(first | many(110, "b", after=first)))
    meter = Meter(core)
    gate["open"].set()
    await all_ended(core)
    assert states(core) == {"completed": 109, "failed": 111}
    await covey.retry("a0")
    await covey.retry("b7")
    assert (await covey.wait("b7")).report == "110"
    assert (await covey.get("b8")).caused_by == "a0"
    core.clock.jump(days=31)
    await committed(core, lambda: not states(core))
    assert max(meter.commits) < 1000 and not has(core, "dependencies") and not has(core, "awaiting")


async def test_a_retry_after_its_dependency_was_pruned_still_knows_how_that_ended(here):
    core, covey = here
    for name, prompt in (("good", "x"), ("bad", "partial")):
        await covey.run("w", prompt, task_id=name)
    core.clock.jump(days=20)
    await covey.run("w", "fail", task_id="after-good", after=["good"], after_any=["bad"])
    await covey.run("w", "x", task_id="after-bad", after=["bad"])
    core.clock.jump(days=11)
    await committed(core, lambda: sum(states(core).values()) == 2)
    for name, state in (("after-good", "completed"), ("after-bad", "failed")):
        await covey.retry(name)
        assert (await covey.wait(name)).state == state


async def test_a_refusal_costs_the_same_however_many_are_queued_and_keeps_their_order(here):
    core, covey = here
    await covey.send_plan(plan(many(1000, prompt="held")))
    await until_task(covey, "t15", "running")
    meter = Meter(core)
    # The second is refused only after the first has been queued.
    refused = plan({"fine": {"worker": "w", "prompt": "x"}, "not": {"worker": "w", "worktree": True}}, "q")
    with pytest.raises(errors.InvalidArgument, match="base"):
        await covey.call("SendPlan", refused, SendPlanRequest)
    await core.store.settled()
    assert meter.hundreds_of_instructions < 30
    assert core.dispatcher.load().queued == {"w": 984}
    await covey.cancel("t0")
    await until_task(covey, "t16", "running")


@pytest.mark.parametrize(
    ("last", "refusal"),
    [
        ({"worker": "nobody"}, errors.UnknownWorker),
        ({"worker": "w", "after": ["nowhere"]}, errors.NotFound),
        # Only storing it shows what is wrong with this one.
        ({"worker": "w", "after": ["t0"], "worktree": True}, errors.InvalidArgument),
    ],
)
async def test_a_large_plan_with_a_fault_leaves_nothing_and_runs_nothing(here, last, refusal):
    core, covey = here
    with pytest.raises(refusal, match="task last"):
        await covey.call("SendPlan", plan(many(120) | {"last": last}), SendPlanRequest)
    assert not (started or states(core) or has(core, "watchers") or any(core.lifecycle.open_counts.values()))
    assert (await covey.run("w", "other words", task_id="t0")).state == "completed"


async def test_a_large_plan_past_the_limit_of_open_tasks_is_refused_unless_it_drops_as_many(tmp_path):
    async with serving(Node(tmp_path / "a", "a", workers=WORKERS, tasks={"max_open": 200}), BusyClock()) as (
        core,
        covey,
    ):
        await covey.send("w", "held", task_id="head")
        await covey.send_plan(plan(many(150, after=["head"])))
        with pytest.raises(errors.QueueFull):
            await covey.send_plan(plan(many(150, "u", after=["head"]), "q"))
        revised = await covey.send_plan(plan(many(150, "u", after=["head"])), revise=True)
        assert (revised.dropped, revised.added) == (list(many(150)), list(many(150, "u")))
        assert states(core) == {"running": 1, "dropped": 150, "queued": 150}


async def test_what_builds_on_an_arriving_plan_waits_until_that_is_accepted(here):
    core, covey = here
    sending = asyncio.create_task(covey.send_plan(plan(many(400))))
    await committed(core, lambda: states(core))
    again, dependent, cancelled = await asyncio.gather(
        covey.send_plan(plan(many(400))), covey.run("w", "x", after=["t1"]), covey.cancel("t0")
    )
    assert (len((await sending).added), again.added, dependent.report) == (400, [], "1")
    assert cancelled.reason != "its plan is being accepted"
    await all_ended(core)
    assert set(started.values()) == {1} and sum(states(core).values()) == 401


async def test_a_kill_leaves_a_large_plan_whole_or_absent_and_a_failure_goes_on_spreading(node, tmp_path):
    tasks = {"t0": {"worker": "w", "prompt": "held, fail"}} | chain(150, lambda n: {"worker": "w", "after": [n]})
    async with serving(node, BusyClock()) as (core, covey):
        copy_at(core, lambda: states(core).get("queued", 0) > 70, tmp_path / "arriving")
        copy_at(core, lambda: states(core) and not has(core, "arriving_plans"), tmp_path / "accepted")
        copy_at(core, lambda: states(core).get("failed", 0) > 70, tmp_path / "failing")
        await covey.send_plan(plan(tasks))
        gate["open"].set()
        await all_ended(core)
    for moment, cause in (("arriving", None), ("accepted", "t0"), ("failing", "t0")):
        (tmp_path / moment).replace(Home(node.home).database_file)
        async with serving(node, BusyClock()) as (core, covey):
            if not cause:
                assert not states(core)
                assert len((await covey.send_plan(plan(tasks))).added) == 151
            assert (await covey.wait("t150")).caused_by == "t0"
    assert set(started) == {"t0"}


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
    assert len((await covey.watchers.notifications()).notifications) == 1


async def test_a_cancel_returns_when_its_whole_chain_has_failed(here):
    core, covey = here
    await covey.send("w", "held", task_id="head")
    await covey.send("w", "x", task_id="t0", after=["head"])
    await covey.send_plan(plan(chain(200, lambda n: {"worker": "w", "after": [n]})))
    await covey.cancel("t0")
    assert states(core) == {"running": 1, "cancelled": 1, "failed": 200}


_SEND_CHILDREN = """
from tests.overload.test_graphs import many, plan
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
from tests.overload.test_graphs import started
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
from tests.overload.test_graphs import gate, many, plan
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


async def test_nothing_of_a_removed_user_starts_while_their_tasks_are_being_stopped(here, node):
    core, owner = here
    async with node.client(await owner.add_user("ada")) as ada:
        await ada.send_plan(plan(many(300, prompt="held")))
    await committed(core, lambda: states(core).get("running") == 16)
    meter = Meter(core)
    await owner.remove_user("ada")
    gate["open"].set()
    assert (await owner.run("w", "x")).state == "completed"
    await all_ended(core)
    assert len(started) == 17 and states(core)["cancelled"] >= 284 and max(meter.commits) < 100


async def test_a_removed_peers_tasks_end_in_small_commits_as_sent_or_not(cluster):
    a, b = cluster.mesh(a={}, b={"workers": {"py": WORKERS["py"]}})
    a.kill()
    async with serving(a, BusyClock()) as (core, covey):
        await covey.send_plan(plan(many(110, "sent", worker="py@b", prompt=HANG), "sent"))
        await committed(core, lambda: not has(core, "outbox"))
        b.kill()
        await until_linked(covey, "b", connected=False)
        await covey.send_plan(plan(many(300, worker="py@b", prompt=FAIL)))
        meter = Meter(core)
        await covey.remove_peer("b")
        await all_ended(core)
        assert states(core) == {"interrupted": 110, "not_run": 300}
        assert not has(core, "outbox") and max(meter.commits) < 200


async def test_a_peer_with_a_new_epoch_is_asked_about_each_task_in_small_commits(cluster):
    a, b = cluster.mesh(a={}, b={"workers": {"py": WORKERS["py"]}})
    a.kill()
    async with serving(a, BusyClock()) as (core, covey):
        await covey.send_plan(plan(many(300, worker="py@b", prompt=HANG)))
        await committed(core, lambda: not has(core, "outbox"))
        await core.store.write(lambda tx: tx.run("UPDATE sent SET epoch = 'an earlier one'"))
        asked = []
        core.store.before_commit.append(
            lambda tx: asked.append(set(tx.column("SELECT task FROM outbox WHERE kind = 'inquiry'")))
        )
        await b.restart()
        await committed(core, lambda: len(set().union(*asked)) >= 296)
        assert max(len(now - before) for before, now in itertools.pairwise(asked)) <= 5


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
    from tests.overload.test_graphs import chain, plan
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


async def test_a_plan_with_too_many_dependencies_is_refused_before_anything_is_stored(here):
    core, covey = here
    first = many(2000, "a")
    with pytest.raises(errors.LimitExceeded, match="1,000,000 dependencies"):
        await covey.send_plan(plan(first | many(501, "b", after=first)))
    assert not states(core)


async def test_lists_and_trees_of_tasks_with_very_many_dependencies_are_cut_by_size(here, monkeypatch):
    _, covey = here
    for module in (listing, reading):
        monkeypatch.setattr(module, "MAX_LISTED_BYTES", 10_000)
    first = many(30, "a" * 100, prompt="held")
    await covey.send_plan(plan(first | many(20, "b", after=first)))
    for order in ({}, {"by_change": ByChange()}):
        request, pages = ListTasksRequest(page_size=1000, states=["queued"], **order), []
        while not pages or pages[-1].next_page_token:
            pages.append(await covey.call("ListTasks", request, TaskPage))
            request.page_token = pages[-1].next_page_token
        listed = [task.task_id for page in pages for task in page.tasks if task.after]
        assert sorted(listed) == sorted(many(20, "b")) and max(page.ByteSize() for page in pages) < 15_000
    tree = await covey.tree("p")
    assert tree.truncated and tree.ByteSize() < 15_000


async def test_a_tree_reads_no_more_children_than_it_can_show(here, monkeypatch):
    core, covey = here
    family = """
    from tests.overload.test_graphs import many, plan
    await covey.send_plan(plan(many(10, turn.task_id + "."), turn.task_id))
    """
    await covey.send_plan(plan(many(12, worker="py", prompt=planner(family))))
    await all_ended(core)
    assert (len((tree := await covey.tree("p")).tasks), tree.truncated) == (132, False)
    read, page = [], listing.page
    monkeypatch.setattr(listing, "page", lambda *given: read.append(given[-1].parent_id) or page(*given))
    monkeypatch.setattr(reading, "MAX_TREE_TASKS", 32)
    assert (len((tree := await covey.tree("p")).tasks), tree.truncated, read) == (32, True, ["t0", "t1", "t2"])
