"""Large plans arrive, run and are pruned in bounded steps."""

import asyncio

import pytest

from covey import errors
from covey.v1.task_service_pb2 import ByChange, ListTasksRequest, SendPlanRequest, TaskPage
from covey_node.home import Home
from covey_node.operations import reading
from covey_node.tasks import listing
from tests.app.in_process import serving
from tests.cluster import Node, until_task
from tests.overload.graphs.parts import (
    WORKERS,
    BusyClock,
    Meter,
    all_ended,
    chain,
    committed,
    copy_at,
    gate,
    has,
    linked,
    many,
    plan,
    started,
    states,
)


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
    assert (await covey.wait("b7")).report == "110"
    await all_ended(core)
    assert states(core) == {"completed": 220}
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


async def test_a_plans_cancel_and_retry_go_on_after_a_kill_and_the_plan_goes_with_its_tasks(node, tmp_path):
    async with serving(node, BusyClock()) as (core, covey):
        await covey.pause_worker("w")
        await covey.send_plan(plan(many(40)))
        copy_at(core, lambda: states(core).get("cancelled"), tmp_path / "cancelling")
        assert dict((await covey.plans.cancel("p")).counts) == {"cancelled": 40}
        copy_at(core, lambda: states(core).get("queued"), tmp_path / "retrying")
        meter = Meter(core)
        assert dict((await covey.plans.retry("p")).counts) == {"queued": 40}
        assert len([changes for changes in meter.commits if changes]) > 5
    for moment, ending in (("cancelling", "cancelled"), ("retrying", "completed")):
        (tmp_path / moment).replace(Home(node.home).database_file)
        async with serving(node, BusyClock()) as (core, covey):
            await covey.resume_worker("w")
            await all_ended(core)
            assert dict((await covey.plans.get("p")).counts) == {ending: 40}
            await covey.configure({"tasks.keep_days": 1e-9} if ending == "completed" else {"tasks.keep_days": 9})
            await committed(core, lambda ending=ending: has(core, "plans") == (ending == "cancelled"))
    assert list(started.values()) == [1] * 40


async def test_a_large_plans_retry_gives_every_task_one_attempt_and_keeps_no_long_list(here):
    core, covey = here
    await covey.pause_worker("w")
    await covey.send_plan(plan(many(1) | chain(250, lambda n: {"worker": "w", "after": [n]})))
    await covey.cancel("t0")
    longest = []
    sql = "SELECT ifnull(max(length(subject)), 0) FROM arrears"
    core.store.after_commit.append(lambda _: longest.extend(core.store.reader.column(sql)))
    assert dict((await covey.plans.retry("p")).counts) == {"queued": 251}
    assert core.store.reader.column("SELECT DISTINCT attempt FROM tasks") == [2] and 0 < max(longest) < 1200


async def test_a_revival_goes_down_a_chain_in_steps_and_on_after_a_kill(node, tmp_path):
    tasks = {"t0": {"worker": "w", "prompt": "fail"}} | chain(40, lambda n: {"worker": "w", "after": [n]})
    async with serving(node, BusyClock()) as (core, covey):
        await covey.send_plan(plan(tasks))
        await all_ended(core)
        await covey.pause_worker("w")
        copy_at(core, lambda: 5 < states(core).get("failed", 0) < 35, tmp_path / "reviving")
        await covey.retry("t0")
        assert states(core) == {"queued": 41}
    (tmp_path / "reviving").replace(Home(node.home).database_file)
    async with serving(node, BusyClock()) as (core, covey):
        await covey.resume_worker("w")
        await all_ended(core)
        assert states(core) == {"completed": 41}
    assert sum(started.values()) == 42


async def test_a_dependent_that_finds_no_room_to_be_revived_says_so(here):
    core, covey = here
    await covey.send_plan(plan(many(1, "root", prompt="held, fail") | many(2, after=["root0"])))
    gate["open"].set()
    await all_ended(core)
    await covey.configure({"tasks.max_open": 2})
    await covey.pause_worker("w")
    await covey.retry("root0")
    _, revived, left = (await covey.plans.get("p")).rows
    assert (revived.state, left.state, left.needs.action) == ("queued", "failed", "covey task retry t1")
    assert "tasks.max_open" in left.needs.text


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
